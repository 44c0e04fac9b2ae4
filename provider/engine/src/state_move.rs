//! A `moved` block whose source is a resource of another provider.
//!
//! The CLI has the state converted before the provider is configured, so the result is unbound: it
//! records no target and no object. The first read finds the object and binds the state to it as an
//! import does. Until then, every other operation is refused.

use crate::backend::Access;
use crate::operations::{Import, ImportSite, observe_imported};
use crate::private::Private;
use crate::resource::{BlockOf, Cx, noun};
use crate::{
    Args, Backend, BackendOf, ConnectionBlock, Definition, Outputs, Placement, Prior, Record,
    Tracking,
};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Draft, Model, SourceState, Value};

const IMPORT_INSTEAD: &str = "forget the old resource with a `removed` block in place of the `moved` one, and import the object";

/// Takes over the state of other providers' resources, for a resource with one target.
#[async_trait]
pub trait Mover<D: Definition>: Send + Sync {
    /// Arguments that stand in until the first read, and the object that the source managed.
    fn convert(&self, source: &SourceState) -> Result<(Args<D>, SourceObject), Diagnostic>;

    /// Looks for that object at one target. Another object with its name does not count.
    async fn find(
        &self,
        object: &SourceObject,
        site: &ImportSite<D>,
    ) -> Result<Option<Match<D>>, Diagnostic>;
}

/// The object that the source of a move managed.
#[derive(Clone, Serialize, Deserialize)]
pub struct SourceObject {
    /// Its name in messages.
    pub title: String,
    /// Whether the source's state has its UID, so that no two targets can match.
    pub has_uid: bool,
    /// For [`Mover::find`].
    pub details: serde_json::Value,
}

/// What [`Mover::find`] has found.
pub struct Match<D: Definition> {
    /// The object's UID.
    pub uid: String,
    /// The arguments that have what the user had set on it.
    pub args: Args<D>,
    /// The facts to start with.
    pub facts: BTreeMap<String, String>,
    /// An argument that has placeholders for secret values, and so must never be applied.
    pub masked_argument: Option<&'static str>,
}

/// How far a move has come. It ends with the first update.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Move {
    Unbound(SourceObject),
    Bound { masked_argument: Option<String> },
}

pub(crate) fn convert<D: Definition>(
    source: &SourceState,
    private: &mut Private,
) -> Result<(Args<D>, Outputs<D>), Diagnostic> {
    let mover = D::mover().ok_or_else(|| source.refusal(D::TYPE.name))?;
    let (args, object) = mover.convert(source)?;
    private.state_move = Some(Move::Unbound(object));
    let name = args.resource.identity(&D::Facts::default()).name;
    let tracking = Tracking {
        id: args.placement.id(&D::TYPE, &name),
        records: [(String::new(), Record::default())].into(),
        ..Tracking::default()
    };
    let outputs = Outputs {
        resource: Model::from_stored(&Value::Null)?,
        tracking: tracking.into(),
    };
    Ok((args, outputs))
}

/// Goes by the record, since the CLI gives no private state for deleting a tainted instance.
pub(crate) fn is_unbound<D: Definition>(prior: &Prior<'_, D>) -> bool {
    let record = prior.tracking.records.get("");
    record.is_some_and(|record| record.owner_id.is_empty() && record.target.server.is_empty())
}

pub(crate) fn refuse_unbound<D: Definition>(prior: &Prior<'_, D>) -> Result<(), Diagnostic> {
    if !is_unbound(prior) {
        return Ok(());
    }
    Err(Diagnostic::error(
        format!("{} has not been read since it was moved", prior.name()),
        format!(
            "The old state does not say which {} it is on. Run this once without `-refresh=false`.",
            noun::<D>()
        ),
    ))
}

/// The first read.
pub(crate) async fn bind<D: Definition>(
    cx: &Cx<D>,
    private: &mut Private,
) -> Result<(Args<D>, Outputs<D>), Diagnostic> {
    let (Some(mover), Some(Move::Unbound(object))) = (D::mover(), private.state_move.take()) else {
        return Err(Diagnostic::error(
            "The state does not say where this resource is",
            "Its `record` is empty. Remove it from the state, and import it.",
        ));
    };
    let (mut site, found) = locate(cx, mover, &object).await?;
    site.facts = found.facts;
    let import = Import {
        name: object.title,
        sites: vec![site],
        warnings: Vec::new(),
    };
    let run = observe_imported(cx, &found.args, &import).await?;
    let site = run.site();
    if site.ours.iter().any(|ours| ours.uid != found.uid) {
        return Err(crate::ownership::taken_meanwhile(&import.name));
    }
    if let Some(owned) = site.ours.iter().find(|ours| !ours.owner_id.is_empty()) {
        return Err(Diagnostic::error(
            format!("{owned} has another owner"),
            format!(
                "It belongs to {} already. To take it from there, {IMPORT_INSTEAD}.",
                owned.resource
            ),
        ));
    }
    if !object.has_uid {
        cx.warn(Diagnostic::warning(
            format!("{} was recognised without its UID", import.name),
            format!(
                "The old state has none. The object on {} {} has its name, field manager and \
                 values. Make sure that the old provider used this {0} before you apply.",
                noun::<D>(),
                site.record.target
            ),
        ));
    }
    let outputs = run.report(private).outputs;
    drop(run);
    private.state_move = Some(Move::Bound {
        masked_argument: found.masked_argument.map(Into::into),
    });
    Ok((found.args, outputs))
}

