//! Asking a firewall what a client at its edge would see, and pairing it with another.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::dns::{self, DnsAnswer, RecordType};
use super::packet_filter::Connection;
use super::{Firewall, Service};
use crate::random_hex;

const DNS_TIMEOUT: Duration = Duration::from_secs(2);

/// DNS.
impl Firewall {
    /// Asks the real Unbound once, and fails after 2 s without an answer. For `Ptr`, `name` is an IP address.
    pub fn resolve_dns(&self, name: &str, record_type: RecordType) -> Result<DnsAnswer> {
        let server = {
            let machine = &mut *self.machine();
            machine.unbound.socket(&machine.network)?
        };
        dns::ask(server, name, record_type, DNS_TIMEOUT)
    }

    /// The same for the real dnsmasq, which asks Unbound what it does not know.
    pub fn ask_dnsmasq(&self, name: &str, record_type: RecordType) -> Result<DnsAnswer> {
        dns::ask(self.dnsmasq_socket()?, name, record_type, DNS_TIMEOUT)
    }

    /// The A records that the real dnsmasq has for a name.
    pub fn lookup(&self, name: &str) -> Result<Vec<Ipv4Addr>> {
        let answer = dns::ask(
            self.dnsmasq_socket()?,
            name,
            RecordType::A,
            Duration::from_secs(30),
        )?;
        answer
            .records
            .iter()
            .map(|record| Ok(record.parse()?))
            .collect()
    }

    fn dnsmasq_socket(&self) -> Result<SocketAddr> {
        let machine = &mut *self.machine();
        machine.unbound.wake(&machine.network)?;
        machine.dnsmasq.socket()
    }

    /// The names that Unbound has asked the internet about, in order.
    pub fn leaked_queries(&self) -> Vec<String> {
        self.machine().unbound.leaked_queries()
    }
}

/// The packet filter and the interfaces.
impl Firewall {
    /// Whether a new TCP connection that comes in on `interface` passes the rules of the last reload.
    pub fn passes(&self, interface: &str, source: IpAddr, destination: SocketAddr) -> bool {
        let machine = self.machine();
        let interfaces = &machine.network.interfaces;
        machine.packet_filter.passes(Connection {
            interfaces,
            interface,
            source,
            destination,
        })
    }

    /// Where a port forward sends such a connection, whether or not it then passes.
    pub fn forwards(
        &self,
        interface: &str,
        source: IpAddr,
        destination: SocketAddr,
    ) -> Option<SocketAddr> {
        let machine = self.machine();
        let interfaces = &machine.network.interfaces;
        let forward = machine.packet_filter.forward(Connection {
            interfaces,
            interface,
            source,
            destination,
        });
        forward.map(|(_, target)| target)
    }

    /// Gives `lan` or `wan` another `address/prefix`. They start with `127.0.0.1/8` and `198.51.100.1/24`.
    pub fn set_interface(&self, identifier: &str, address: &str) -> Result<()> {
        ensure!(
            ["lan", "wan"].contains(&identifier),
            "there is no interface {identifier}"
        );
        self.machine()
            .network
            .interfaces
            .set(identifier, address.parse()?);
        Ok(())
    }

    /// Keeps or drops the rules that hold the GUI open on the LAN. As in the GUI, this reloads the packet filter.
    pub fn set_anti_lockout(&self, on: bool) {
        let machine = &mut *self.machine();
        machine.packet_filter.gui.anti_lockout = on;
        machine.packet_filter.load_rules(&machine.config);
    }

    /// The interfaces' own addresses and the virtual IPs that are up.
    pub fn addresses_up(&self) -> Vec<IpAddr> {
        self.machine().network.interfaces.addresses().collect()
    }
}

/// High availability.
impl Firewall {
    /// Makes this the primary of a pair, which pushes the comma-separated `syncitems`.
    pub fn pair_with(&self, backup: &Firewall, syncitems: &str) -> Result<()> {
        let settings = json!({
            "pfsyncinterface": "lan", "synchronizetoip": backup.url(), "username": "root",
            "password": random_hex(12)?, "syncitems": syncitems,
        });
        self.configure(Service::HaSync, settings)?;
        backup.configure(Service::HaSync, json!({ "pfsyncinterface": "lan" }))?;
        self.machine().peer = Arc::downgrade(&backup.front);
        let primary = self.address(1);
        backup.machine().network.back_up(primary);
        Ok(())
    }

    /// The password for the peer, which `core/hasync/get` gives away.
    pub fn hasync_password(&self) -> String {
        self.setting(Service::HaSync, "password")
    }
}
