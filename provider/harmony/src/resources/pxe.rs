//! `harmony_opnsense_pxe`: which file a machine boots from the network.

mod spec;

pub use spec::Pxe;

use crate::firewall::{Found, Pattern};
use crate::lifecycle::imported;
use harmony_opnsense::dnsmasq::{BOOT, DNSMASQ, OPTION, TAG};
use harmony_opnsense::{Service, Snapshot, Wanted, unkey};
use serde_json::json;
use tfplugin::{Diagnostic, Path};

/// DHCP options that a client sends.
const ARCHITECTURE: u8 = 93;
const USER_CLASS: u8 = 77;

/// A kind of client: its name in keys and tags, the argument with its file, and the option values that identify it.
struct Client(&'static str, &'static str, u8, &'static [&'static str]);

/// iPXE sends its machine's architecture too. It must come last to win, or it would load itself for ever.
const CLIENTS: [Client; 4] = [
    Client("bios", "bios_file", ARCHITECTURE, &["0"]),
    // x86-64 firmware says either.
    Client("uefi", "uefi_file", ARCHITECTURE, &["7", "9"]),
    Client("arm64", "uefi_arm64_file", ARCHITECTURE, &["11"]),
    Client("ipxe", "ipxe_file", USER_CLASS, &["iPXE"]),
];

fn argument(key: &[String]) -> Option<&'static str> {
    CLIENTS
        .iter()
        .find(|client| key.get(1).is_some_and(|name| name == client.0))
        .map(|client| client.1)
}

impl Pattern for Pxe {
    const NAME: &'static str = "harmony_opnsense_pxe";
    const TYPE: &'static str = "pxe";
    const MANUAL: &'static str = include_str!("pxe/manual.md");
    const SERVICE: &'static Service = &DNSMASQ;

    fn name(&self) -> &str {
        &self.name
    }

    fn render(&self) -> Vec<Wanted> {
        let files = [
            &self.bios_file,
            &self.uefi_file,
            &self.uefi_arm64_file,
            &self.ipxe_file,
        ];
        let mut items = Vec::new();
        for (Client(name, _, option, values), file) in CLIENTS
            .iter()
            .zip(files)
            .filter_map(|(client, file)| Some((client, file.as_ref()?)))
        {
            let tag = Wanted::new(&TAG, &[name]);
            let matches = values.iter().map(|value| {
                Wanted::new(&OPTION, &[name, value])
                    .with("type", "match")
                    .with("option", option)
                    .with("value", value)
                    .linking("set_tag", [&tag])
            });
            items.extend(matches);
            // Without a server name, OPNsense writes the address in the name's place.
            let boot = Wanted::new(&BOOT, &[name])
                .with("filename", file)
                .with_some("servername", self.server.as_ref())
                .with_some("address", self.server.as_ref())
                .with_some("interface", self.interface.as_ref())
                .linking("tag", [&tag]);
            items.extend([
                tag,
                if *option == USER_CLASS {
                    boot.last()
                } else {
                    boot
                },
            ]);
        }
        items
    }

    fn import<'a>(
        name: &str,
        snapshot: &'a Snapshot,
    ) -> Result<Option<(Self, Found<'a>)>, Diagnostic> {
        let found = Self::marked(name, snapshot);
        let boots = || found.iter().filter(|(_, item)| item.kind == &BOOT);
        let Some((_, first)) = boots().next() else {
            return Ok(None);
        };
        let mut arguments = json!({"name": name, "server": first.list("address").next(), "interface": first.list("interface").next()});
        for (argument, boot) in
            boots().filter_map(|(key, boot)| Some((argument(&unkey(key))?, boot)))
        {
            arguments[argument] = boot.get("filename").into();
        }
        Ok(Some((imported(&arguments)?, found)))
    }

    fn blame(&self, key: &[String], field: &str) -> Path {
        match field {
            "interface" => "interface",
            "address" | "servername" => "server",
            _ => argument(key).unwrap_or("name"),
        }
        .into()
    }
}
