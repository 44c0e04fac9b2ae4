//! `harmony_opnsense_certificate`: a certificate with its key in the firewall's trust store.

mod spec;

pub use spec::OpnsenseCertificate;

use harmony_engine::{
    Args, Change, Definition, Identity, Import, Inputs, Rendered, Report, ResourceType, Run,
    imported,
};
use harmony_opnsense::backend::{self, Imported, Live, OnFirewall, Opnsense};
use harmony_opnsense::certificate::{CERTIFICATE, CERTIFICATES, CHAIN, refid};
use harmony_opnsense::{DesiredItem, DesiredState, KeyedItem, Mark, Scope, Snapshot, key};
use serde_json::json;
use tfplugin::{Diagnostic, Model, async_trait};

pub(crate) const SCOPE: Scope = Scope {
    mark_type: "certificate",
    services: &[CERTIFICATES],
    optional_services: &[],
};
/// The path in the key of its only item.
const PATH: &[&str] = &["pair"];

#[derive(Model)]
pub struct Outputs {
    /// The id by which the firewall's settings refer to it. A renewal keeps it.
    #[tf(follows())]
    refid: String,
    /// When the first certificate of the chain expires, in RFC 3339.
    #[tf(follows(certificate))]
    not_after: String,
    /// The names that it is for.
    #[tf(follows(certificate))]
    dns_names: Vec<String>,
}

#[async_trait]
impl Definition for OpnsenseCertificate {
    const TYPE: ResourceType = backend::resource_type(
        "harmony_opnsense_certificate",
        include_str!("certificate/manual.md"),
    );
    type Placement = OnFirewall;
    type Facts = ();
    type Status = ();
    type Outputs = Outputs;

    fn identity(&self, (): &()) -> Identity {
        backend::identity(&self.name)
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        change.derive(
            &["certificate"],
            "not_after",
            &self.certificate.not_after().to_string(),
        );
        change.derive(&["certificate"], "dns_names", &self.certificate.first.names);
        let applied = change.update().map(|update| &update.prior.certificate);
        if applied.is_none() {
            change.derive(&["name"], "refid", &refid(&self.name));
        }
        let has_new_key =
            applied.is_none_or(|it| it.first.public_key != self.certificate.first.public_key);
        if has_new_key && self.private_key_wo.is_none() {
            return Diagnostic::invalid(
                "private_key_wo",
                "It is needed on create, and for a certificate with another key.",
            );
        }
        match self.certificate.check_dates() {
            Err(why) if applied.is_none_or(|it| it.pem() != self.certificate.pem()) => {
                Diagnostic::invalid("certificate", why.to_string())
            }
            _ => Ok(()),
        }
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Opnsense> {
        let item = DesiredItem::new(&CERTIFICATE, PATH)
            .with(CHAIN, self.certificate.pem())
            .with_secret(self.fitting_key(), None)
            .from_argument("certificate");
        Rendered::new(DesiredState::new(&SCOPE, &self.name, vec![item]))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let (item, not_after) = (
            backend::item(run, &key(&CERTIFICATE, PATH)),
            self.certificate.not_after(),
        );
        let outputs = Outputs {
            refid: item.map_or_else(|| refid(&self.name), |item| item.get("refid").to_owned()),
            not_after: not_after.to_string(),
            dns_names: self.certificate.first.names.clone(),
        };
        let mut warnings = backend::report(run).warnings;
        if self.certificate.expires_soon() {
            let summary = format!(
                "The certificate {} is valid only until {not_after}",
                self.name
            );
            warnings.push(Diagnostic::warning(
                summary,
                "Clients refuse it after that. Renew `certificate`.",
            ));
        }
        Report {
            warnings,
            ..outputs.into()
        }
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        Some(Self::find(&self.name, &edited.snapshot).ok()??.arguments)
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        backend::import(import, &SCOPE, Self::find).await
    }
}

impl OpnsenseCertificate {
    /// The arguments of the certificate that harmony has made under this name, or else of the hand-made one with this
    /// description or refid.
    fn find<'a>(
        name: &str,
        snapshot: &'a Snapshot,
    ) -> Result<Option<Imported<'a, Self>>, Diagnostic> {
        let mut marked = snapshot
            .marked(SCOPE.mark_type, name)
            .into_iter()
            .map(|it| it.item);
        let unmarked = snapshot
            .of(&CERTIFICATE)
            .filter(|it| Mark::on(it).is_none());
        let hand_made: Vec<_> = unmarked
            .filter(|it| [it.get("descr"), it.get("refid")].contains(&name))
            .collect();
        let item = match (marked.find(|it| it.kind == &CERTIFICATE), &hand_made[..]) {
            (Some(item), _) | (None, &[item]) => item,
            (None, []) => return Ok(None),
            (None, several) => {
                let refids: Vec<_> = several.iter().map(|it| it.get("refid")).collect();
                let detail = format!("Import one of them by its refid: {}.", refids.join(", "));
                return Err(Diagnostic::error(
                    format!("Several certificates are called {name:?}"),
                    detail,
                ));
            }
        };
        Ok(Some(Imported {
            arguments: imported(&json!({"name": name, "certificate": item.get(CHAIN)}))?,
            items: vec![KeyedItem {
                key: key(&CERTIFICATE, PATH),
                item,
            }],
        }))
    }
}
