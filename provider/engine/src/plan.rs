//! Planning. It makes no request: all that it knows of a target is what the last refresh stored.

mod change;
mod loss;

pub use change::Change;

use crate::backend::{Layout, Review};
use crate::live_arguments::only_follows;
use crate::objects::{self, Texts};
use crate::resource::{BlockOf, Cx, noun};
use crate::site::Desired;
use crate::{Args, Definition, Placement, Prior, Record, SiteChoice, lost};

use loss::{StoredSite, note_names, stored_sites};
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Draft, Path};

/// The new arguments, as [`tfplugin::Plan`] has them.
pub(crate) struct Arguments<'a, D: Definition> {
    pub known: Option<&'a Args<D>>,
    pub assumed: Option<&'a Args<D>>,
    /// Whether they, or the other resources that they name, call for other facts than the stored ones.
    pub has_outdated_facts: bool,
}

pub(crate) async fn plan<D: Definition>(
    cx: &Cx<D>,
    prior: Option<&Prior<'_, D>>,
    arguments: Arguments<'_, D>,
    draft: &mut Draft<'_>,
) -> Result<(), Diagnostic> {
    let choices = match arguments.assumed {
        Some(args) if draft.knows(D::Placement::ARGUMENT) => Some(args.placement.sites()),
        _ => None,
    };
    check_targets(cx, prior, choices.as_deref(), draft).await?;
    let Some(args) = arguments.assumed.or(prior.map(|prior| prior.args)) else {
        return Ok(());
    };

    let all_facts = prior.map(Prior::facts).transpose()?.unwrap_or_default();
    // Of an existing resource, only a manifest's name can change without a replacement.
    let is_name_known =
        arguments.known.is_some() || prior.is_some() && !D::TYPE.is_named_after_objects;
    if is_name_known && choices.is_some() {
        let facts = all_facts.values().next().cloned().unwrap_or_default();
        draft.set(
            "id",
            &args
                .placement
                .id(&D::TYPE, &args.resource.identity(&facts).name),
        );
    }
    let mut change = Change {
        prior,
        placement: &args.placement,
        all_facts: &all_facts,
        is_known: arguments.known.is_some(),
        has_outdated_facts: arguments.has_outdated_facts,
        has_no_arguments: arguments.assumed.is_none(),
        draft,
        warnings: Vec::new(),
        set_outputs: Vec::new(),
        site_texts: BTreeMap::new(),
        are_objects_unknown: false,
        unknown_objects: None,
    };
    let checked = args.resource.check(&mut change);
    let Some(prior) = prior else {
        checked?;
        change
            .warnings
            .into_iter()
            .for_each(|warning| cx.warn(warning));
        return plan_create(cx, args, change.is_known);
    };
    match change.draft.replacing().first() {
        Some(argument) => plan_replacement(cx, prior, argument).await,
        None => plan_update(cx, prior, args, change, checked).await,
    }
}

/// Checks the chosen blocks, which are `None` while unknown, and plans a move as a replacement.
async fn check_targets<D: Definition>(
    cx: &Cx<D>,
    prior: Option<&Prior<'_, D>>,
    choices: Option<&[SiteChoice]>,
    draft: &mut Draft<'_>,
) -> Result<(), Diagnostic> {
    let connections = &cx.provider;
    if !D::Placement::HAS_SITES {
        let chosen = choices
            .and_then(<[_]>::first)
            .map(|choice| choice.block.as_deref());
        let home = prior.and_then(Prior::home);
        if connections
            .moves(
                home.as_ref()
                    .map(|home| (home.block.as_deref(), home.server)),
                chosen,
            )
            .await?
        {
            draft.replace(D::Placement::ARGUMENT);
        }
        return match chosen {
            Some(block) if prior.is_none() => connections.refuse_lost(block),
            _ => Ok(()),
        };
    }
    let old_choices = prior
        .map(|prior| prior.args.placement.sites())
        .unwrap_or_default();
    for choice in choices.unwrap_or_default() {
        let (block, at) = (choice.block.as_deref(), |argument| {
            choice.path.clone().attribute(argument)
        });
        connections
            .select(block)
            .map_err(|error| error.at(at("name")))?;
        let old = old_choices
            .iter()
            .find(|old| old.name == choice.name && draft.replacing().is_empty());
        match (connections.refuse_lost(block), old) {
            (Err(lost), None) => return Err(lost.at(at("name"))),
            (Err(lost), Some(_)) if !choice.is_lost && draft.changes_arguments() => {
                let advice = "The resource changes only at all of its sites, or without a lost one. If this site is down, set `lost = true` on it too.";
                return Err(lost.note(advice).at(at("lost")));
            }
            _ => {}
        }
        let record = prior.and_then(|prior| prior.tracking.records.get(&choice.name));
        if let Some((old, record)) = old.zip(record).filter(|(old, _)| old.block != choice.block)
            && connections
                .moves(
                    Some((old.block.as_deref(), &record.target.server)),
                    Some(block),
                )
                .await?
        {
            let noun = noun::<D>();
            return Diagnostic::invalid(
                at(noun),
                format!(
                    "A site cannot move to another {noun}. Add a new site there, and then remove this one."
                ),
            );
        }
    }
    Ok(())
}

