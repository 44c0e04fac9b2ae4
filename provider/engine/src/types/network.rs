//! Ranges of addresses.

use ipnet::IpNet;
use std::fmt;
use std::str::FromStr;

/// An address or a range of them.
pub struct Network(String);

/// Text that is not a [`Network`].
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not an address or a range such as \"192.0.2.0/24\". OKD's router would ignore the whole list."
)]
pub struct BadNetwork(String);

impl FromStr for Network {
    type Err = BadNetwork;
    fn from_str(text: &str) -> Result<Self, BadNetwork> {
        let is_valid = text.parse::<IpNet>().is_ok() || text.parse::<std::net::IpAddr>().is_ok();
        if is_valid {
            Ok(Self(text.to_owned()))
        } else {
            Err(BadNetwork(text.to_owned()))
        }
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
