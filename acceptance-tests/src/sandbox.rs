//! Real control planes on loopback, with stand-ins for what needs root or cannot be installed.

mod access;
mod api_server;
mod argocd;
mod cert_manager;
mod control_plane;
mod crds;
mod gateway;
mod kubelet;
mod nmstate;
mod node;
mod okd_operators;
mod olm;
mod pods;
mod postgres;
mod router;
mod stand_in;
mod storage;

use std::path::Path;

use anyhow::Result;
use serde_json::json;

pub use self::access::Access;
pub(crate) use self::access::EXEC_API;
pub use self::api_server::ApiServer;
use self::control_plane::ControlPlane;
pub use self::node::Node;
pub use self::pods::Pods;
pub use self::postgres::Operator;
pub use self::router::APPS_DOMAIN;
use self::stand_in::StandIn;
use crate::eventually;
use crate::kubectl::{Kubectl, kind};

/// Which APIs a cluster serves beyond Kubernetes' own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// None.
    Bare,
    /// Routes with a router, security context constraints, a ClusterVersion and the ingress configuration. A cluster that
    /// starts with it has the next three too.
    Okd,
    /// On top of `Okd`: the ingress and monitoring operators.
    OkdOperators,
    /// The Operator Lifecycle Manager, with no catalog.
    Olm,
    /// kubernetes-nmstate's operator and handlers.
    Nmstate,
    /// Argo CD's kinds, its operator and its application controller, but no instance. A cluster that starts with `Okd` has
    /// them, and an instance in `argocd`.
    Argocd,
    /// cert-manager, with the ClusterIssuer `sandbox`. A cluster that starts with `Okd` or `Gateway` has it too.
    CertManager,
    /// Gateway API, with the Gateway `gateways/public`.
    Gateway,
    /// Routes with a router, and nothing else of OKD.
    Routes,
    /// CloudNativePG's Cluster. A cluster that starts with any flavour but `Bare` has it too.
    Postgres,
}

/// A running cluster. Dropping it stops everything and removes its files.
pub struct Cluster {
    /// The administrator's credentials.
    pub admin: Access,
    /// The administrator's client.
    pub kubectl: Kubectl,
    kubelet_port: u16,
    stand_ins: Vec<StandIn>,
    control_plane: ControlPlane,
}

impl Cluster {
    /// Starts a cluster and waits until it can run pods.
    pub fn start(name: &str, flavour: Flavour) -> Result<Self> {
        let mut control_plane = ControlPlane::start(name)?;
        control_plane.start_controllers()?;
        let admin = control_plane.api_server.admin.clone();
        let kubectl = admin.kubectl()?;
        let (kubelet, kubelet_port) = kubelet::start(&kubectl)?;
        let stand_ins = [kubelet]
            .into_iter()
            .chain(storage::start(&kubectl)?)
            .collect();
        let mut cluster = Self {
            admin,
            kubectl,
            kubelet_port,
            stand_ins,
            control_plane,
        };
        node::NODES
            .iter()
            .try_for_each(|node| cluster.add_node(node))?;
        cluster.install(flavour)?;
        let companions: &[Flavour] = match flavour {
            Flavour::Okd => &[
                Flavour::Postgres,
                Flavour::OkdOperators,
                Flavour::Olm,
                Flavour::Nmstate,
                Flavour::Argocd,
                Flavour::CertManager,
            ],
            Flavour::Gateway => &[Flavour::Postgres, Flavour::CertManager],
            Flavour::Routes => &[Flavour::Postgres],
            _ => &[],
        };
        companions
            .iter()
            .try_for_each(|companion| cluster.install(*companion))?;
        if flavour == Flavour::Okd {
            cluster.add_argocd("argocd", &[])?;
        }
        eventually("the controller manager", || {
            cluster.control_plane.check()?;
            cluster
                .kubectl
                .find("v1/ServiceAccount", "default", "default")
        })?;
        Ok(cluster)
    }

    /// Only an API server that serves Routes. Nothing acts on its objects, so nothing else takes the CPU.
    pub fn idle(name: &str) -> Result<Self> {
        let control_plane = ControlPlane::start(name)?;
        let (admin, kubectl) = (
            control_plane.api_server.admin.clone(),
            control_plane.api_server.admin.kubectl()?,
        );
        crds::install(&kubectl, &[router::ROUTE])?;
        Ok(Self {
            admin,
            kubectl,
            kubelet_port: 0,
            stand_ins: Vec::new(),
            control_plane,
        })
    }

    /// Adds a flavour's APIs and controllers.
    pub fn install(&mut self, flavour: Flavour) -> Result<()> {
        match flavour {
            Flavour::Bare => {}
            Flavour::Okd => self.stand_ins.push(router::start_okd(&self.kubectl)?),
            Flavour::OkdOperators => self.stand_ins.extend(okd_operators::start(&self.kubectl)?),
            Flavour::Olm => self.stand_ins.extend(olm::start(&self.kubectl)?),
            Flavour::Nmstate => {
                self.stand_ins
                    .extend(nmstate::start_handlers(&self.kubectl)?);
                self.stand_ins.push(nmstate::start_operator(&self.kubectl)?);
            }
            Flavour::Argocd => self.stand_ins.extend(argocd::start(&self.kubectl)?),
            Flavour::CertManager => self.stand_ins.extend(cert_manager::start(&self.kubectl)?),
            Flavour::Gateway => self.stand_ins.extend(gateway::start(&self.kubectl)?),
            Flavour::Routes => self.stand_ins.push(router::start(&self.kubectl)?),
            Flavour::Postgres => self.stand_ins.push(postgres::start(&self.kubectl)?),
        }
        Ok(())
    }

    /// Has Argo CD's operator run an instance in `namespace` that also serves the `others`, and waits for it.
    pub fn add_argocd(&self, namespace: &str, others: &[&str]) -> Result<()> {
        self.kubectl.namespace(namespace)?;
        let metadata = json!({ "namespace": namespace, "name": "argocd" });
        self.kubectl.apply(&json!({ "apiVersion": "argoproj.io/v1beta1", "kind": "ArgoCD", "metadata": metadata, "spec": { "sourceNamespaces": others } }))?;
        let is_up = |it: &serde_json::Value| {
            it["status"]["phase"] == "Available" && it["status"]["observed"] == it["spec"]
        };
        self.kubectl
            .until(kind::ARGOCD, namespace, "argocd", is_up)
            .map(drop)
    }

    /// Registers another node with the kubelet stand-in.
    pub fn add_node(&self, node: &Node) -> Result<()> {
        self.kubectl
            .apply(&node.object(self.kubelet_port))
            .map(drop)
    }

    /// Creates `namespace` if need be, and says what becomes of its pods that are not yet ready.
    pub fn set_pods(&self, namespace: &str, pods: Pods) -> Result<()> {
        self.kubectl.namespace(namespace)?;
        let patch =
            json!({ "metadata": { "annotations": { kubelet::ANNOTATION: pods.to_string() } } });
        self.kubectl
            .patch(kind::NAMESPACE, "", namespace, &patch)
            .map(drop)
    }

    /// Kills the API server and waits until a new one is ready on the same port.
    pub fn restart_api_server(&mut self) -> Result<()> {
        self.control_plane.api_server.restart()?;
        self.control_plane.api_server.await_ready()
    }

    /// A second API server of this cluster, which can be restarted without any other scenario noticing.
    pub fn spare_api_server(&self) -> Result<ApiServer> {
        ApiServer::start(self.control_plane.dir(), &self.admin)
    }

    /// The folder with the control plane's logs.
    pub fn logs(&self) -> &Path {
        self.control_plane.dir()
    }
}
