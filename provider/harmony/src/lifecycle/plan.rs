//! Planning. But for a forecast it makes no request: all that it knows of the cluster is what Read stored.

use super::layout::Layout;
use super::{
    Blueprint, Desired, Error, Facts, Managed, SecretSource, claims, clusters_of, secrets, text,
};
use crate::Harmony;
use harmony_kubernetes::{Object, ObjectRef, fields, kinds, used_by_pod};
use serde_json::Value as Json;
use std::collections::BTreeMap;
use tfplugin::{Context, Diagnostic, Plan, Provider, State};

type Texts = BTreeMap<String, String>;

pub async fn plan<B: Blueprint, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    plan: &mut Plan<'_, Managed<B, P>>,
) -> Result<(), Diagnostic> {
    let clusters = clusters_of(cx);
    let cluster = plan
        .assumed
        .filter(|_| plan.knows("cluster"))
        .map(|(_, common)| common.cluster.as_deref());
    let home = plan.prior.map(|prior| {
        (
            prior.args.1.cluster.as_deref(),
            &*prior.outputs.1.record.target.server,
        )
    });
    if clusters.moves(home, cluster).await? {
        plan.replace("cluster");
    }
    // The CLI plans a replacement a second time, as a create.
    let is_news = |new: &B| {
        plan.prior
            .is_none_or(|prior| plan.replacing().is_empty() && prior.args.0.is_resized(new))
    };
    if let Some((new, common)) = plan.args.filter(|(new, _)| is_news(new)) {
        let warnings = new
            .steps()
            .plan_warnings((*cx.provider).as_ref(), common.cluster.as_deref(), &cx.stop)
            .await;
        warnings.into_iter().for_each(|warning| cx.warn(warning));
    }
    let Some(prior) = plan.prior else {
        let Some(args) = plan.assumed else {
            return Ok(());
        };
        args.0.check_create()?;
        return require_values(&Layout::of(args, &Facts::new()), &Texts::new());
    };
    let (stored, record) = (&prior.outputs.1.objects, &prior.outputs.1.record);

    if let Some((new, _)) = plan.assumed {
        prior
            .args
            .0
            .changes_nothing(new, &record.facts)
            .into_iter()
            .for_each(|argument| plan.spare(argument));
    }
    if let Some(argument) = plan.replacing().first() {
        let change = format!("Changing `{argument}` replaces the resource, which");
        refuse_loss(prior, &change, |_| true).map_err(|error| error.at(argument.clone()))?;
        prior.args.0.check_destroy(&record.facts)?;
        generated(&Layout::of(&prior.args, &record.facts))
            .for_each(|secret| cx.warn(new_value(secret, "The resource is replaced")));
        return Ok(());
    }

    if let Some(args) = plan.assumed {
        prior.args.0.check_update(&args.0)?;
        args.0.check_facts(&record.facts)?;
        let layout = Layout::of(args, &record.facts);
        refuse_loss(prior, "This change", |reference| !layout.keeps(reference))?;
        let planned = text::planned(&layout, &prior.private);
        if planned != *stored {
            check_changes(&layout, stored)?;
            warn_of_downtime(cx, &layout, stored, &planned);
            let before = Layout::of(&prior.args, &record.facts);
            for secret in generated(&before).filter(|secret| {
                layout
                    .get(&secret.reference)
                    .is_some_and(|new| new.body == secret.body)
            }) {
                if !secrets::is_current(secret, &text::parse(stored, &secret.reference)) {
                    cx.warn(new_value(secret, "It was changed or deleted by hand"));
                }
            }
        }
        if plan.args.is_some() && !args.0.lacks_facts(&record.facts) {
            plan.set("objects", &planned);
            if planned != *stored && layout.owned().any(|object| changes_host(object, stored)) {
                B::FOLLOW_HOST.iter().for_each(|output| plan.defer(output));
            }
            if args.0.located(&record.facts).to_string()
                != prior.args.0.located(&record.facts).to_string()
            {
                plan.defer("id");
            }
            // An ephemeral resource that reads the Secret must not be opened before the apply has made it.
            if planned != *stored && layout.owned().any(|object| changes_secrets(object, stored)) {
                plan.defer("id");
            }
            return Ok(());
        }
    }
    plan.defer("record");
    plan.defer("objects");
    plan.defer("id");
    Ok(())
}

/// Refuses to delete a `doomed` object that holds data, while the stored arguments protect it.
pub fn refuse_loss<B: Blueprint, P: Provider + AsRef<Harmony>>(
    prior: &State<Managed<B, P>>,
    change: &str,
    doomed: impl Fn(&ObjectRef) -> bool,
) -> Result<(), Diagnostic> {
    let objects = text::references(&prior.outputs.1.objects);
    match objects
        .iter()
        .find(|object| B::holds_data(object) && doomed(object))
        .filter(|_| prior.args.0.is_protected())
    {
        Some(object) => Err(Diagnostic::error(
            format!("{} is protected from deletion", prior.args.0.address()),
            format!(
                "{change} would delete {object} and its data.\n\nIf that is meant, first apply \
                 `deletion_protection = false` on its own. If the resource is tainted, untaint it."
            ),
        )),
        None => Ok(()),
    }
}