fn plan_create<D: Definition>(
    cx: &Cx<D>,
    args: &Args<D>,
    is_known: bool,
) -> Result<(), Diagnostic> {
    for choice in args.placement.sites() {
        let desired = Desired::render(args, &choice.name, &BTreeMap::new(), &Record::default());
        if is_known {
            note_names(cx, &choice, &desired, true)?;
        }
        let nothing = &Texts::new();
        let findings = Layout::review(Review {
            before: None,
            after: Some(&desired.layout),
            is_replacement: false,
            stored: nothing,
            planned: nothing,
            unknown: &[],
        })?;
        findings.warnings.into_iter().for_each(|it| cx.warn(it));
    }
    Ok(())
}

async fn plan_replacement<D: Definition>(
    cx: &Cx<D>,
    prior: &Prior<'_, D>,
    argument: &Path,
) -> Result<(), Diagnostic> {
    let (sites, change) = (
        stored_sites(prior)?,
        format!("Changing `{argument}` replaces the resource, which"),
    );
    let at_argument = |error: Diagnostic| {
        if error.path == Path::default() {
            error.at(argument.clone())
        } else {
            error
        }
    };
    sites
        .iter()
        .try_for_each(|site| site.refuse_loss(&change, None))
        .map_err(at_argument)?;
    if let Some(lost) = prior.lost_home(cx).await {
        return Err(at_argument(lost::refusal::<BlockOf<D>>(&lost.name)));
    }
    for site in &sites {
        site.note_deletions(cx, None)?;
        site.review_destroy(cx, true)?;
    }
    Ok(())
}

/// The warning for a replacement whose create would meet this `refusal`. It is no error, since
/// another resource of the same plan may free the name or address.
pub(crate) fn replacement_conflict(resource: &str, refusal: &str) -> Diagnostic {
    let detail = format!(
        "{refusal}. Unless this plan also changes that, the apply fails to create the replacement. \
         Without `create_before_destroy` it has destroyed {resource} by then.\n\nCorrect the \
         arguments before you apply."
    );
    Diagnostic::warning(
        format!("The replacement of {resource} would be refused"),
        detail,
    )
}

