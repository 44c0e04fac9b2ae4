//! PgBouncer in front of a site.

use crate::database::{Database, is_ours};
use crate::health::SCHEDULING_GRACE;
use crate::names::service_host;
use harmony_engine::types::Word;
use harmony_kubernetes::backend::{Desired, Stage, own_metadata};
use harmony_kubernetes::types::Key;
use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects, RelatedWatch, Rollout};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use harmony_workload::put;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use tfplugin::{Choice, Diagnostic, Model, Path};

/// PgBouncer at each site, in front of that site's first instance. The connection Secrets gain `pooler-host` and
/// `pooler-uri`. It does not follow the primary to another site.
#[derive(Model)]
#[tf(rule = readable(parameters))]
pub struct Pooler {
    /// For how long a client keeps a connection to the server.
    #[tf(default = "session")]
    mode: Mode,
    /// The number of pods.
    #[tf(default = 1, range = 1..=100)]
    instances: u32,
    /// Settings for `pgbouncer.ini`, such as `default_pool_size` and `max_client_conn`.
    parameters: BTreeMap<Key, String>,
    /// Default: the operator's.
    image: Option<Word>,
}

#[derive(Choice)]
pub enum Mode {
    Session,
    Transaction,
}

/// The operator's default lets a client do without TLS.
fn default_parameters() -> Json {
    json!({"client_tls_sslmode": "require"})
}

/// PgBouncer's settings that take a whole number.
const COUNTS: &str = "application_name_add_host default_pool_size disable_pqexec listen_backlog log_connections \
    log_disconnections log_pooler_errors log_stats max_client_conn max_db_connections max_packet_size max_prepared_statements \
    max_user_connections min_pool_size pkt_buf reserve_pool_size sbuf_loopcnt server_fast_close server_reset_query_always \
    server_round_robin stats_period tcp_defer_accept tcp_keepalive tcp_keepcnt tcp_keepidle tcp_keepintvl tcp_socket_buffer \
    tcp_user_timeout verbose";
/// How the names of those end that take seconds.
const TIME_SUFFIXES: [&str; 5] = ["_timeout", "_ttl", "_delay", "_lifetime", "_retry"];
const TLS_MODES: [&str; 6] = [
    "disable",
    "allow",
    "prefer",
    "require",
    "verify-ca",
    "verify-full",
];
const AUTH_TYPES: [&str; 9] = [
    "any",
    "trust",
    "plain",
    "md5",
    "scram-sha-256",
    "cert",
    "hba",
    "pam",
    "ldap",
];

/// What is wrong with a setting's value. A running PgBouncer ignores a bad one, and then does not start again.
fn bad_value(name: &str, value: &str) -> Option<String> {
    let one_of = |choices: &[&str]| {
        (!choices.contains(&value)).then(|| format!("Give one of {}.", choices.join(", ")))
    };
    if COUNTS.split(' ').any(|it| it == name) {
        let is_count = value.parse::<i32>().is_ok_and(|count| count >= 0);
        (!is_count).then(|| "Give a whole number. A switch is 0 or 1.".to_owned())
    } else if TIME_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) {
        let is_time = value
            .parse::<f64>()
            .is_ok_and(|seconds| seconds.is_finite() && seconds >= 0.0);
        (!is_time).then(|| "Give a number of seconds, without a unit.".to_owned())
    } else if name.ends_with("_tls_sslmode") {
        one_of(&TLS_MODES)
    } else if name == "auth_type" {
        one_of(&AUTH_TYPES)
    } else {
        value
            .contains(char::is_control)
            .then(|| "A value must be one line.".to_owned())
    }
}

fn readable(parameters: &BTreeMap<Key, String>) -> Result<(), Diagnostic> {
    parameters
        .iter()
        .try_for_each(|(name, value)| match bad_value(name, value) {
            Some(why) => Diagnostic::invalid(Path::from("parameters").key(name), why),
            None => Ok(()),
        })
}

impl Pooler {
    /// The names by which clients in the cluster reach it. It shows the Cluster's certificate, which must have them.
    pub fn hosts(database: &Database) -> [String; 4] {
        let (address, name) = (database.address(), database.names().pooler.name);
        let host = service_host(&address, "pooler");
        [
            format!("{host}.cluster.local"),
            host,
            format!("{name}.{}", address.namespace),
            name,
        ]
    }

    pub fn render(&self, database: &Database, stage: &mut Stage) {
        let reference = database.names().pooler;
        let mut parameters = default_parameters();
        for (name, value) in &self.parameters {
            parameters[&***name] = value.as_str().into();
        }
        let mut container = json!({"name": "pgbouncer"});
        put(&mut container, "image", &self.image);
        let mut pod = database.pod_placement();
        pod["containers"] = json!([container]);
        let spec = json!({
            "cluster": {"name": database.name}, "type": "rw", "instances": self.instances,
            "pgbouncer": {"poolMode": self.mode.as_str(), "parameters": parameters},
            "template": {"spec": pod},
        });
        let deployment = kinds::DEPLOYMENT.named(&reference.namespace, &reference.name);
        let selector =
            json!({"spec": {"selector": {"matchLabels": {"cnpg.io/poolerName": reference.name}}}});
        stage.ready.push(Box::new(Running {
            rollout: Rollout::new(deployment, &selector, SCHEDULING_GRACE),
            instances: self.instances,
            image: self.image.as_ref().map(ToString::to_string),
        }));
        stage
            .objects
            .push(Desired::new(reference, "pooler", json!({"spec": spec})));
    }

    /// The inverse of [`Pooler::render`].
    pub fn import(pooler: &Json) -> Option<Json> {
        let parameters: BTreeMap<Key, String> =
            own_metadata(pooler, "/spec/pgbouncer/parameters", &default_parameters());
        is_ours(pooler).then(|| {
            json!({
                "mode": pooler.at("/spec/pgbouncer/poolMode"), "instances": pooler.at("/spec/instances"),
                "parameters": parameters, "image": pooler.at("/spec/template/spec/containers/0/image"),
            })
        })
    }
}

/// The operator has given the pooler's Deployment these values, and that has rolled out.
struct Running {
    rollout: Rollout,
    instances: u32,
    image: Option<String>,
}

impl Condition for Running {
    fn subject(&self) -> &ObjectRef {
        self.rollout.subject()
    }

    fn related(&self) -> Vec<RelatedWatch> {
        self.rollout.related()
    }

    fn assess(&mut self, deployment: Option<&Json>, related: &RelatedObjects) -> Progress {
        let is_current = |deployment: &Json| {
            let image = deployment.text("/spec/template/spec/containers/0/image");
            deployment.count("/spec/replicas") == i64::from(self.instances)
                && self.image.as_ref().is_none_or(|wanted| wanted == image)
        };
        match deployment.is_some_and(is_current) {
            true => self.rollout.assess(deployment, related),
            false => Progress::unanswered(
                "CloudNativePG has not made or updated the pooler's Deployment.",
            ),
        }
    }
}