/// Whether a route of any kind will get another host.
fn changes_host(object: &Desired, stored: &Texts) -> bool {
    let existing = text::parse(stored, &object.reference);
    ["/spec/host", "/spec/rules/0/host", "/spec/hostnames/0"]
        .iter()
        .any(|at| object.body.at(at) != existing.at(at))
}

/// Whether a Secret will be written, or a workload will read another.
fn changes_secrets(object: &Desired, stored: &Texts) -> bool {
    let existing = text::parse(stored, &object.reference);
    let used = |workload: &Json| used_by_pod("", workload.at("/spec/template/spec"));
    object.secret.is_some() && !secrets::is_current(object, &existing)
        || used(&object.body)
            .iter()
            .any(|secret| secret.is(kinds::SECRET) && !used(&existing).contains(secret))
}

fn check_changes(layout: &Layout, stored: &Texts) -> Result<(), Diagnostic> {
    require_values(layout, stored)?;
    for object in layout.owned() {
        claims::refuse_shrinking(object, &text::parse(stored, &object.reference))?;
        let used = used_by_pod(
            &object.reference.namespace,
            object.body.at("/spec/template/spec"),
        );
        if let Some(doomed) = used
            .iter()
            .find(|used| stored.contains_key(&used.key()) && layout.get(used).is_none())
        {
            return Err(Diagnostic::error(
                format!("{doomed} would be deleted while in use"),
                "The resource made it, and would now treat it as an existing object of someone else's. \
                 Refer to an object with another name.",
            ));
        }
    }
    Ok(())
}

/// A write-only value is needed only where its Secret has to be written.
fn require_values(layout: &Layout, stored: &Texts) -> Result<(), Diagnostic> {
    let mut valueless = layout
        .objects
        .iter()
        .filter(|object| matches!(object.secret, Some((_, SecretSource::Given(None)))));
    match valueless
        .find(|object| !secrets::is_current(object, &text::parse(stored, &object.reference)))
    {
        Some(object) => {
            Err(Error::ValueNeeded(object.argument, Box::new(object.reference.clone())).into())
        }
        None => Ok(()),
    }
}

fn generated(layout: &Layout) -> impl Iterator<Item = &Desired> {
    layout
        .objects
        .iter()
        .filter(|object| matches!(object.secret, Some((_, SecretSource::Generated))))
}

fn new_value(secret: &Desired, why: &str) -> Diagnostic {
    let detail = format!(
        "{why}, so a new value is generated. Clients that hold the old one need the new one."
    );
    Diagnostic::warning(format!("{} gets a new value", secret.reference), detail)
}

fn warn_of_downtime<P>(cx: &Context<P>, layout: &Layout, stored: &Texts, planned: &Texts) {
    let equivalent =
        |a: &Json, b: &Json| fields::project(a, b) == *a && fields::project(b, a) == *b;
    for object in layout
        .owned()
        .filter(|object| object.reference.is(kinds::DEPLOYMENT))
    {
        let (old, new) = (
            text::parse(stored, &object.reference),
            text::parse(planned, &object.reference),
        );
        let restarts = !equivalent(old.at("/spec/template"), new.at("/spec/template"))
            || secrets::read_by(layout, object).any(|secret| changes_secrets(secret, stored));
        let service =
            layout.body(&kinds::SERVICE.named(&object.reference.namespace, &object.reference.name));
        let mut selector = service
            .at("/spec/selector")
            .as_object()
            .into_iter()
            .flatten();
        let is_leaving = |claim: ObjectRef| {
            stored
                .get(&claim.key())
                .is_some_and(|text| text.starts_with(text::LEAVING))
        };
        let why = if old.count("/spec/replicas") == 0 || new.count("/spec/replicas") == 0 {
            continue;
        } else if restarts && new.at("/spec/strategy/type") == "Recreate" {
            "Its only pod is stopped before the new one starts, since both could need the same GPU and volume."
        } else if selector
            .any(|(key, value)| old.at("/spec/template/metadata/labels")[key] != *value)
        {
            "The Service stops sending requests to the old pods at once."
        } else if claims::mounted_by(&old).any(is_leaving) {
            "Its volume is being deleted, which can finish only when all its pods have stopped."
        } else {
            continue;
        };
        let summary = format!("This change causes downtime for {}", object.reference);
        cx.warn(Diagnostic::warning(
            summary,
            format!("{why} Nothing answers until a new pod is ready."),
        ));
    }
}
