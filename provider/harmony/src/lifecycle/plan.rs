//! Planning. But for a forecast it makes no request: all that it knows of the cluster is what Read stored.

use super::layout::Layout;
use super::operations::lost_home;
use super::{
    Blueprint, Desired, Error, Facts, Managed, SecretSource, claims, clusters_of, secrets, text,
};
use crate::Harmony;
use harmony_engine::adoption::is_allowed_by_environment;
use harmony_engine::moves::Planned;
use harmony_engine::protection;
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
    let lost_home = match plan.prior {
        Some(prior) => lost_home(cx, prior).await,
        None => None,
    };
    if let Some(cluster) = cluster.filter(|_| plan.prior.is_none()) {
        clusters.refuse_lost(cluster)?;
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
        let layout = Layout::of(args, &Facts::new());
        if let Some(cluster) = cluster.filter(|_| plan.args.is_some()) {
            note_names(cx, cluster, &layout, !B::IS_NAMED_AFTER_OBJECTS)?;
        }
        return require_values(&layout, &Texts::new());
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
        if let Some(name) = lost_home {
            return Err(clusters.is_lost(name).at(argument.clone()));
        }
        note_deletions(cx, prior, true, |_| true)?;
        generated(&Layout::of(&prior.args, &record.facts))
            .for_each(|secret| cx.warn(new_value(secret, "The resource is replaced")));
        return Ok(());
    }

    if let Some(args) = plan.assumed {
        prior.args.0.check_update(&args.0)?;
        args.0.check_facts(&record.facts)?;
        let layout = Layout::of(args, &record.facts);
        refuse_loss(prior, "This change", |reference| !layout.keeps(reference))?;
        refuse_lowering(prior, &layout)?;
        if lost_home.is_some() {
            return keep_unapplied(cx, plan);
        }
        refuse_terminating_claims(prior)?;
        if let Some(cluster) = cluster.filter(|_| plan.args.is_some()) {
            note_names(cx, cluster, &layout, false)?;
        }
        note_deletions(cx, prior, false, |reference| !layout.keeps(reference))?;
        if record.deferred.is_some() {
            plan.defer("record");
        }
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

/// Plans an update on a lost cluster, which stores its arguments and changes no object.
fn keep_unapplied<B: Blueprint, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    plan: &mut Plan<'_, Managed<B, P>>,
) -> Result<(), Diagnostic> {
    if let Some(prior) = plan.prior.filter(|_| plan.changes_arguments()) {
        cx.warn(clusters_of(cx).not_applied(prior.args.0.address()));
        plan.set("objects", &prior.outputs.1.objects);
        plan.defer("record");
    }
    Ok(())
}

pub async fn destroy<B: Blueprint, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    prior: &State<Managed<B, P>>,
) -> Result<(), Diagnostic> {
    refuse_destroy(prior)?;
    let Some(name) = lost_home(cx, prior).await else {
        return note_deletions(cx, prior, true, |_| true);
    };
    cx.warn(clusters_of(cx).forgotten(
        prior.args.0.address(),
        name,
        &text::references(&prior.outputs.1.objects),
    ));
    Ok(())
}

pub fn refuse_destroy<B: Blueprint, P: Provider + AsRef<Harmony>>(
    prior: &State<Managed<B, P>>,
) -> Result<(), Diagnostic> {
    prior.args.0.check_destroy(&prior.outputs.1.record.facts)?;
    refuse_loss(prior, "Destroying the resource", |_| true)
}

/// An object's name in any version of its API.
fn versionless(reference: &ObjectRef, namespace: &str) -> String {
    format!(
        "{}/{}/{namespace}/{}",
        reference.group(),
        reference.kind,
        reference.name
    )
}

fn planned_on<P: AsRef<Harmony>>(
    cx: &Context<P>,
    cluster: Option<&str>,
    layout: &Layout,
    is_whole: bool,
) -> Option<Planned> {
    let target = clusters_of(cx).select(cluster).ok()??.name.clone();
    Some(Planned {
        target,
        whole_resource: is_whole.then(|| layout.resource.clone()),
    })
}

