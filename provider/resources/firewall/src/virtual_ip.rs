//! `harmony_opnsense_virtual_ip`: one more address on an interface.

mod spec;

pub use spec::VirtualIp;

use crate::name::note_of;
use harmony_engine::{
    Args, Change, Definition, Identity, Import, Inputs, Rendered, Report, ResourceType, Run,
    imported,
};
use harmony_opnsense::backend::{self, Imported, Live, OnFirewall, Opnsense};
use harmony_opnsense::virtual_ip::{VIRTUAL_IP, VIRTUAL_IPS};
use harmony_opnsense::{DesiredItem, DesiredState, KeyedItem, Mark, Scope, Snapshot, key};
use serde_json::json;
use tfplugin::{Diagnostic, Model, Path, async_trait};

pub(crate) const SCOPE: Scope = Scope {
    mark_type: "vip",
    services: &[VIRTUAL_IPS],
    optional_services: &[],
};
/// The path in the key of its only item.
const PATH: &[&str] = &["address"];

#[derive(Model)]
pub struct Outputs {
    /// The address without its prefix length. Use it in a balancer's arguments, so that the address comes up before the
    /// balancer listens on it, and goes after.
    #[tf(follows(address))]
    ip: String,
}

#[async_trait]
impl Definition for VirtualIp {
    const TYPE: ResourceType = backend::resource_type(
        "harmony_opnsense_virtual_ip",
        include_str!("virtual_ip/manual.md"),
    );
    type Placement = OnFirewall;
    type Facts = ();
    type Status = ();
    type Outputs = Outputs;

    fn identity(&self, (): &()) -> Identity {
        backend::identity(&self.ip())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        change.derive(&["address"], "ip", &self.ip());
        let prior = change.update().map(|update| update.prior);
        if change.knows("address") && prior.is_some_and(|prior| prior.ip() == self.ip()) {
            change.keep_in_place("address");
        }
        let Some(carp) = &self.carp else {
            return Ok(());
        };
        let applied = prior.and_then(|prior| prior.carp.as_ref());
        if carp.password_wo.is_none()
            && applied.is_none_or(|it| it.password_wo_version != carp.password_wo_version)
        {
            let detail =
                "It is needed for a new CARP address, and when `password_wo_version` changes.";
            return Diagnostic::invalid(Path::from("carp").attribute("password_wo"), detail);
        }
        let group = |carp: &spec::Carp| (carp.vhid, carp.advbase, carp.advskew);
        if change.knows("carp")
            && applied.is_some_and(|it| {
                it.password_wo_version != carp.password_wo_version && group(it) == group(carp)
            })
        {
            let detail = "OPNsense would save the new password and keep using the old one, while a peer uses the new \
                one. Both nodes would then claim the address.\n\nRaise or lower `advskew` by 1 in the same change, which \
                makes OPNsense configure the address again.";
            return Diagnostic::invalid(
                Path::from("carp").attribute("password_wo_version"),
                detail,
            );
        }
        Ok(())
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Opnsense> {
        Rendered::new(DesiredState::new(&SCOPE, &self.ip(), vec![self.item()]))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        Report {
            warnings: backend::report(run).warnings,
            ..Outputs { ip: self.ip() }.into()
        }
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        let found = Self::find(&self.ip(), &edited.snapshot).ok()??.arguments;
        // A change of either would plan a replacement, which is never the answer to drift.
        (found.ip() == self.ip() && found.interface == self.interface).then_some(found)
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        backend::import(import, &SCOPE, Self::find).await
    }
}

impl VirtualIp {
    fn ip(&self) -> String {
        self.address.0.0.addr().to_string()
    }

    fn item(&self) -> DesiredItem {
        let item = DesiredItem::new(&VIRTUAL_IP, PATH)
            .with("interface", &self.interface)
            .with("subnet", self.ip())
            .with("subnet_bits", self.address.0.0.prefix_len())
            .with_note(self.description.as_ref());
        let item = match &self.carp {
            None => item.with("mode", "ipalias").with_some("vhid", self.vhid),
            Some(carp) => item
                .with("mode", "carp")
                .with("vhid", carp.vhid)
                .with("advbase", carp.advbase)
                .with("advskew", carp.advskew)
                .with_secret(
                    carp.password_wo.clone().map(|it| it.0),
                    Some(carp.password_wo_version),
                ),
        };
        item.with_arguments(|_, field| match field {
            "interface" => "interface".into(),
            "vhid" if self.carp.is_none() => "vhid".into(),
            "vhid" | "mode" => Path::from("carp").attribute("vhid"),
            _ => "address".into(),
        })
    }

    /// The arguments that render the virtual IP with this address, whether harmony or someone else has made it.
    fn find<'a>(
        name: &str,
        snapshot: &'a Snapshot,
    ) -> Result<Option<Imported<'a, Self>>, Diagnostic> {
        let marked = snapshot
            .marked(SCOPE.mark_type, name)
            .into_iter()
            .map(|it| it.item);
        let unmarked = snapshot.of(&VIRTUAL_IP).filter(|it| Mark::on(it).is_none());
        let mut candidates = marked.chain(unmarked.filter(|it| it.get("subnet") == name));
        let Some(item) =
            candidates.find(|it| it.kind == &VIRTUAL_IP && it.get("mode") != "proxyarp")
        else {
            return Ok(None);
        };
        let number = |field| item.get(field).parse::<u8>().ok();
        let mut arguments = json!({
            "interface": item.get("interface"),
            "address": format!("{}/{}", item.get("subnet"), item.get("subnet_bits")),
            "description": note_of(item),
        });
        match item.get("mode") {
            "carp" => {
                arguments["carp"] = json!({"vhid": number("vhid"), "advbase": number("advbase"), "advskew": number("advskew")})
            }
            _ => arguments["vhid"] = number("vhid").into(),
        }
        Ok(Some(Imported {
            arguments: imported(&arguments)?,
            items: vec![KeyedItem {
                key: key(&VIRTUAL_IP, PATH),
                item,
            }],
        }))
    }
}
