//! The real etcd, API server, controller manager and scheduler of one cluster.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use anyhow::Result;
use rcgen::KeyPair;

use super::Access;
use crate::https::Certificates;
use crate::process::{Daemon, Scratch};
use crate::{eventually, random_hex};

/// Unix sockets in the private folder, which etcd wants named like addresses: no port to clash on, and no way in for
/// the machine's other users.
const ETCD_CLIENTS: &str = "unix://localhost:2379";
const ETCD_PEERS: &str = "unix://localhost:2380";

const API_SERVER: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    "--tls-cert-file=tls.crt",
    "--tls-private-key-file=tls.key",
    "--token-auth-file=tokens.csv",
    "--authorization-mode=RBAC",
    "--allow-privileged",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-account-key-file=accounts.pub",
    "--service-account-signing-key-file=accounts.key",
    "--service-cluster-ip-range=10.96.0.0/16",
    "--kubelet-preferred-address-types=InternalIP",
    // With no node lifecycle controller, nothing would lift the taint of a new node.
    "--disable-admission-plugins=TaintNodesByCondition",
];

const CONTROLLER: [&str; 5] = [
    "--kubeconfig=kubeconfig",
    "--leader-elect=false",
    "--secure-port=0",
    "--kube-api-qps=200",
    "--kube-api-burst=400",
];

const CONTROLLER_MANAGER: [&str; 4] = [
    // The stand-ins send no heartbeats and attach no volumes.
    "--controllers=*,-node-lifecycle-controller,-persistentvolume-attach-detach-controller",
    "--root-ca-file=ca.crt",
    "--service-account-private-key-file=accounts.key",
    "--flex-volume-plugin-dir=flex",
];

pub(super) struct ControlPlane {
    pub(super) admin: Access,
    port: u16,
    api_server: Option<Daemon>,
    others: Vec<Daemon>,
    scratch: Scratch,
}

impl ControlPlane {
    /// Starts etcd and the API server.
    pub(super) fn start(name: &str) -> Result<Self> {
        let scratch = Scratch::new()?;
        let dir = scratch.path().to_owned();
        let (certificates, accounts, token) = (Certificates::new()?, KeyPair::generate()?, random_hex(16)?);
        for (file, content) in [
            ("ca.crt", &certificates.authority),
            ("tls.crt", &certificates.certificate),
            ("tls.key", &certificates.key),
            ("accounts.key", &accounts.serialize_pem()),
            ("accounts.pub", &accounts.public_key_pem()),
            ("tokens.csv", &format!("{token},admin,admin,system:masters\n")),
        ] {
            fs::write(dir.join(file), content)?;
        }
        let etcd = [
            "--data-dir=etcd".to_owned(),
            format!("--listen-client-urls={ETCD_CLIENTS}"),
            format!("--advertise-client-urls={ETCD_CLIENTS}"),
            format!("--listen-peer-urls={ETCD_PEERS}"),
            format!("--initial-advertise-peer-urls={ETCD_PEERS}"),
            format!("--initial-cluster=default={ETCD_PEERS}"),
        ];
        let others = vec![Daemon::start("etcd", &dir, &etcd)?];
        let admin =
            Access { name: name.into(), server: String::new(), authority: certificates.authority, token: Some(token) };
        let mut this = Self { admin, port: 0, api_server: None, others, scratch };

        // Another process can take the port between our look and the server's bind.
        for attempts_left in (0..3).rev() {
            this.port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
            this.admin.server = format!("https://127.0.0.1:{}", this.port);
            match this.restart_api_server() {
                Ok(()) => break,
                Err(error) if attempts_left > 0 && error.to_string().contains("address already in use") => {}
                Err(error) => return Err(error),
            }
        }
        Ok(this)
    }

    pub(super) fn start_controllers(&mut self) -> Result<()> {
        let dir = self.scratch.path();
        fs::write(dir.join("kubeconfig"), Access::kubeconfig(&[&self.admin])?)?;
        self.others.push(Daemon::start(
            "kube-controller-manager",
            dir,
            &[&CONTROLLER[..], &CONTROLLER_MANAGER].concat(),
        )?);
        self.others.push(Daemon::start("kube-scheduler", dir, &CONTROLLER)?);
        Ok(())
    }

    pub(super) fn restart_api_server(&mut self) -> Result<()> {
        self.api_server = None;
        let addresses = [format!("--secure-port={}", self.port), format!("--etcd-servers={ETCD_CLIENTS}")];
        let args: Vec<&str> = API_SERVER.iter().copied().chain(addresses.iter().map(String::as_str)).collect();
        self.api_server = Some(Daemon::start("kube-apiserver", self.dir(), &args)?);
        let kubectl = self.admin.kubectl()?;
        eventually("the API server", || {
            self.check()?;
            Ok(kubectl.raw("/readyz").ok().map(drop))
        })
    }

    /// Fails if any part has exited.
    pub(super) fn check(&mut self) -> Result<()> {
        self.others.iter_mut().chain(&mut self.api_server).try_for_each(Daemon::check)
    }

    pub(super) fn dir(&self) -> &Path {
        self.scratch.path()
    }
}
