//! The real dnsmasq that answers DNS on loopback. It has no upstream server, and DHCP is left to `dhcp`.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::dnsmasq_conf::{self, HOSTS_FILE};
use super::model::Model;
use super::network::{Network, real_port};
use super::soon;
use crate::process::Daemon;

/// Keeps dnsmasq in the foreground under the same user, and away from this machine's own files and resolvers.
pub const ISOLATED: [&str; 4] = [
    "--no-daemon",
    "--no-resolv",
    "--no-hosts",
    "--log-facility=-",
];

pub struct Dnsmasq {
    dir: PathBuf,
    /// `dnsmasq.conf` as of the last reconfigure.
    pub live: String,
    daemon: Option<Daemon>,
    dns: Option<SocketAddr>,
}

impl Dnsmasq {
    pub fn new(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            live: String::new(),
            daemon: None,
            dns: None,
        }
    }

    pub fn running(&mut self) -> bool {
        self.daemon
            .as_mut()
            .is_some_and(|daemon| daemon.check().is_ok())
    }

    pub fn stop(&mut self) {
        self.daemon = None;
    }

    /// The live file without the lines that start with any of `prefixes`.
    pub fn live_without(&self, prefixes: &[&str]) -> String {
        let lines = self
            .live
            .lines()
            .filter(|line| !prefixes.iter().any(|prefix| line.starts_with(prefix)));
        lines.map(|line| format!("{line}\n")).collect()
    }

    /// There is no configuration test: what dnsmasq refuses leaves it stopped.
    pub fn reconfigure(
        &mut self,
        model: &Model,
        network: &Network,
        stays_down: bool,
    ) -> Result<()> {
        self.stop();
        self.live = dnsmasq_conf::render(model);
        if !model.enabled() || stays_down {
            return Ok(());
        }
        let (address, port) = (
            network.address(1),
            real_port(model.settings.get("dns_port").parse()?),
        );
        self.dns = (port != 0).then_some((address, port).into());
        let config = self.live_without(&["port=", "interface=", "dhcp-range="]);
        let config = config.replace(HOSTS_FILE, &self.dir.join("hosts").to_string_lossy());
        fs::write(
            self.dir.join("dns.conf"),
            format!("{config}port={port}\nlisten-address={address}\nbind-interfaces\n"),
        )?;
        fs::write(self.dir.join("hosts"), dnsmasq_conf::hosts(model))?;
        let log = self.dir.join("dnsmasq.log");
        fs::write(&log, "")?;
        self.daemon = Some(Daemon::start(
            "dnsmasq",
            &self.dir,
            &[&ISOLATED[..], &["--conf-file=dns.conf"]].concat(),
        )?);
        soon("dnsmasq", || {
            Ok(
                (!self.running() || fs::read_to_string(&log)?.contains("started, version"))
                    .then_some(()),
            )
        })
    }

    pub fn lookup(&mut self, name: &str) -> Result<Vec<Ipv4Addr>> {
        ensure!(self.running(), "dnsmasq is not running");
        let server = self.dns.context(
            "dnsmasq's port is 0, as in the factory configuration of 25.7, so DNS is off",
        )?;
        let mut query = vec![0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
        for label in name.trim_end_matches('.').split('.') {
            query.push(label.len().try_into()?);
            query.extend(label.as_bytes());
        }
        query.extend([0, 0, 1, 0, 1]);
        let (socket, mut reply) = (UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?, [0; 1500]);
        socket.set_read_timeout(Some(Duration::from_secs(30)))?;
        socket.send_to(&query, server)?;
        socket.recv(&mut reply).context("dnsmasq did not answer")?;
        addresses(&reply[query.len()..], reply[7]).context("a malformed DNS answer")
    }
}

/// The A records among the first `count` records.
fn addresses(mut records: &[u8], count: u8) -> Option<Vec<Ipv4Addr>> {
    let mut found = Vec::new();
    for _ in 0..count {
        while let length @ 1..64 = *records.first()? {
            records = records.get(usize::from(length) + 1..)?;
        }
        let (head, rest) = records
            .get(if records.first()? == &0 { 1 } else { 2 }..)?
            .split_at_checked(10)?;
        let (data, rest) = rest.split_at_checked(u16::from_be_bytes([head[8], head[9]]).into())?;
        if head[..2] == [0, 1] {
            found.push(<[u8; 4]>::try_from(data).ok()?.into());
        }
        records = rest;
    }
    Some(found)
}
