//! The real dnsmasq that answers DNS on loopback. Its upstream server is Unbound, and DHCP is left to `dhcp`.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::config::Config;
use super::dnsmasq_conf::{self, HOSTS_FILE};
use super::network::{Network, real_port};
use super::{Service, soon};
use crate::process::{Daemon, tool};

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
        config: &Config,
        network: &Network,
        stays_down: bool,
    ) -> Result<()> {
        let model = &config[Service::Dnsmasq];
        let resolver = real_port(
            config[Service::Unbound]
                .settings
                .get("general.port")
                .parse()?,
        );
        self.stop();
        self.live = dnsmasq_conf::render(model);
        if !model.enabled() || stays_down || !self.accepts_ranges(config)? {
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
            format!(
                "{config}port={port}\nlisten-address={address}\nbind-interfaces\nserver={address}#{resolver}\n"
            ),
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

    /// The process that answers DNS does not read the ranges. Only one with a mask can be refused.
    fn accepts_ranges(&self, config: &Config) -> Result<bool> {
        let ranges = config[Service::Dnsmasq].items("range");
        if ranges
            .iter()
            .all(|range| range.get("subnet_mask").is_empty())
        {
            return Ok(true);
        }
        fs::write(self.dir.join("ranges.conf"), &self.live)?;
        let mut test = Command::new(tool("dnsmasq")?);
        test.args(["--test", "--conf-file=ranges.conf"])
            .current_dir(&self.dir);
        Ok(test.output()?.status.success())
    }

    pub fn socket(&mut self) -> Result<SocketAddr> {
        ensure!(self.running(), "dnsmasq is not running");
        self.dns
            .context("dnsmasq's port is 0, as in the factory configuration of 25.7, so DNS is off")
    }
}
