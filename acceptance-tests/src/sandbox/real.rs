//! Real controllers in place of their stand-ins. `controllers/isolate.sh` says which, and makes room for them.

pub(super) mod argocd;
pub(super) mod cert_manager;
mod charts;
pub(super) mod keda;
pub(super) mod lws;
pub mod nmstatectl;
pub(super) mod olm;
pub mod prometheus;
pub(super) mod scrape_targets;
pub(super) mod thanos;
pub(super) mod traefik;

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;

use super::Access;
use crate::https::{Certificates, Server};
use crate::kubectl::Kubectl;
use crate::process::Daemon;
use crate::{Task, eventually};

/// Where every name under `example.test` leads.
const REPOSITORY_ADDRESS: &str = "127.0.0.2";

/// A program that the scenarios can run for real.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "each is the program that it names")]
pub enum Controller {
    Argocd,
    CertManager,
    /// With Prometheus.
    Keda,
    LeaderWorkerSet,
    Nmstatectl,
    Olm,
    Traefik,
}

impl Controller {
    /// Whether `HARMONY_CONTROLLERS` names it.
    pub fn is_wanted(self) -> bool {
        let name = match self {
            Self::Argocd => "argocd",
            Self::CertManager => "cert-manager",
            Self::Keda => "keda",
            Self::LeaderWorkerSet => "lws",
            Self::Nmstatectl => "nmstatectl",
            Self::Olm => "olm",
            Self::Traefik => "traefik",
        };
        env::var("HARMONY_CONTROLLERS").is_ok_and(|names| names.split(' ').any(|it| it == name))
    }
}

/// The real programs of one cluster, and the servers that they talk to. They stop when this is dropped.
pub(super) struct Programs {
    /// The control plane's folder, which has the administrator's kubeconfig and gets the logs.
    dir: PathBuf,
    admin: Access,
    kubectl: Kubectl,
    daemons: Vec<Daemon>,
    servers: Vec<Server>,
    tasks: Vec<Task>,
    has_name_server: bool,
}

impl Programs {
    pub(super) fn new(dir: &Path, admin: &Access) -> Result<Self> {
        Ok(Self {
            dir: dir.to_owned(),
            admin: admin.clone(),
            kubectl: admin.kubectl()?,
            daemons: Vec::new(),
            servers: Vec::new(),
            tasks: Vec::new(),
            has_name_server: false,
        })
    }

    /// Fails if any has exited.
    pub(super) fn check(&mut self) -> Result<()> {
        self.daemons.iter_mut().try_for_each(Daemon::check)
    }

    fn path(&self, name: &str) -> String {
        self.dir.join(name).display().to_string()
    }

    /// Starts a program as the cluster's administrator.
    fn start(&mut self, name: &str, args: &[&str], variables: &[(&str, &str)]) -> Result<()> {
        let kubeconfig = self.path("kubeconfig");
        let variables = [variables, &[("KUBECONFIG", &kubeconfig)]].concat();
        self.daemons
            .push(Daemon::start_with(name, &self.dir, args, &variables)?);
        Ok(())
    }

    /// Puts new certificates for loopback into a folder, under the names that a mounted Secret would have.
    fn write_certificates(&self, folder: &str) -> Result<Certificates> {
        let (certificates, dir) = (Certificates::new()?, self.dir.join(folder));
        fs::create_dir(&dir)?;
        fs::write(dir.join("ca.crt"), &certificates.authority)?;
        fs::write(dir.join("tls.crt"), &certificates.certificate)?;
        fs::write(dir.join("tls.key"), &certificates.key)?;
        Ok(certificates)
    }

    fn await_listener(&mut self, address: &str) -> Result<()> {
        eventually(&format!("a listener at {address}"), || {
            self.check()?;
            Ok(TcpStream::connect(address).ok().map(drop))
        })
    }

    /// Makes the names of all Services and repositories lead to this machine.
    fn start_name_server(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_name_server, true) {
            return Ok(());
        }
        let repositories = format!("--address=/example.test/{REPOSITORY_ADDRESS}");
        let args = [
            "--no-daemon",
            "--conf-file=/dev/null",
            "--no-resolv",
            "--no-hosts",
            "--local=/#/",
            "--address=/svc/127.0.0.1",
            "--address=/svc.cluster.local/127.0.0.1",
            &repositories,
        ];
        self.start("dnsmasq", &args, &[])?;
        self.await_listener("127.0.0.1:53")
    }
}
