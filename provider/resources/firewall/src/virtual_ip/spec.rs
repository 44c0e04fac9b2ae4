//! The arguments and their checks.

use crate::name::{Interface, Note};
use harmony_engine::types::Token;
use ipnet::IpNet;
use std::fmt;
use std::str::FromStr;
use tfplugin::{Diagnostic, Model, Parsed};

/// One more address on an interface of an OPNsense firewall: an IP alias, or a CARP address that a pair shares.
///
/// It refuses the interface's own address, and is not removed while HAProxy listens on it.
#[derive(Model)]
#[tf(rule = one_vhid(vhid, carp))]
pub struct VirtualIp {
    /// The interface's identifier, such as `lan` or `opt1`.
    #[tf(replace)]
    pub interface: Interface,
    /// The address with its prefix length, such as `192.0.2.10/24`. A new prefix length is set in place, unlike the address itself.
    #[tf(replace)]
    pub(crate) address: Parsed<InterfaceAddress>,
    /// For an IP alias: the VHID of a CARP address on the same interface, with which it then moves between the nodes of
    /// a pair.
    #[tf(range = 1..=255)]
    pub vhid: Option<u16>,
    /// A note, shown after the mark in its description.
    pub description: Option<Note>,
    #[tf(block)]
    pub(crate) carp: Option<Carp>,
}

/// Makes it a CARP address, which the peer takes over when this node fails.
#[derive(Model)]
pub struct Carp {
    /// The number of its group. No other CARP or VRRP group on the network may have it.
    #[tf(range = 1..=255)]
    pub vhid: u16,
    /// The password that the nodes share. It is needed on create and when its version changes.
    #[tf(write_only)]
    pub password_wo: Option<Token>,
    /// Goes with `password_wo`. Raise it with each new password, and change `advskew` by 1 at the same time.
    #[tf(default = 1)]
    pub password_wo_version: u32,
    /// The seconds between advertisements.
    #[tf(default = 1, range = 1..=254)]
    pub advbase: u16,
    /// The node with the lower skew holds the address. A sync adds 100 on the peer.
    #[tf(default = 0, range = 0..=254)]
    pub advskew: u16,
}

/// One machine's address, with the length of its network's prefix.
pub struct InterfaceAddress(pub IpNet);

#[derive(Debug, thiserror::Error)]
pub enum BadAddress {
    #[error("{0:?} is not an address with its prefix length, such as \"192.0.2.10/24\".")]
    Form(String),
    #[error("{0} is not the address of one machine.")]
    NotAHost(IpNet),
}

impl FromStr for InterfaceAddress {
    type Err = BadAddress;
    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let network: IpNet = text
            .parse()
            .map_err(|_| BadAddress::Form(text.to_owned()))?;
        let address = network.addr();
        let has_ends = address.is_ipv4() && network.prefix_len() <= 30;
        let is_end = has_ends && [network.network(), network.broadcast()].contains(&address);
        match is_end || address.is_unspecified() || address.is_multicast() {
            true => Err(BadAddress::NotAHost(network)),
            false => Ok(Self(network)),
        }
    }
}

impl fmt::Display for InterfaceAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn one_vhid(vhid: &Option<u16>, carp: &Option<Carp>) -> Result<(), Diagnostic> {
    if vhid.is_some() && carp.is_some() {
        return Diagnostic::invalid(
            "vhid",
            "It is for an IP alias. A CARP address has its VHID in the `carp` block.",
        );
    }
    Ok(())
}
