//! A firewall's own part of the loopback network.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, TcpListener};

use anyhow::{Result, bail};

use super::interfaces::Interfaces;
use crate::random_hex;

pub struct Network {
    prefix: [u8; 2],
    /// The only host names that resolve.
    pub names: HashMap<String, Ipv4Addr>,
    pub interfaces: Interfaces,
    /// The prefix of the firewall that this one is the backup of.
    primary: Option<[u8; 2]>,
    /// While it is bound, no other firewall on this machine takes the same network.
    _claim: TcpListener,
}

impl Network {
    pub fn claim() -> Result<Self> {
        for _ in 0..100 {
            let [x, y] = u16::from_str_radix(&random_hex(2)?, 16)?.to_be_bytes();
            let prefix = [16 + x % 224, y];
            if let Ok(claim) = TcpListener::bind((Ipv4Addr::new(127, prefix[0], y, 254), 19999)) {
                let names = HashMap::from([("localhost".to_owned(), Ipv4Addr::LOCALHOST)]);
                return Ok(Self {
                    prefix,
                    names,
                    interfaces: Interfaces::new(),
                    primary: None,
                    _claim: claim,
                });
            }
        }
        bail!(
            "cannot bind any address in 127.0.0.0/8 but the first, which the firewall stand-in needs"
        )
    }

    pub fn address(&self, host: u8) -> Ipv4Addr {
        Ipv4Addr::new(127, self.prefix[0], self.prefix[1], host)
    }

    pub fn contains(&self, address: Ipv4Addr) -> bool {
        address == self.address(address.octets()[3])
    }

    /// Makes this the backup of the firewall that has `primary`.
    pub fn back_up(&mut self, primary: Ipv4Addr) {
        let [_, x, y, _] = primary.octets();
        (self.primary, self.interfaces.backup) = (Some([x, y]), true);
    }

    /// Where a bind really listens. Two real firewalls can bind one address, but here the backup would take the
    /// primary's connections.
    pub fn own(&self, address: IpAddr) -> IpAddr {
        match address {
            IpAddr::V4(address) => match address.octets() {
                [127, x, y, host] if self.primary == Some([x, y]) => self.address(host).into(),
                _ => address.into(),
            },
            IpAddr::V6(_) => address,
        }
    }

    pub fn resolve(&self, host: &str) -> Option<IpAddr> {
        host.trim_matches(['[', ']'])
            .parse()
            .ok()
            .or_else(|| self.names.get(host).copied().map(IpAddr::V4))
    }
}

/// The port that stands for `port`, which may be one that only root can bind.
pub fn real_port(port: u16) -> u16 {
    if (1..1024).contains(&port) {
        port + 20000
    } else {
        port
    }
}
