//! Asks a real dnsmasq for a lease. DHCP needs privileged ports and broadcasts, so each question gets a user and network
//! namespace of its own, whose only device plays the LAN.

use std::collections::HashMap;
use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::dnsmasq::ISOLATED;
use crate::Skip;
use crate::process::{Group, Scratch, built, tool};

const COOKIE: [u8; 4] = [99, 130, 83, 99];
const LAN: &str = r#""$0" link set lo name vtnet0 && "$0" address add 192.168.1.1/24 dev vtnet0 && "$0" link set vtnet0 up"#;

/// A machine that boots on the LAN.
#[derive(Clone, Debug, Default)]
pub struct DhcpClient {
    /// With colons.
    pub mac: String,
    /// Option 93: 0 is BIOS, 7 is UEFI on x86-64 and 11 on ARM64.
    pub architecture: Option<u16>,
    /// Option 77, such as `iPXE`.
    pub user_class: Option<String>,
}

/// What dnsmasq offers it.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    /// Its address.
    pub address: Ipv4Addr,
    /// Its name; empty if it has none.
    pub host_name: String,
    /// The TFTP server.
    pub next_server: Ipv4Addr,
    /// Empty if there is none.
    pub boot_file: String,
    /// Option 15; empty if there is none.
    pub domain: String,
    /// In seconds.
    pub lease_time: u32,
}

impl DhcpClient {
    fn discover(&self) -> Result<Vec<u8>> {
        let mac = hex::decode(self.mac.replace(':', ""))
            .ok()
            .filter(|mac| mac.len() == 6)
            .context("not a MAC")?;
        // A request over Ethernet, with a transaction id and the flag that asks for a broadcast.
        let mut packet = vec![1, 1, 6, 0, 1, 2, 3, 4, 0, 0, 0x80, 0];
        packet.resize(28, 0);
        packet.extend(mac);
        packet.resize(236, 0);
        packet.extend(COOKIE);
        packet.extend([53, 1, 1, 55, 2, 12, 15]);
        if let Some(architecture) = self.architecture {
            packet.extend([93, 2].into_iter().chain(architecture.to_be_bytes()));
        }
        if let Some(class) = &self.user_class {
            packet.extend(
                [77, class.len().try_into()?]
                    .into_iter()
                    .chain(class.bytes()),
            );
        }
        packet.push(255);
        Ok(packet)
    }
}

impl Offer {
    fn parse(packet: &[u8]) -> Option<Self> {
        let text = |bytes: &[u8]| {
            String::from_utf8_lossy(bytes)
                .trim_end_matches('\0')
                .to_owned()
        };
        let address = |at: usize| Some(Ipv4Addr::from(*packet.get(at..)?.first_chunk::<4>()?));
        let (mut options, mut values) = (packet.get(236..)?.strip_prefix(&COOKIE)?, HashMap::new());
        while let [code @ 1..=254, length, rest @ ..] = options {
            let (value, rest) = rest.split_at_checked((*length).into())?;
            values.insert(*code, value);
            options = rest;
        }
        Some(Self {
            address: address(16)?,
            host_name: values.get(&12).copied().map(text).unwrap_or_default(),
            domain: values.get(&15).copied().map(text).unwrap_or_default(),
            lease_time: u32::from_be_bytes(*values.get(&51)?.first_chunk()?),
            next_server: address(20)?,
            boot_file: text(&packet[108..236]),
        })
    }
}

pub fn ask(config: &str, client: &DhcpClient) -> Result<Option<Offer>> {
    let skip = |why: &str| {
        Skip(format!(
            "DHCP needs unshare, ip and user namespaces: {}",
            why.trim()
        ))
    };
    let ip = tool("ip").map_err(|_| skip("ip is missing"))?;
    let in_namespace = |script: &str| {
        let mut command = Command::new("unshare");
        command
            .args([
                "--user",
                "--map-root-user",
                "--net",
                "/bin/sh",
                "-c",
                script,
            ])
            .arg(&ip)
            .stdin(Stdio::null());
        command
    };
    let trial = in_namespace(LAN)
        .output()
        .map_err(|error| skip(&error.to_string()))?;
    ensure!(
        trial.status.success(),
        skip(&String::from_utf8_lossy(&trial.stderr))
    );

    let (scratch, group) = (Scratch::new()?, Group::new()?);
    // DHCPv6 needs a device with a hardware address.
    let for_ipv6 = |line: &str| {
        line.starts_with("dhcp-range=")
            && line.split(',').any(|part| part.parse::<Ipv6Addr>().is_ok())
    };
    let lines: Vec<_> = config.lines().filter(|line| !for_ipv6(line)).collect();
    fs::write(scratch.path().join("dhcp.conf"), lines.join("\n") + "\n")?;
    let mut command = in_namespace(&format!(r#"{LAN} && exec "$@""#));
    command
        .arg(built("dhcp-probe")?)
        .arg(hex::encode(client.discover()?))
        .arg(tool("dnsmasq")?)
        .args(ISOLATED);
    command
        .args([
            "--conf-file=dhcp.conf",
            "--port=0",
            "--no-ping",
            "--leasefile-ro",
        ])
        .current_dir(scratch.path());
    let output = group
        .spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?
        .wait_with_output()?;
    ensure!(
        output.status.success(),
        "the DHCP probe failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let reply = hex::decode(output.stdout.trim_ascii())?;
    (!reply.is_empty())
        .then(|| Offer::parse(&reply).context("a malformed DHCP offer"))
        .transpose()
}