/// `checked` is the resource's own verdict, which comes after the engine's on protected data.
async fn plan_update<D: Definition>(
    cx: &Cx<D>,
    prior: &Prior<'_, D>,
    args: &Args<D>,
    change: Change<'_, '_, D>,
    checked: Result<(), Diagnostic>,
) -> Result<(), Diagnostic> {
    let Change {
        draft,
        warnings,
        set_outputs,
        mut site_texts,
        are_objects_unknown,
        unknown_objects,
        all_facts,
        is_known,
        has_no_arguments,
        has_outdated_facts,
        ..
    } = change;
    // They may say how to do without what is refused next.
    warnings.into_iter().for_each(|warning| cx.warn(warning));
    let (sites, choices) = (stored_sites(prior)?, args.placement.sites());
    let after = |site: &StoredSite<'_, D>| {
        let choice = choices
            .iter()
            .find(|choice| choice.name == site.choice.name)?;
        Some((
            choice,
            Desired::render(args, &choice.name, all_facts, site.record),
        ))
    };
    let afters: Vec<_> = sites.iter().map(after).collect();
    for (site, after) in sites.iter().zip(&afters) {
        match after {
            None => site.refuse_loss(
                &format!("Removing or renaming site {:?}", site.choice.name),
                None,
            )?,
            Some((_, after)) => {
                site.refuse_loss("This change", Some(after))?;
                if !cx.provider.policy.adopt_existing {
                    site.refuse_lowering(after)?;
                }
            }
        }
    }
    checked?;
    if let Some(lost) = prior.lost_home(cx).await {
        if draft.changes_arguments() {
            cx.warn(lost.not_applied(prior));
            draft.set("id", &prior.tracking.id);
            draft.set("objects", &prior.tracking.objects);
            draft.defer("record");
        }
        return Ok(());
    }

    let written_args = match draft.changes_arguments() {
        true => None,
        false => prior.written_arguments()?,
    };
    let (mut planned, mask_key) = (Texts::new(), &prior.private.mask_key);
    // A manifest's name and facts come from its objects, and another site needs a record of its own.
    let may_gain_facts = has_no_arguments
        || has_outdated_facts
        || !is_known && D::TYPE.is_named_after_objects
        || D::Placement::HAS_SITES && !draft.knows(D::Placement::ARGUMENT);
    let mut has_all_facts = !may_gain_facts
        && choices
            .iter()
            .all(|choice| prior.tracking.records.contains_key(&choice.name));
    for (site, after) in sites.iter().zip(&afters) {
        if has_no_arguments {
            break;
        }
        site.note_deletions(cx, after.as_ref().map(|(_, after)| after))?;
        let Some((choice, after)) = after else {
            draft.defer("record");
            continue;
        };
        if is_known {
            note_names(cx, choice, after, false)?;
        }
        has_all_facts &= !after.lacks_facts;
        let mut texts = site_texts
            .remove(&choice.name)
            .unwrap_or_else(|| after.layout.planned(mask_key));
        if let Some(args) = &written_args {
            let written = Desired::render(args, &choice.name, all_facts, site.record);
            if only_follows(&site.texts, &written.layout.planned(mask_key), &texts) {
                texts.clone_from(&site.texts);
            }
        }
        if (texts != site.texts || unknown_objects.is_some()) && !D::Placement::HAS_SITES {
            let review = Review {
                before: Some(&site.before.layout),
                after: Some(&after.layout),
                is_replacement: false,
                stored: &site.texts,
                planned: &texts,
                unknown: unknown_objects.as_deref().unwrap_or_default(),
            };
            let findings = Layout::review(review)?;
            findings
                .warnings
                .into_iter()
                .for_each(|warning| cx.warn(warning));
            findings
                .unknown
                .into_iter()
                .filter(|output| !set_outputs.contains(output))
                .for_each(|output| draft.defer(output));
        }
        if site.record.deferred.is_some() {
            draft.defer("record");
        }
        planned.extend(objects::at_site(&choice.name, texts));
    }
    if !has_all_facts {
        ["id", "objects", "record"]
            .into_iter()
            .for_each(|output| draft.defer(output));
    } else if are_objects_unknown || !is_known && unknown_objects.is_none() {
        draft.defer("objects");
    } else {
        draft.set("objects", &planned);
        let unknown = unknown_objects.into_iter().flatten();
        draft.defer_values("objects", unknown.filter(|key| planned.contains_key(key)));
    }
    Ok(())
}

pub(crate) async fn plan_destroy<D: Definition>(
    cx: &Cx<D>,
    prior: &Prior<'_, D>,
) -> Result<(), Diagnostic> {
    refuse_destroy(prior)?;
    if let Some(lost) = prior.lost_home(cx).await {
        cx.warn(lost.forgotten(prior));
        return Ok(());
    }
    for site in stored_sites(prior)? {
        site.note_deletions(cx, None)?;
        site.review_destroy(cx, false)?;
    }
    Ok(())
}

/// Refuses a destroy that the state shows to be harmful.
pub(crate) fn refuse_destroy<D: Definition>(prior: &Prior<'_, D>) -> Result<(), Diagnostic> {
    stored_sites(prior)?
        .iter()
        .try_for_each(|site| site.refuse_loss("Destroying the resource", None))
}
