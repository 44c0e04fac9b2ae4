//! Importing a firewall resource.

use super::OnFirewall;
use crate::record::ItemRecord;
use crate::{KeyedItem, Scope, Snapshot};
use harmony_engine::{Args, Definition, Import, Inputs};
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

/// What an import has found.
pub struct Imported<'a, D> {
    /// The arguments that render the items.
    pub arguments: D,
    /// The items, with the keys that the arguments give them.
    pub items: Vec<KeyedItem<'a>>,
}

/// Imports what `find` makes of the import's name and a snapshot of the type's services. `find` gives `None`
/// if the firewall has nothing under that name.
pub async fn import<D: Definition<Placement = OnFirewall, Facts = ()>>(
    import: &mut Import<D>,
    scope: &Scope,
    find: impl for<'a> FnOnce(&str, &'a Snapshot) -> Result<Option<Imported<'a, D>>, Diagnostic>,
) -> Result<Args<D>, Diagnostic> {
    let (name, site) = (&import.name, &mut import.sites[0]);
    let snapshot = site.backend.read_scope(scope).await?;
    let Some(Imported { arguments, items }) = find(name, &snapshot)? else {
        let firewall = &site.backend.firewall;
        let detail = format!(
            "Firewall {:?} ({}) has no {} called {name:?}. The id is [firewall/]name.",
            firewall.name,
            firewall.url,
            D::TYPE.name
        );
        return Err(Diagnostic::error("Nothing to import", detail));
    };
    let placement = OnFirewall {
        firewall: site.block.clone(),
        ..OnFirewall::default()
    };
    let rendered = arguments.render(&Inputs {
        placement: &placement,
        site: "",
        facts: &(),
        all_facts: &BTreeMap::new(),
    });
    let record = ItemRecord::importing(&rendered.objects, &items);
    if !record.kept.is_empty() {
        let places = record.kept.keys().map(|place| place.replace('#', ": "));
        let detail = format!(
            "No argument expresses their values. Each is left alone until you change the argument \
             behind it:\n  {}",
            Vec::from_iter(places).join("\n  ")
        );
        let summary = format!("Some fields of {name} stay as they are");
        import.warnings.push(Diagnostic::warning(summary, detail));
    }
    site.imported = record.imported;
    site.facts = record.kept;
    Ok(Args {
        resource: arguments,
        placement,
    })
}
