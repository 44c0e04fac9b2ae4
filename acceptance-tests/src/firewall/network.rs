//! A firewall's own part of the loopback network.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, TcpListener};

use anyhow::{Result, bail};

use crate::random_hex;

pub struct Network {
    prefix: [u8; 2],
    /// The only host names that resolve.
    pub names: HashMap<String, Ipv4Addr>,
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
