//! The real etcd, API server, controller manager and scheduler of one cluster.

use std::fs;
use std::path::Path;

use anyhow::Result;
use rcgen::KeyPair;

use super::{Access, ApiServer};
use crate::https::Certificates;
use crate::process::{Daemon, Scratch};
use crate::random_hex;

/// Unix sockets in the private folder, which etcd wants named like addresses: no port to clash on, and no way in for
/// the machine's other users.
pub(super) const ETCD_CLIENTS: &str = "unix://localhost:2379";
const ETCD_PEERS: &str = "unix://localhost:2380";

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
    pub(super) api_server: ApiServer,
    others: Vec<Daemon>,
    scratch: Scratch,
}

impl ControlPlane {
    /// Starts etcd and the API server.
    pub(super) fn start(name: &str) -> Result<Self> {
        let scratch = Scratch::new()?;
        let dir = scratch.path().to_owned();
        let (certificates, accounts, token) =
            (Certificates::new()?, KeyPair::generate()?, random_hex(16)?);
        for (file, content) in [
            ("ca.crt", &certificates.authority),
            ("tls.crt", &certificates.certificate),
            ("tls.key", &certificates.key),
            ("accounts.key", &accounts.serialize_pem()),
            ("accounts.pub", &accounts.public_key_pem()),
            (
                "tokens.csv",
                &format!("{token},admin,admin,system:masters\n"),
            ),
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
        let admin = Access::new(name, "", &certificates.authority, &token);
        Ok(Self {
            api_server: ApiServer::start(&dir, &admin)?,
            others,
            scratch,
        })
    }

    pub(super) fn start_controllers(&mut self) -> Result<()> {
        let dir = self.scratch.path();
        fs::write(
            dir.join("kubeconfig"),
            Access::kubeconfig(&[&self.api_server.admin])?,
        )?;
        self.others.push(Daemon::start(
            "kube-controller-manager",
            dir,
            &[&CONTROLLER[..], &CONTROLLER_MANAGER].concat(),
        )?);
        self.others
            .push(Daemon::start("kube-scheduler", dir, &CONTROLLER)?);
        Ok(())
    }

    /// Fails if any part has exited.
    pub(super) fn check(&mut self) -> Result<()> {
        self.others
            .iter_mut()
            .try_for_each(Daemon::check)
            .and_then(|()| self.api_server.check())
    }

    pub(super) fn dir(&self) -> &Path {
        self.scratch.path()
    }
}
