//! The arguments and their checks.

use crate::name::Name;
use harmony_engine::types::Ip;
use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;
use tfplugin::{Diagnostic, Model, Parsed};

type File = Option<Parsed<BootFile>>;

/// Network boot from an OPNsense firewall's dnsmasq, for BIOS, UEFI and iPXE clients.
///
/// It tells each machine which file to load and from where. The files are served by something else.
#[derive(Model)]
#[tf(rule = boots_something(bios_file, uefi_file, uefi_arm64_file, ipxe_file), rule = is_identifier(interface))]
pub struct Pxe {
    /// Any text. It marks the entries as this resource's.
    #[tf(replace)]
    pub name: Name,
    /// The IPv4 address of the TFTP server. Default: the firewall, which needs the plugin os-tftp for that.
    pub server: Option<Ip<Ipv4Addr>>,
    /// The file for BIOS machines, such as `undionly.kpxe`.
    pub bios_file: File,
    /// The file for x86-64 UEFI machines, such as iPXE's `snponly.efi`.
    pub uefi_file: File,
    /// The file for ARM64 UEFI machines.
    pub uefi_arm64_file: File,
    /// The script's URL or file for a machine that already runs iPXE. Without it, a machine that boots into iPXE is
    /// given iPXE again.
    pub ipxe_file: File,
    /// The one interface to answer on, by its identifier: `lan` or `opt1`, not `igb0` or its description. Default: all.
    pub interface: Option<Name>,
}

/// OPNsense writes it into `dnsmasq.conf` unquoted, and a DHCP answer has room for 127 bytes.
pub struct BootFile(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not valid: give a file name or URL of up to 127 ASCII characters, with no space, comma, quote or '#'."
)]
pub struct BadFile(String);

impl FromStr for BootFile {
    type Err = BadFile;
    fn from_str(text: &str) -> Result<Self, BadFile> {
        let is_plain = text
            .chars()
            .all(|c| c.is_ascii_graphic() && !",\"#".contains(c));
        let is_tag = text.starts_with("tag:") || text.starts_with("net:");
        if is_plain && !is_tag && (1..=127).contains(&text.len()) {
            Ok(Self(text.to_owned()))
        } else {
            Err(BadFile(text.to_owned()))
        }
    }
}

impl fmt::Display for BootFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn boots_something(bios: &File, uefi: &File, arm64: &File, ipxe: &File) -> Result<(), Diagnostic> {
    if [bios, uefi, arm64, ipxe].iter().all(|file| file.is_none()) {
        return Err(Diagnostic::error(
            "Missing boot file",
            "Set at least one of `bios_file`, `uefi_file`, `uefi_arm64_file` and `ipxe_file`.",
        ));
    }
    Ok(())
}

fn is_identifier(interface: &Option<Name>) -> Result<(), Diagnostic> {
    match interface {
        Some(name)
            if !name
                .chars()
                .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_') =>
        {
            Diagnostic::invalid(
                "interface",
                "Give one identifier from Interfaces > Assignments, such as \"lan\" or \"opt1\".",
            )
        }
        _ => Ok(()),
    }
}
