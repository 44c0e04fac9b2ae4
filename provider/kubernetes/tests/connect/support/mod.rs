//! A home folder, a server and the helpers that every topic uses.

pub mod pki;
pub mod proxy;
pub mod server;

use std::{fs, path::PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use harmony_kubernetes::connect::{Connection, Environment, Fault, Settings};
use http::Request;
use kube::client::Body;
use serde_json::{Value, json};
use tempfile::TempDir;

use pki::Authority;
use server::Server;

/// Stands wherever a credential would. No message may hold it.
pub const SECRET: &str = "hunter-two";

pub struct World {
    pub authority: Authority,
    pub server: Server,
    pub environment: Environment,
    pub home: TempDir,
}

impl World {
    pub async fn new() -> Self {
        Self::named(&["127.0.0.1"]).await
    }

    /// With a server whose certificate is valid for `names`.
    pub async fn named(names: &[&str]) -> Self {
        let (authority, home) = (Authority::new(), TempDir::new().unwrap());
        let server = Server::start(Some(&authority.issue(names))).await;
        let environment = Environment::default()
            .with("HOME", home.path())
            .with("PATH", "/usr/bin:/bin");
        Self {
            authority,
            server,
            environment,
            home,
        }
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) {
        self.environment = self.environment.clone().with(name, value);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// A kubeconfig for the server, with `cluster` laid over its cluster entry.
    pub fn kubeconfig(&self, cluster: Value, user: Value) -> String {
        let mut entry = json!({ "server": self.server.url(), "certificate-authority-data": base64(&self.authority.pem) });
        entry
            .as_object_mut()
            .unwrap()
            .extend(cluster.as_object().unwrap().clone());
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "main",
            "contexts": [{ "name": "main", "context": { "cluster": "site", "user": "me" } }],
            "clusters": [{ "name": "site", "cluster": entry }],
            "users": [{ "name": "me", "user": user }],
        });
        serde_json::to_string_pretty(&config).unwrap()
    }

    /// Saves `content` as `kube/config`, and gives the settings that name it.
    pub fn saved(&self, content: impl AsRef<[u8]>) -> Settings {
        Settings {
            config_path: Some(self.write("kube/config", content)),
            ..east()
        }
    }

    pub fn with_user(&self, user: Value) -> Settings {
        self.saved(self.kubeconfig(json!({}), user))
    }

    pub fn with_cluster(&self, cluster: Value) -> Settings {
        self.saved(self.kubeconfig(cluster, json!({ "token": SECRET })))
    }

    /// Settings that reach the server with no kubeconfig and no credentials.
    pub fn direct(&self) -> Settings {
        Settings {
            host: Some(self.server.url()),
            cluster_ca_certificate: Some(self.authority.pem.clone()),
            ..east()
        }
    }

    pub async fn connect(&self, settings: &Settings) -> Connection {
        settings
            .connect_in(&self.environment)
            .await
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// What the server sees of one request with `settings`.
    pub async fn seen(&self, settings: &Settings) -> server::Seen {
        assert_eq!(status(&self.connect(settings).await).await, 200);
        self.server.last()
    }

    pub async fn refusal(&self, settings: &Settings) -> String {
        let error = settings.connect_in(&self.environment).await.unwrap_err();
        assert_secret_is_kept(&format!("{error} {error:?} {settings:?}"));
        assert_mentions(&error.to_string(), &["cluster \"east\""]);
        error.to_string()
    }

    pub async fn fault(&self, settings: &Settings) -> Fault {
        fault(&self.connect(settings).await).await
    }
}

/// Settings that name no source.
pub fn east() -> Settings {
    Settings {
        name: "east".to_owned(),
        ..Settings::default()
    }
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

pub async fn get(connection: &Connection) -> kube::Result<u16> {
    let response = connection
        .client
        .send(Request::get("/version?a=b").body(Body::empty()).unwrap())
        .await?;
    let status = response.status().as_u16();
    response.into_body().collect_bytes().await?;
    Ok(status)
}

pub async fn status(connection: &Connection) -> u16 {
    get(connection)
        .await
        .unwrap_or_else(|error| panic!("{:?}", connection.explain(&error)))
}

pub async fn fault(connection: &Connection) -> Fault {
    let error = get(connection).await.unwrap_err();
    let fault = connection.explain(&error);
    assert_secret_is_kept(&format!("{error} {error:?} {fault:?} {connection:?}"));
    fault
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

#[track_caller]
pub fn assert_secret_is_kept(text: &str) {
    assert!(!text.contains(SECRET), "a secret is in: {text}");
}