fn note_names<P: AsRef<Harmony>>(
    cx: &Context<P>,
    cluster: Option<&str>,
    layout: &Layout,
    is_whole: bool,
) -> Result<(), Diagnostic> {
    let Some(by) = planned_on(cx, cluster, layout, is_whole) else {
        return Ok(());
    };
    for Desired { reference, .. } in layout.owned() {
        // A plan may not know yet that a kind has no namespaces.
        for namespace in [&*reference.namespace, ""] {
            clusters_of(cx)
                .planned
                .name(&by, versionless(reference, namespace))?;
        }
    }
    Ok(())
}

/// Refuses to delete what another resource of the plan names, and warns of custom objects.
fn note_deletions<B: Blueprint, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    prior: &State<Managed<B, P>>,
    is_whole: bool,
    doomed: impl Fn(&ObjectRef) -> bool,
) -> Result<(), Diagnostic> {
    let mut objects = text::references(&prior.outputs.1.objects);
    objects.retain(doomed);
    if objects.is_empty() {
        return Ok(());
    }
    let before = Layout::of(&prior.args, &prior.outputs.1.record.facts);
    let by = planned_on(
        cx,
        prior.args.1.cluster.as_deref(),
        &before,
        is_whole && !B::IS_NAMED_AFTER_OBJECTS,
    );
    for object in objects.iter().filter(|object| !before.is_shared(object)) {
        if let Some(by) = &by {
            clusters_of(cx).planned.delete(
                by,
                versionless(object, &object.namespace),
                object.to_string(),
            )?;
        }
        if B::IS_NAMED_AFTER_OBJECTS && !object.is_built_in() {
            let detail = "It is a custom object, so its controller may delete what it stands for, data included.";
            cx.warn(Diagnostic::warning(
                format!("{object} will be deleted"),
                detail,
            ));
        }
    }
    Ok(())
}

fn refuse_lowering<B: Blueprint, P: Provider + AsRef<Harmony>>(
    prior: &State<Managed<B, P>>,
    layout: &Layout,
) -> Result<(), Diagnostic> {
    let is_lowered = prior.args.0.is_protected() && !layout.is_protected;
    match text::references(&prior.outputs.1.record.imported)
        .into_iter()
        .find(B::holds_data)
    {
        Some(data) if is_lowered && !is_allowed_by_environment()? => {
            Err(protection::lowering_after_import(data))
        }
        _ => Ok(()),
    }
}

fn is_protected<B: Blueprint, P: Provider + AsRef<Harmony>>(
    prior: &State<Managed<B, P>>,
    object: &ObjectRef,
) -> bool {
    B::holds_data(object) && prior.args.0.is_protected()
        || prior.outputs.1.objects[&object.key()].contains(text::STILL_PROTECTED)
}

fn refuse_terminating_claims<B: Blueprint, P: Provider + AsRef<Harmony>>(
    prior: &State<Managed<B, P>>,
) -> Result<(), Diagnostic> {
    let objects = &prior.outputs.1.objects;
    let is_lost = |object: &ObjectRef| {
        object.is(kinds::CLAIM)
            && objects[&object.key()].starts_with(text::LEAVING)
            && is_protected(prior, object)
    };
    text::references(objects)
        .into_iter()
        .find(is_lost)
        .map_or(Ok(()), |claim| Err(protection::terminating_claim(claim)))
}

/// Refuses to delete a `doomed` object that is protected.
fn refuse_loss<B: Blueprint, P: Provider + AsRef<Harmony>>(
    prior: &State<Managed<B, P>>,
    change: &str,
    doomed: impl Fn(&ObjectRef) -> bool,
) -> Result<(), Diagnostic> {
    let objects = text::references(&prior.outputs.1.objects);
    match objects
        .iter()
        .find(|object| doomed(object) && is_protected(prior, object))
    {
        Some(object) => Err(protection::planned_loss(
            prior.args.0.address(),
            change,
            object,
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
