//! The real Unbound, on loopback. Whatever it would ask the internet goes to a server that notes it.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::config::Config;
use super::dns::Upstream;
use super::network::{Network, real_port};
use super::{Service, soon, unbound_conf};
use crate::process::Daemon;

/// Keeps it under the same user, small, and away from this machine's own files. With a source address on loopback, no
/// packet can leave.
const ISOLATED: &str = r#"server:
  username: ""
  chroot: ""
  directory: ""
  pidfile: ""
  use-syslog: no
  do-ip6: no
  do-not-query-localhost: no
  outgoing-interface: 127.0.0.1
  outgoing-range: 64
  so-reuseport: no
  module-config: "iterator"
"#;

enum State {
    /// It counts as running, and starts when it is first asked. Most scenarios never do.
    Factory,
    Started(Daemon),
    Stopped,
}

pub struct Unbound {
    dir: PathBuf,
    /// Its configuration as of the last reconfigure.
    live: String,
    port: u16,
    state: State,
    upstream: Option<Upstream>,
}

impl Unbound {
    pub fn new(dir: &Path, config: &Config, network: &Network) -> Self {
        Self {
            dir: dir.to_owned(),
            live: unbound_conf::render(&config[Service::Unbound], &network.interfaces),
            port: 53,
            state: State::Factory,
            upstream: None,
        }
    }

    pub fn live(&self) -> String {
        self.live.clone()
    }

    pub fn running(&mut self) -> bool {
        match &mut self.state {
            State::Factory => true,
            State::Started(daemon) => daemon.check().is_ok(),
            State::Stopped => false,
        }
    }

    pub fn stop(&mut self) {
        self.state = State::Stopped;
    }

    pub fn leaked_queries(&self) -> Vec<String> {
        self.upstream
            .as_ref()
            .map(Upstream::names)
            .unwrap_or_default()
    }

    /// Starts the process if that was put off.
    pub fn wake(&mut self, network: &Network) -> Result<()> {
        match self.state {
            State::Factory => self.start(network),
            _ => Ok(()),
        }
    }

    pub fn socket(&mut self, network: &Network) -> Result<SocketAddr> {
        self.wake(network)?;
        ensure!(self.running(), "Unbound is not running");
        Ok((network.address(1), real_port(self.port)).into())
    }

    /// There is no configuration test: what Unbound refuses leaves it stopped.
    pub fn reconfigure(
        &mut self,
        config: &Config,
        network: &Network,
        stays_down: bool,
    ) -> Result<()> {
        let model = &config[Service::Unbound];
        self.stop();
        self.live = unbound_conf::render(model, &network.interfaces);
        self.port = model.settings.get("general.port").parse()?;
        let fatal = model
            .items("host")
            .iter()
            .any(|host| unbound_conf::full_name(host, host).contains("fatal"));
        if !model.enabled() || (stays_down && fatal) {
            return Ok(());
        }
        self.start(network)
    }

    fn start(&mut self, network: &Network) -> Result<()> {
        let upstream = match &self.upstream {
            Some(upstream) => upstream.address,
            None => {
                self.upstream
                    .insert(Upstream::start(network.address(254))?)
                    .address
            }
        };
        let mut text = format!(
            "{ISOLATED}  interface: {}@{}\n",
            network.address(1),
            real_port(self.port)
        );
        for line in self.live.lines() {
            match line.trim_start().split_once(": ") {
                Some(("forward-addr", server)) => {
                    text += &forward_to(confine(server, network).unwrap_or(upstream))
                }
                Some(("tls-cert-bundle", _)) => {}
                _ => text.extend([line, "\n"]),
            }
        }
        if !self.live.contains("  name: \".\"") {
            text += &format!("forward-zone:\n  name: \".\"\n{}", forward_to(upstream));
        }
        fs::write(self.dir.join("unbound.conf"), text)?;
        let log = self.dir.join("unbound.log");
        fs::write(&log, "")?;
        self.state = State::Started(Daemon::start(
            "unbound",
            &self.dir,
            &["-dd", "-c", "unbound.conf"],
        )?);
        soon("Unbound", || {
            Ok(
                (!self.running() || fs::read_to_string(&log)?.contains("start of service"))
                    .then_some(()),
            )
        })
    }
}

fn forward_to(server: SocketAddr) -> String {
    format!("  forward-addr: {}@{}\n", server.ip(), server.port())
}

/// Where `address@port` really is, if it is the firewall itself or on its own part of loopback.
fn confine(server: &str, network: &Network) -> Option<SocketAddr> {
    let (address, port) = server.split_once('@').unwrap_or((server, "53"));
    let address = match address.parse().ok()? {
        IpAddr::V4(address) if network.contains(address) => address,
        IpAddr::V4(Ipv4Addr::LOCALHOST) => network.address(1),
        address if address.is_ipv6() && address.is_loopback() => network.address(1),
        address if network.interfaces.addresses().any(|own| own == address) => network.address(1),
        _ => return None,
    };
    Some((address, real_port(port.parse().ok()?)).into())
}
