//! A real API server, which can be killed and started again on its port.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::control_plane::ETCD_CLIENTS;
use super::{Access, Controller};
use crate::eventually;
use crate::process::Daemon;

const API_SERVER: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    "--tls-cert-file=tls.crt",
    "--tls-private-key-file=tls.key",
    "--token-auth-file=tokens.csv",
    "--authorization-mode=RBAC",
    "--allow-privileged",
    // On by default from Kubernetes 1.35.
    "--feature-gates=ImageVolume=true",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-account-key-file=accounts.pub",
    "--service-account-signing-key-file=accounts.key",
    "--service-cluster-ip-range=10.96.0.0/16",
    "--kubelet-preferred-address-types=InternalIP",
    // With no node lifecycle controller, nothing would lift the taint of a new node.
    "--disable-admission-plugins=TaintNodesByCondition",
];

/// What an aggregated API needs, such as OLM's package server and KEDA's metrics adapter. The server's own certificate is
/// its client certificate too.
const AGGREGATION: &[&str] = &[
    "--client-ca-file=ca.crt",
    "--requestheader-client-ca-file=ca.crt",
    "--requestheader-username-headers=X-Remote-User",
    "--requestheader-group-headers=X-Remote-Group",
    "--requestheader-extra-headers-prefix=X-Remote-Extra-",
    "--proxy-client-cert-file=tls.crt",
    "--proxy-client-key-file=tls.key",
];

/// Runs until dropped.
pub struct ApiServer {
    /// The administrator's way in.
    pub admin: Access,
    port: u16,
    dir: PathBuf,
    daemon: Option<Daemon>,
}

impl ApiServer {
    /// Starts one on the etcd and the keys in `dir`, and waits until it is ready. `admin` gets its address.
    pub(super) fn start(dir: &Path, admin: &Access) -> Result<Self> {
        let mut attempts = 1..3;
        loop {
            let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
                .local_addr()?
                .port();
            let admin = Access {
                server: format!("https://127.0.0.1:{port}"),
                ..admin.clone()
            };
            let mut this = Self {
                admin,
                port,
                dir: dir.to_owned(),
                daemon: None,
            };
            match this.restart().and_then(|()| this.await_ready()) {
                // Another process can take the port between our look and the server's bind.
                Err(error)
                    if error.to_string().contains("address already in use")
                        && attempts.next().is_some() => {}
                started => return started.map(|()| this),
            }
        }
    }

    /// Kills it and starts another, without waiting for that.
    pub fn restart(&mut self) -> Result<()> {
        self.daemon = None;
        let addresses = [
            format!("--secure-port={}", self.port),
            format!("--etcd-servers={ETCD_CLIENTS}"),
        ];
        let args: Vec<&str> = API_SERVER
            .iter()
            .chain(
                if Controller::Olm.is_wanted() || Controller::Keda.is_wanted() {
                    AGGREGATION
                } else {
                    &[]
                },
            )
            .copied()
            .chain(addresses.iter().map(String::as_str))
            .collect();
        self.daemon = Some(Daemon::start("kube-apiserver", &self.dir, &args)?);
        Ok(())
    }

    /// Waits until it says that it is ready.
    pub fn await_ready(&mut self) -> Result<()> {
        let kubectl = self.admin.kubectl()?;
        eventually("the API server", || {
            self.check()?;
            Ok(kubectl.raw("/readyz").ok().map(drop))
        })
    }

    /// Fails if it has exited.
    pub(super) fn check(&mut self) -> Result<()> {
        self.daemon.iter_mut().try_for_each(Daemon::check)
    }
}
