//! Debian's docker-registry on loopback, and the settings under which real builders keep to a workspace.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::https::Certificates;
use crate::process::{Daemon, Scratch};
use crate::{Workspace, eventually, quoted};

/// The one user of a registry that wants a login.
pub const USER: &str = "ci";
/// That user's password.
pub const PASSWORD: &str = "registry-password-1";
/// The same, from `htpasswd -B`.
const PASSWORD_HASH: &str = "$2y$04$tdx6A0lgwKrChRTnUlJGYO7Y9huNyyUyyrWdY35LaonbMikwLXKEa";

/// A running registry that wants a login.
pub struct Registry {
    /// Its address and port.
    pub host: String,
    /// Its CA, if it speaks TLS.
    pub authority: Option<String>,
    _daemon: Daemon,
    scratch: Scratch,
}

impl Registry {
    /// Without TLS, in the calling thread's network.
    pub fn start() -> Result<Self> {
        Self::start_with(None)
    }

    /// With a certificate from a CA of its own.
    pub fn start_with_tls() -> Result<Self> {
        Self::start_with(Some(Certificates::new()?))
    }

    fn start_with(certificates: Option<Certificates>) -> Result<Self> {
        let scratch = Scratch::new()?;
        let dir = scratch.path();
        let host = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let mut config = json!({
            "version": 0.1, "storage": { "filesystem": { "rootdirectory": dir } }, "http": { "addr": host },
            "auth": { "htpasswd": { "realm": "test", "path": "users" } },
        });
        if let Some(certificates) = &certificates {
            fs::write(dir.join("tls.crt"), &certificates.certificate)?;
            fs::write(dir.join("tls.key"), &certificates.key)?;
            config["http"]["tls"] = json!({ "certificate": "tls.crt", "key": "tls.key" });
        }
        fs::write(dir.join("users"), format!("{USER}:{PASSWORD_HASH}\n"))?;
        fs::write(dir.join("config.yaml"), config.to_string())?;
        let mut daemon = Daemon::start("docker-registry", dir, &["serve", "config.yaml"])?;
        eventually("the registry to listen", || {
            daemon.check()?;
            Ok(TcpStream::connect(&host).ok())
        })?;
        Ok(Self {
            host,
            authority: certificates.map(|it| it.authority),
            _daemon: daemon,
            scratch,
        })
    }

    /// The provider's block for it. The password is the variable `registry_password` of [`Workspace::for_builds`].
    pub fn block(&self) -> String {
        let authority = self.authority.iter();
        let authority: String = authority
            .map(|it| format!("ca_certificate = {}\n", quoted(it)))
            .collect();
        format!(
            "registry {{\nhost = \"{}\"\nusername = \"{USER}\"\npassword = var.registry_password\n{authority}}}\n",
            self.host
        )
    }

    /// Writes a credential file as `docker login` does.
    pub fn store_login(&self, file: &Path, password: &str) -> Result<()> {
        let auth = BASE64_STANDARD.encode(format!("{USER}:{password}"));
        let content = json!({ "auths": { &self.host: { "auth": auth } } });
        file.parent().map(fs::create_dir_all).transpose()?;
        Ok(fs::write(file, content.to_string())?)
    }

    fn manifests(&self, repository: &str) -> PathBuf {
        let repositories = self.scratch.path().join("docker/registry/v2/repositories");
        repositories.join(repository).join("_manifests")
    }

    /// The digests of a repository's manifests.
    pub fn digests(&self, repository: &str) -> Vec<String> {
        let entries = fs::read_dir(self.manifests(repository).join("revisions/sha256"));
        let entries = entries.into_iter().flatten().flatten();
        entries
            .map(|it| format!("sha256:{}", it.file_name().display()))
            .collect()
    }

    /// The digest of each of its tags.
    pub fn tags(&self, repository: &str) -> Value {
        let entries = fs::read_dir(self.manifests(repository).join("tags"));
        let tag = |entry: fs::DirEntry| {
            let digest = fs::read_to_string(entry.path().join("current/link")).ok()?;
            Some((entry.file_name().into_string().ok()?, digest))
        };
        let entries = entries.into_iter().flatten().flatten();
        entries.filter_map(tag).collect()
    }

    /// Deletes all of a repository's manifests, as a retention policy would.
    pub fn empty(&self, repository: &str) -> Result<()> {
        Ok(fs::remove_dir_all(self.manifests(repository))?)
    }

    /// The file of a manifest, a config or a layer.
    pub fn blob(&self, digest: &str) -> PathBuf {
        let digits = digest.trim_start_matches("sha256:");
        let blobs = self.scratch.path().join("docker/registry/v2/blobs/sha256");
        blobs.join(&digits[..2]).join(digits).join("data")
    }
}

impl Workspace {
    /// Declares the ephemeral variable `registry_password`, and has buildah and podman keep their images in this
    /// workspace, with no mount and no container runtime.
    pub fn for_builds(self) -> Result<Self> {
        self.file(
            "registry_password.tf",
            "variable \"registry_password\" {\nephemeral = true\n}\n",
        )?;
        let (home, storage) = (self.home(), self.home().join("storage.conf"));
        let [images, run] = ["images", "run"].map(|it| home.join(it));
        let settings = format!(
            "[storage]\ndriver = \"vfs\"\ngraphroot = {images:?}\nrootless_storage_path = {images:?}\nrunroot = {run:?}\n"
        );
        fs::write(&storage, settings)?;
        Ok(self
            .env("TF_VAR_registry_password", PASSWORD)
            .env("CONTAINERS_STORAGE_CONF", storage)
            .env("BUILDAH_ISOLATION", "chroot"))
    }

    /// As [`Self::for_builds`], with a provider that knows only this registry.
    pub fn on_registry(self, registry: &Registry) -> Result<Self> {
        let provider = format!("provider \"harmony\" {{\n{}}}\n", registry.block());
        self.file("provider.tf", provider)?;
        self.for_builds()
    }
}