/// Finds the one target that has the object. Nothing tells a deleted object from one on a target
/// that the provider has no block for, so absence is an error.
async fn locate<D: Definition>(
    cx: &Cx<D>,
    mover: &dyn Mover<D>,
    object: &SourceObject,
) -> Result<(ImportSite<D>, Match<D>), Diagnostic> {
    let (entries, noun) = (cx.provider.entries()?, noun::<D>());
    let look = async |name: &str| {
        let handle = cx.provider.require(Some(name)).await?;
        let settings = cx
            .provider
            .block_of(&handle)
            .ok_or_else(|| cx.provider.not_known_yet())?;
        let site = ImportSite {
            block: (entries.len() > 1).then(|| name.to_owned()),
            backend: BackendOf::<D>::open(settings, handle, &cx.stop, Access::Read),
            imported: BTreeMap::new(),
            facts: BTreeMap::new(),
        };
        let found = mover.find(object, &site).await?;
        Ok::<_, Diagnostic>(found.map(|found| (site, found)))
    };
    let (mut matches, mut failure) = (Vec::<(ImportSite<D>, Match<D>)>::new(), None);
    for entry in entries {
        match look(&entry.name).await {
            Ok(Some(found)) if object.has_uid => return Ok(found),
            Ok(Some(found)) if matches.iter().all(|(_, other)| other.uid != found.1.uid) => {
                matches.push(found)
            }
            Ok(_) => {}
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    let title = &object.title;
    if let Some(error) = failure {
        return Err(error.note(format!(
            "{title} is being moved here, and may be on this {noun}."
        )));
    }
    if matches.len() > 1 {
        let names = matches.iter().filter_map(|(site, _)| site.block.as_ref());
        return Err(Diagnostic::error(
            format!("Cannot tell which {noun} {title} is on"),
            format!(
                "The old state has no UID, and each of {:?} has an object that fits it. To choose \
                 one, {IMPORT_INSTEAD}.",
                Vec::from_iter(names)
            ),
        ));
    }
    matches.pop().ok_or_else(|| {
        let evidence = if object.has_uid { "UID" } else { "field manager and values" };
        Diagnostic::error(
            format!("Cannot find the moved {title}"),
            format!(
                "No {noun} of {:?} has it with the {evidence} in the old state.\n\nIf it is on \
                 another {noun}, give the provider a `{}` block for that. If it was deleted, remove \
                 the old resource from the state (`state rm`). Otherwise, {IMPORT_INSTEAD}.",
                Vec::from_iter(entries.iter().map(|entry| &entry.name)),
                BlockOf::<D>::BLOCK
            ),
        )
    })
}

/// Plans the update that ends a move. It takes the fields from the old manager, so it is needed even
/// if no argument changes.
pub(crate) fn plan<D: Definition>(
    prior: &Prior<'_, D>,
    draft: &mut Draft<'_>,
) -> Result<(), Diagnostic> {
    let Some(Move::Bound { masked_argument }) = &prior.private.state_move else {
        return Ok(());
    };
    if draft.replacing().contains(&D::Placement::ARGUMENT.into()) {
        let targets = prior
            .tracking
            .records
            .values()
            .map(|record| record.target.to_string());
        return Diagnostic::invalid(
            D::Placement::ARGUMENT,
            format!(
                "The moved {} is on {} {}, and choosing another would delete it there. Choose that \
                 one, by a name that is known at plan, until the move has been applied.",
                prior.name(),
                noun::<D>(),
                String::from_iter(targets)
            ),
        );
    }
    if let Some(argument) = masked_argument.as_deref().filter(|it| !draft.changes(it)) {
        return Diagnostic::invalid(
            argument,
            "Since the move it has placeholders for secret values, which an apply would write. Take \
             it out of `ignore_changes` until the move has been applied.",
        );
    }
    draft.defer("record");
    Ok(())
}
