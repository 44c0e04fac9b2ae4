//! Everything behind the API: what is saved, and what runs.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Weak;
use std::time::Instant;

use anyhow::Result;

use super::config::Config;
use super::dnsmasq::Dnsmasq;
use super::front::Front;
use super::haproxy::Haproxy;
use super::network::Network;
use super::packet_filter::PacketFilter;
use super::unbound::Unbound;
use super::{Privilege, Quirks, Release, Service, pf_conf, trust};
use crate::https::Certificates;

pub struct Machine {
    pub config: Config,
    /// What the latest save has replaced.
    pub earlier_config: Option<Config>,
    pub users: HashMap<String, Vec<Privilege>>,
    pub quirks: Quirks,
    pub network: Network,
    pub haproxy: Haproxy,
    pub dnsmasq: Dnsmasq,
    pub unbound: Unbound,
    pub packet_filter: PacketFilter,
    pub config_xml: Option<String>,
    pub reloaded: HashMap<Service, Instant>,
    /// The backup of an HA pair.
    pub peer: Weak<Front>,
}

impl Machine {
    pub fn new(release: Release, dir: &Path, gui: &Certificates) -> Result<Self> {
        let mut config = Config::factory(release)?;
        trust::install_gui_certificate(&mut config, gui)?;
        let network = Network::claim()?;
        Ok(Self {
            earlier_config: None,
            users: HashMap::new(),
            quirks: Quirks::default(),
            haproxy: Haproxy::new(dir, &gui.authority)?,
            dnsmasq: Dnsmasq::new(dir),
            unbound: Unbound::new(dir, &config, &network),
            packet_filter: PacketFilter::new(&config),
            config_xml: None,
            reloaded: HashMap::new(),
            peer: Weak::new(),
            config,
            network,
        })
    }

    /// Does what another writer does that read the configuration before the latest save, and saves its copy now.
    pub fn undo_latest_save(&mut self) {
        if let Some(earlier) = self.earlier_config.take() {
            self.config = earlier;
        }
    }

    /// What is no process always runs.
    pub fn running(&mut self, service: Service) -> bool {
        match service {
            Service::Haproxy => self.haproxy.running(),
            Service::Dnsmasq => self.dnsmasq.running(),
            Service::Unbound => self.unbound.running(),
            _ => true,
        }
    }

    pub fn stop(&mut self, service: Service) {
        match service {
            Service::Haproxy => self.haproxy.stop(),
            Service::Dnsmasq => self.dnsmasq.stop(),
            Service::Unbound => self.unbound.stop(),
            _ => {}
        }
    }

    pub fn reconfigure(&mut self, service: Service) -> Result<()> {
        let (config, quirks) = (&self.config, &self.quirks);
        match service {
            Service::Haproxy => self
                .haproxy
                .reconfigure(config, &self.network, quirks.web_gui)?,
            Service::Dnsmasq => {
                self.packet_filter.load_rules(config);
                self.dnsmasq
                    .reconfigure(config, &self.network, quirks.dnsmasq_stays_down)?;
            }
            Service::Unbound => {
                self.unbound
                    .reconfigure(config, &self.network, quirks.unbound_stays_down)?
            }
            Service::Filter | Service::PortForward | Service::Alias => {
                self.packet_filter.load_rules(config);
                if service == Service::Alias || !config.modern() {
                    self.packet_filter.load_tables(config);
                }
            }
            Service::VirtualIp => self.network.interfaces.reconfigure(&config[service]),
            Service::Certificate | Service::Authority | Service::HaSync => {}
        }
        Ok(())
    }

    pub fn live_config(&self, service: Service) -> String {
        match service {
            Service::Haproxy => self.haproxy.live(),
            Service::Dnsmasq => self.dnsmasq.live.clone(),
            Service::Unbound => self.unbound.live(),
            Service::Filter | Service::PortForward | Service::Alias => {
                pf_conf::render(&self.packet_filter)
            }
            Service::VirtualIp => self.network.interfaces.ifconfig(),
            Service::Certificate => self.haproxy.certificate_lists(),
            Service::Authority | Service::HaSync => String::new(),
        }
    }
}
