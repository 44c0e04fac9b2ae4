//! The Secrets that tell a client how to connect.

use crate::PORT;
use crate::database::Database;
use crate::names::{RELOAD_LABEL, service_host};
use crate::password::Login;
use crate::render::Values;
use base64::prelude::{BASE64_STANDARD, Engine};
use harmony_kubernetes::ObjectRef;
use harmony_kubernetes::backend::{Desired, MASKED, SecretSource};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;
use std::fmt::Display;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// Annotation: the hosts in the Secret's URIs, so that a plan shows when they change.
const HOSTS: &str = "harmony/hosts";
/// How long a client tries a site that is silent, before it goes on to the next.
const CONNECT_SECONDS: u32 = 5;

/// As a part of a URI.
pub fn escape(text: &str) -> impl Display {
    utf8_percent_encode(text, ESCAPED)
}

/// A libpq URI. `hosts` are `host:port`, with commas between them.
pub fn uri(user: &str, password: &str, hosts: &str, database: &str, options: &str) -> String {
    let [user, password, database] = [user, password, database].map(escape);
    format!("postgresql://{user}:{password}@{hosts}/{database}?{options}")
}

/// Where the clients at one site find the primary: hosts and ports, in the order of trying.
pub struct Endpoints(Vec<(String, u16)>);

impl Endpoints {
    /// The site's own Service, and then these Routes.
    pub fn new(database: &Database, routes: impl IntoIterator<Item = (String, u16)>) -> Self {
        let service = (service_host(&database.address(), "rw"), PORT);
        Self([service].into_iter().chain(routes).collect())
    }

    fn has_routes(&self) -> bool {
        self.0.len() > 1
    }

    fn joined(&self, part: impl Fn(&str, u16) -> String) -> String {
        Vec::from_iter(self.0.iter().map(|(host, port)| part(host, *port))).join(",")
    }

    fn authority(&self) -> String {
        self.joined(|host, port| format!("{host}:{port}"))
    }

    pub fn uri(&self, login: &Login<'_>, password: &str, sslmode: &str) -> String {
        let mut options = format!("sslmode={sslmode}");
        if self.has_routes() {
            options += &format!(
                "&sslnegotiation=direct&target_session_attrs=read-write&connect_timeout={CONNECT_SECONDS}"
            );
        }
        uri(
            login.user,
            password,
            &self.authority(),
            login.database,
            &options,
        )
    }

    fn jdbc_uri(&self, login: &Login<'_>, password: &str) -> String {
        let [user, password, database] = [login.user, password, login.database].map(escape);
        let mut uri = format!(
            "jdbc:postgresql://{}/{database}?user={user}&password={password}&sslmode=verify-full",
            self.authority()
        );
        if self.has_routes() {
            uri += &format!(
                "&sslNegotiation=direct&targetServerType=primary&connectTimeout={CONNECT_SECONDS}"
            );
        }
        uri
    }

    /// The `data` of a connection Secret.
    pub fn data(
        &self,
        database: &Database,
        login: &Login<'_>,
        password: &str,
        ca_certificate: &str,
    ) -> Json {
        let negotiation = if self.has_routes() {
            "direct"
        } else {
            "postgres"
        };
        let mut entries = vec![
            ("uri", self.uri(login, password, "verify-full")),
            ("jdbc-uri", self.jdbc_uri(login, password)),
            ("host", self.joined(|host, _| host.to_owned())),
            ("port", self.joined(|_, port| port.to_string())),
            ("dbname", login.database.to_owned()),
            ("username", login.user.to_owned()),
            ("password", password.to_owned()),
            ("sslmode", "verify-full".to_owned()),
            ("sslnegotiation", negotiation.to_owned()),
            ("target_session_attrs", "read-write".to_owned()),
            ("connect_timeout", CONNECT_SECONDS.to_string()),
            ("ca.crt", ca_certificate.to_owned()),
        ];
        if database.pooler.is_some() {
            let host = service_host(&database.address(), "pooler");
            let authority = format!("{host}:{PORT}");
            let pooled = uri(
                login.user,
                password,
                &authority,
                login.database,
                "sslmode=verify-full",
            );
            entries.extend([("pooler-host", host), ("pooler-uri", pooled)]);
        }
        encoded(entries)
    }

    /// The connection Secret of a role. The operator can take the role's password from it.
    pub fn secret(
        &self,
        reference: ObjectRef,
        database: &Database,
        login: &Login<'_>,
        values: &Values,
    ) -> Desired {
        let data = self.data(
            database,
            login,
            values.password(login),
            &values.ca_certificate,
        );
        let mut secret = login_secret(reference, login, data);
        secret.body["metadata"]["annotations"][HOSTS] = self.authority().into();
        secret
    }
}

/// Texts as the `data` of a Secret.
pub fn encoded<'a>(entries: impl IntoIterator<Item = (&'a str, String)>) -> Json {
    let encode = |(key, text)| (key, BASE64_STANDARD.encode(text));
    entries.into_iter().map(encode).collect()
}

/// A Secret with this `data`, of which `objects` shows only the keys. Its checksum covers the value of `key`.
pub fn masked_secret(
    reference: ObjectRef,
    argument: &'static str,
    key: &'static str,
    data: Json,
) -> Desired {
    let keys = data.as_object().into_iter().flatten();
    let masked: Json = keys.map(|(key, _)| (key.as_str(), MASKED)).collect();
    let mut secret = Desired::secret(reference, argument, key, SecretSource::Copied(data), 1);
    secret.body["data"] = masked;
    secret
}

/// A Secret with at least a role's `username` and `password`.
pub fn login_secret(reference: ObjectRef, login: &Login<'_>, data: Json) -> Desired {
    let mut secret = masked_secret(reference, "name", "password", data);
    secret.body["type"] = "kubernetes.io/basic-auth".into();
    secret.body["metadata"]["labels"][RELOAD_LABEL] = "true".into();
    login.password.put_on(&mut secret.body);
    secret
}
