//! `postgres`.

use harmony_kubernetes::backend::{Address, FollowedSecret, secret_revision};
use harmony_kubernetes::types::ObjectName;
use harmony_kubernetes::{Object, kinds};
use harmony_workload::pod::{optional_secret_variable, secret_variable, variable, volume};
use harmony_workload::settings::add_volume;
use serde_json::{Value as Json, json};
use tfplugin::Model;

pub const FOLDER: &str = "/etc/harmony/postgres";
const VOLUME: &str = "postgres-ca";
const CA_VARIABLE: &str = "PGSSLROOTCERT";
/// Each variable, and its key in a connection Secret.
const VARIABLES: [(&str, &str); 6] = [
    ("DATABASE_URL", "uri"),
    ("PGHOST", "host"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "username"),
    ("PGPASSWORD", "password"),
];
/// The same for keys that a Secret from elsewhere may lack.
const OPTIONAL_VARIABLES: [(&str, &str); 4] = [
    ("PGSSLMODE", "sslmode"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
];

/// Connects it to [a database](../guides/applications.md#the-database): it gets `DATABASE_URL`, libpq's `PG*`
/// variables and the CA, and restarts when the hosts or the password change.
#[derive(Model)]
pub struct Postgres {
    /// The `connection_secret` of a PostgreSQL resource in the same namespace, or one of its `role_secrets`.
    pub secret: ObjectName,
}

/// The names of all the variables that it sets.
pub fn variable_names() -> impl Iterator<Item = &'static str> {
    let from_secret = VARIABLES.into_iter().chain(OPTIONAL_VARIABLES);
    from_secret.map(|(name, _)| name).chain([CA_VARIABLE])
}

pub fn variables(secret: &str) -> impl Iterator<Item = Json> {
    let required = VARIABLES.map(|(name, key)| secret_variable(name, secret, key));
    let optional =
        OPTIONAL_VARIABLES.map(|(name, key)| optional_secret_variable(name, secret, key));
    let authority = variable(CA_VARIABLE, &format!("{FOLDER}/ca.crt"));
    required.into_iter().chain(optional).chain([authority])
}

/// A renewed CA reaches the mounted file by itself, so it is no part of this.
fn version(secret: &Json) -> String {
    let [hosts, ports] = ["host", "port"].map(|key| secret.secret_text(key).unwrap_or_default());
    let version = format!("{hosts} {ports} {}", secret_revision(secret));
    version.trim().to_owned()
}

impl Postgres {
    pub fn mount(&self, pod: &mut Json) {
        let items = json!([{"key": "ca.crt", "path": "ca.crt"}]);
        let source = json!({"secretName": self.secret, "items": items, "optional": true});
        let mount = json!({"mountPath": FOLDER, "readOnly": true});
        add_volume(pod, volume(VOLUME, "secret", source), [mount]);
    }

    pub fn followed_secret(&self, address: &Address) -> FollowedSecret {
        FollowedSecret {
            reference: kinds::SECRET.named(&address.namespace, self.secret.to_string()),
            version,
        }
    }
}

/// The name of the Secret that a live pod connects with.
pub fn secret_of(pod: &Json) -> Option<&str> {
    let volume = pod.item("/volumes", "name", VOLUME);
    volume.at("/secret/secretName").as_str()
}
