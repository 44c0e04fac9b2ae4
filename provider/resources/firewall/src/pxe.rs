//! `harmony_opnsense_pxe`: which file a machine boots from the network.

mod spec;

pub use spec::Pxe;

use harmony_engine::{
    Args, Definition, Identity, Import, Inputs, Rendered, Report, ResourceType, Run, imported,
};
use harmony_opnsense::backend::{self, Imported, Live, OnFirewall, Opnsense};
use harmony_opnsense::dnsmasq::{BOOT, DNSMASQ, OPTION, TAG};
use harmony_opnsense::{DesiredItem, DesiredState, KeyedItem, Scope, Snapshot, unkey};
use serde_json::json;
use tfplugin::{Diagnostic, Path, async_trait};

/// DHCP options that a client sends.
const ARCHITECTURE: u8 = 93;
const USER_CLASS: u8 = 77;

/// A kind of client.
struct Client {
    /// Its name in keys and tags.
    name: &'static str,
    /// The argument with its file.
    argument: &'static str,
    /// The DHCP option that identifies it.
    option: u8,
    /// The values that it sends in that option.
    values: &'static [&'static str],
}

/// iPXE sends its machine's architecture too. It must come last to win, or it would load itself for ever.
const CLIENTS: [Client; 4] = [
    Client {
        name: "bios",
        argument: "bios_file",
        option: ARCHITECTURE,
        values: &["0"],
    },
    // x86-64 firmware sends either value.
    Client {
        name: "uefi",
        argument: "uefi_file",
        option: ARCHITECTURE,
        values: &["7", "9"],
    },
    Client {
        name: "arm64",
        argument: "uefi_arm64_file",
        option: ARCHITECTURE,
        values: &["11"],
    },
    Client {
        name: "ipxe",
        argument: "ipxe_file",
        option: USER_CLASS,
        values: &["iPXE"],
    },
];

fn argument(key: &[String]) -> Option<&'static str> {
    CLIENTS
        .iter()
        .find(|client| key.get(1).is_some_and(|name| name == client.name))
        .map(|client| client.argument)
}

pub(crate) const SCOPE: Scope = Scope {
    mark_type: "pxe",
    services: &[DNSMASQ],
    optional_services: &[],
};

#[async_trait]
impl Definition for Pxe {
    const TYPE: ResourceType =
        backend::resource_type("harmony_opnsense_pxe", include_str!("pxe/manual.md"));
    type Placement = OnFirewall;
    type Facts = ();
    type Status = ();
    type Outputs = ();

    fn identity(&self, (): &()) -> Identity {
        backend::identity(&self.name)
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Opnsense> {
        Rendered::new(DesiredState::new(&SCOPE, &self.name, self.items()))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<()> {
        backend::report(run)
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        Some(Self::find(&self.name, &edited.snapshot).ok()??.arguments)
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        backend::import(import, &SCOPE, Self::find).await
    }
}

impl Pxe {
    fn items(&self) -> Vec<DesiredItem> {
        let files = [
            &self.bios_file,
            &self.uefi_file,
            &self.uefi_arm64_file,
            &self.ipxe_file,
        ];
        let mut items: Vec<DesiredItem> = Vec::new();
        for (
            Client {
                name,
                option,
                values,
                ..
            },
            file,
        ) in CLIENTS
            .iter()
            .zip(files)
            .filter_map(|(client, file)| Some((client, file.as_ref()?)))
        {
            let tag = DesiredItem::new(&TAG, &[name]);
            let matches = values.iter().map(|value| {
                DesiredItem::new(&OPTION, &[name, value])
                    .with("type", "match")
                    .with("option", option)
                    .with("value", value)
                    .linking("set_tag", [&tag])
            });
            items.extend(matches);
            // Without a server name, OPNsense writes the address in the name's place.
            let boot = DesiredItem::new(&BOOT, &[name])
                .with("filename", file)
                .with_some("servername", self.server.as_ref())
                .with_some("address", self.server.as_ref())
                .with_some("interface", self.interface.as_ref())
                .linking("tag", [&tag]);
            let boot = match *option {
                USER_CLASS => boot.after(items.iter().filter(|item| item.kind == &BOOT)),
                _ => boot,
            };
            items.extend([tag, boot]);
        }
        items
            .into_iter()
            .map(|item| item.with_arguments(argument_path))
            .collect()
    }

    /// The arguments that render what the firewall has under this name.
    fn find<'a>(
        name: &str,
        snapshot: &'a Snapshot,
    ) -> Result<Option<Imported<'a, Self>>, Diagnostic> {
        let found = snapshot.marked(SCOPE.mark_type, name);
        let boots = || found.iter().filter(|keyed| keyed.item.kind == &BOOT);
        let Some(KeyedItem { item: first, .. }) = boots().next() else {
            return Ok(None);
        };
        let mut arguments = json!({"name": name, "server": first.list("address").next(), "interface": first.list("interface").next()});
        for (argument, boot) in
            boots().filter_map(|boot| Some((argument(&unkey(&boot.key))?, boot.item)))
        {
            arguments[argument] = boot.get("filename").into();
        }
        Ok(Some(Imported {
            arguments: imported(&arguments)?,
            items: found,
        }))
    }
}

fn argument_path(key: &[String], field: &str) -> Path {
    match field {
        "interface" => "interface",
        "address" | "servername" => "server",
        _ => argument(key).unwrap_or("name"),
    }
    .into()
}
