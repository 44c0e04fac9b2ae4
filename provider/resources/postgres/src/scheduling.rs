//! Which nodes the instances run on.

use crate::database::Database;
use harmony_kubernetes::types::{Key, Labels};
use harmony_workload::pod::{self, Toleration};
use harmony_workload::put;
use serde_json::{Value as Json, json};
use tfplugin::{Choice, Model};

#[derive(Model)]
pub struct Scheduling {
    /// Labels that a node must have. Changing where instances may run restarts them, and a local volume cannot move.
    node_selector: Labels,
    /// Whether a site's instances must run on different nodes, or only should. Default: `"preferred"`.
    anti_affinity: Option<AntiAffinity>,
    /// The node label by which `anti_affinity` tells nodes apart, such as `topology.kubernetes.io/zone`. Default: the
    /// host name.
    topology_key: Option<Key>,
    #[tf(block)]
    toleration: Vec<Toleration>,
}

#[derive(Choice)]
pub enum AntiAffinity {
    Preferred,
    Required,
}

impl Scheduling {
    fn nodes(&self) -> Json {
        let mut nodes = json!({});
        put(&mut nodes, "nodeSelector", &self.node_selector);
        put(
            &mut nodes,
            "tolerations",
            Toleration::render(&self.toleration),
        );
        nodes
    }

    /// The Cluster's `affinity`.
    pub fn affinity(&self) -> Json {
        let mut affinity = self.nodes();
        let anti_affinity = self.anti_affinity.as_ref().map(AntiAffinity::as_str);
        put(&mut affinity, "podAntiAffinityType", anti_affinity);
        put(&mut affinity, "topologyKey", &self.topology_key);
        affinity
    }

    /// The inverse of [`Scheduling::affinity`], from a function that gives each of its fields.
    pub fn import<'a>(field: impl Fn(&str) -> &'a Json, arguments: &mut Json) {
        arguments["node_selector"] = field("nodeSelector").clone();
        arguments["anti_affinity"] = field("podAntiAffinityType").clone();
        arguments["topology_key"] = field("topologyKey").clone();
        arguments["toleration"] = Toleration::import(&json!({"tolerations": field("tolerations")}));
    }
}

impl Database {
    /// The fields of a pod's `spec` that let it run where the instances do, and pull images as they do.
    pub fn pod_placement(&self) -> Json {
        let mut spec = self.scheduling.nodes();
        put(
            &mut spec,
            "imagePullSecrets",
            pod::pull_secrets(&self.image_pull_secrets),
        );
        spec
    }
}
