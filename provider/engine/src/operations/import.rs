//! Import. It writes nothing: the objects become the resource's through their UIDs, and get its
//! owner id at the first update.

use crate::backend::{Access, Backend};
use crate::private::Private;
use crate::resource::Cx;
use crate::{Args, BackendOf, Definition, Goal, Outputs, Placement, Run};
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

/// What an import id names.
pub struct Import<D: Definition> {
    /// The resource's name.
    pub name: String,
    /// Its sites, in the order of the id. Never empty.
    pub sites: Vec<ImportSite<D>>,
    /// Warnings to show.
    pub warnings: Vec<Diagnostic>,
}

/// One target of an import.
pub struct ImportSite<D: Definition> {
    /// The name of the provider's block, if the id has one.
    pub block: Option<String>,
    /// Its connection.
    pub backend: BackendOf<D>,
    /// For [`Record::imported`](crate::Record::imported): objects that a layout alone would not find.
    pub imported: BTreeMap<String, String>,
    /// For [`Record::facts`](crate::Record::facts): what the backend must remember of them.
    pub facts: BTreeMap<String, String>,
}

pub async fn import<D: Definition>(
    cx: &Cx<D>,
    blocks: Vec<Option<String>>,
    name: String,
    private: &mut Private,
) -> Result<(Args<D>, Outputs<D>), Diagnostic> {
    let mut import = Import {
        name,
        sites: Vec::new(),
        warnings: Vec::new(),
    };
    for block in blocks {
        let handle = cx.provider.require(block.as_deref()).await?;
        let settings = cx
            .provider
            .block_of(&handle)
            .ok_or_else(|| cx.provider.not_known_yet())?;
        let backend = Backend::open(settings, handle, &cx.stop, Access::Read);
        import.sites.push(ImportSite {
            block,
            backend,
            imported: BTreeMap::new(),
            facts: BTreeMap::new(),
        });
    }
    let mut args = D::import(&mut import).await?;
    import
        .warnings
        .drain(..)
        .for_each(|warning| cx.warn(warning));

    let first = observe_imported(cx, &args, &import)
        .await?
        .sites
        .swap_remove(0);
    args.placement.import(first.layout(), &first.live);
    let outputs = observe_imported(cx, &args, &import)
        .await?
        .report(private)
        .outputs;
    Ok((args, outputs))
}

/// Reads the objects that `args` name, and records them as imported.
pub async fn observe_imported<'a, D: Definition>(
    cx: &'a Cx<D>,
    args: &'a Args<D>,
    import: &Import<D>,
) -> Result<Run<'a, D>, Diagnostic> {
    let mut run = Run::start(cx, Goal::Import, args, None).await?;
    for (site, found) in run.sites.iter_mut().zip(&import.sites) {
        site.record.imported = found.imported.clone();
        site.record.facts.extend(found.facts.clone());
        site.facts = site.record.typed_facts()?;
    }
    run.render();
    for site in &mut run.sites {
        site.read(true).await?;
        site.record_target().await?;
        site.record.imported_data = site.has_protected_data().then_some(true);
        for object in &site.ours {
            site.record
                .imported
                .entry(object.key.clone())
                .or_insert_with(|| object.fingerprint());
        }
    }
    run.observe_status().await?;
    Ok(run)
}
