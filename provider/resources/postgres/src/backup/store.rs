//! How the plugin reaches a bucket.

use crate::connection::encoded;
use crate::names::StoreNames;
use harmony_engine::types::Word;
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::Desired;
use harmony_workload::{Certificates, put};
use serde_json::{Value as Json, json};
use std::fmt;
use std::str::FromStr;
use tfplugin::{Model, Parsed};

pub const ACCESS_KEY: &str = "AWS_ACCESS_KEY_ID";
pub const SECRET_KEY: &str = "AWS_SECRET_ACCESS_KEY";
const REGION: &str = "AWS_DEFAULT_REGION";
const CA_KEY: &str = "ca.crt";

/// A bucket, or a folder in one.
pub struct S3Path(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "Give a bucket and a folder, as in \"s3://backups/orders\", with letters, digits, '.', '_' and '-' between the slashes. \
     The server's address goes in `endpoint_url`."
)]
pub struct BadS3Path;

impl FromStr for S3Path {
    type Err = BadS3Path;
    fn from_str(text: &str) -> Result<Self, BadS3Path> {
        let is_plain = |part: &str| {
            !matches!(part, "" | "." | "..")
                && part
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let path = text.strip_prefix("s3://").ok_or(BadS3Path)?;
        match path
            .strip_suffix('/')
            .unwrap_or(path)
            .split('/')
            .all(is_plain)
        {
            true => Ok(Self(text.to_owned())),
            false => Err(BadS3Path),
        }
    }
}

impl fmt::Display for S3Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl S3Path {
    /// Without a slash at its end.
    pub fn path(&self) -> &str {
        self.0.trim_end_matches('/')
    }
}

/// The address of an S3 server.
pub struct ServerUrl(String);

#[derive(Debug, thiserror::Error)]
#[error("Give a URL such as \"https://s3.example.com\", with no user, password or query.")]
pub struct BadServerUrl;

impl FromStr for ServerUrl {
    type Err = BadServerUrl;
    fn from_str(text: &str) -> Result<Self, BadServerUrl> {
        let url: http::Uri = text.parse().map_err(|_| BadServerUrl)?;
        let has_host = url.host().is_some_and(|host| !host.is_empty());
        match matches!(url.scheme_str(), Some("http" | "https"))
            && has_host
            && !text.contains(['@', '?', '#'])
        {
            true => Ok(Self(text.to_owned())),
            false => Err(BadServerUrl),
        }
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Model)]
pub struct Endpoint {
    /// The S3 server, as the database's pods reach it. Default: Amazon's.
    pub endpoint_url: Option<Parsed<ServerUrl>>,
    /// The region to sign requests for, if the server cares.
    region: Option<Word>,
    /// The CA of the server's certificate in PEM, if that is a private one.
    pub ca_certificate: Option<Parsed<Certificates>>,
}

impl Endpoint {
    /// Those of its settings that the plugin writes into the pods.
    pub fn in_pods(&self) -> String {
        let region = self
            .region
            .as_ref()
            .map_or("default".to_owned(), ToString::to_string);
        let authority = if self.ca_certificate.is_some() {
            "private"
        } else {
            "public"
        };
        format!("{region} region, {authority} CA")
    }

    pub fn is_default(&self) -> bool {
        self.endpoint_url.is_none() && self.region.is_none() && self.ca_certificate.is_none()
    }
}

/// A folder in a bucket, and the way there.
pub struct Store<'a> {
    pub path: &'a str,
    /// The name of the Secret with the keys.
    pub secret: &'a str,
    pub endpoint: &'a Endpoint,
}

impl Store<'_> {
    /// What tells it from every other folder.
    pub fn location(&self) -> String {
        match &self.endpoint.endpoint_url {
            Some(server) => format!("{} at {}", self.path, server.0.0.trim_end_matches('/')),
            None => self.path.to_owned(),
        }
    }

    /// The environment of Barman's programs, but for the keys and the CA.
    pub fn environment(&self) -> Vec<Json> {
        let fixed = [
            // Few servers but Amazon's take the checksums that its library otherwise sends.
            ("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required"),
            ("AWS_RESPONSE_CHECKSUM_VALIDATION", "when_required"),
            // Barman gives each attempt a minute, and PostgreSQL can neither stop nor be promoted during one.
            ("AWS_RETRY_MODE", "standard"),
            ("AWS_MAX_ATTEMPTS", "2"),
        ];
        let region = self.endpoint.region.as_ref().map(ToString::to_string);
        let variables = fixed
            .into_iter()
            .chain(region.as_deref().map(|region| (REGION, region)));
        variables
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect()
    }

    /// The Secret with the private CA if there is one, and then the ObjectStore.
    pub fn render(&self, names: StoreNames, argument: &'static str) -> Vec<Desired> {
        let key = |key| json!({"name": self.secret, "key": key});
        let mut configuration = json!({
            "destinationPath": self.path,
            "s3Credentials": {"accessKeyId": key(ACCESS_KEY), "secretAccessKey": key(SECRET_KEY)},
            "wal": {"compression": "gzip", "maxParallel": 2},
            "data": {"compression": "gzip", "immediateCheckpoint": true},
        });
        put(
            &mut configuration,
            "endpointURL",
            &self.endpoint.endpoint_url,
        );
        let mut objects = Vec::new();
        if let Some(authority) = &self.endpoint.ca_certificate {
            configuration["endpointCA"] = json!({"name": names.authority.name, "key": CA_KEY});
            let data = encoded([(CA_KEY, authority.to_string())]);
            objects.push(Desired::new(
                names.authority,
                argument,
                json!({"data": data}),
            ));
        }
        let spec = json!({"configuration": configuration, "instanceSidecarConfiguration": {"env": self.environment()}});
        objects.push(Desired::new(names.store, argument, json!({"spec": spec})));
        objects
    }

    /// The inverse of [`Store::render`], as arguments of `backup`.
    pub fn import(store: &Json, authority: &Json) -> Json {
        let configuration = store.at("/spec/configuration");
        json!({
            "destination": configuration["destinationPath"],
            "secret": configuration.at("/s3Credentials/accessKeyId/name"),
            "endpoint_url": configuration["endpointURL"],
            "region": store.item("/spec/instanceSidecarConfiguration/env", "name", REGION)["value"],
            "ca_certificate": authority.secret_text(CA_KEY),
        })
    }
}

/// Has every attempt to archive or restore WAL through a desired ObjectStore fail at once, by an option that Barman does
/// not know. Unlike a change to the Cluster's plugins, that skips no WAL and restarts no pod.
pub fn fail_at_once(store: &mut Json) {
    for field in [
        "archiveAdditionalCommandArgs",
        "restoreAdditionalCommandArgs",
    ] {
        store["spec"]["configuration"]["wal"][field] = json!(["--suspended-by-harmony"]);
    }
}
