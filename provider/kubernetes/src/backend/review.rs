//! What a plan can tell from the texts of `objects` alone.

use super::{Desired, Error, Layout, SecretSource, claims, routes, secrets, text};
use crate::{Object, ObjectRef, fields, kinds, pod_template, used_by_pod};
use harmony_engine::backend::{Findings, Review};
use harmony_engine::objects::{TERMINATING, Texts, has_note};
use harmony_engine::protection;
use serde_json::Value as Json;
use tfplugin::Diagnostic;

pub fn review(review: &Review<'_, Layout>) -> Result<Findings, Diagnostic> {
    let Review {
        before,
        after,
        is_replacement,
        stored,
        planned,
        unknown,
    } = *review;
    let mut findings = Findings::default();
    let Some(before) = before else {
        after
            .into_iter()
            .try_for_each(|after| require_values(after, stored))?;
        return Ok(findings);
    };
    findings
        .warnings
        .extend(deletion_warnings(before, after, stored));
    let Some(after) = after else {
        if is_replacement {
            findings.warnings.extend(
                generated(before).map(|secret| new_value(secret, "The resource is replaced")),
            );
        }
        return Ok(findings);
    };
    refuse_terminating_claims(before, stored)?;
    check_changes(after, stored)?;
    findings
        .warnings
        .extend(downtime_warnings(after, stored, planned, unknown));
    findings
        .warnings
        .extend(second_budget_warning(after, stored));
    let is_unchanged = |secret: &&Desired| {
        after
            .get(&secret.reference)
            .is_some_and(|new| new.body == secret.body)
    };
    for secret in generated(before).filter(is_unchanged) {
        if !secrets::is_current(secret, &text::parse(stored, &secret.reference)) {
            findings.warnings.push(new_value(
                secret,
                "It was changed or deleted by hand, or by an apply that failed",
            ));
        }
    }
    if after
        .owned()
        .any(|object| routes::changes_stored_host(object, &text::parse(stored, &object.reference)))
    {
        findings.unknown.extend(after.host_outputs);
    }
    if after.owned().any(|object| changes_secrets(object, stored)) {
        findings.unknown.extend(after.secret_outputs);
    }
    Ok(findings)
}

fn deletion_warnings(before: &Layout, after: Option<&Layout>, stored: &Texts) -> Vec<Diagnostic> {
    let custom =
        "It is a custom object, so its controller may delete what it stands for, data included.";
    let warning = |object: ObjectRef| {
        let is_custom = before.has_any_kinds && !object.is_built_in() && !routes::is_route(&object);
        let own = before.get(&object).and_then(|it| it.deletion_warning);
        let detail = own.or(is_custom.then_some(custom))?;
        let is_deleted = after.is_none_or(|after| !after.keeps(&object));
        is_deleted.then(|| Diagnostic::warning(format!("{object} will be deleted"), detail))
    };
    text::references(stored)
        .into_iter()
        .filter_map(warning)
        .collect()
}

/// Any change could stop the pod that keeps a protected claim alive after someone has deleted it.
fn refuse_terminating_claims(before: &Layout, stored: &Texts) -> Result<(), Diagnostic> {
    let is_at_risk = |object: &ObjectRef| {
        object.is(kinds::CLAIM)
            && before.protection(object) == Some(true)
            && has_note(&stored[&object.key()], TERMINATING)
    };
    match text::references(stored).into_iter().find(is_at_risk) {
        Some(claim) => Err(protection::terminating_claim(claim)),
        None => Ok(()),
    }
}

/// Whether a Secret will be written, or a workload will read another.
fn changes_secrets(object: &Desired, stored: &Texts) -> bool {
    let existing = text::parse(stored, &object.reference);
    let used = |workload: &Json| used_by_pod("", &pod_template(workload)["spec"]);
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
            &pod_template(&object.body)["spec"],
        );
        if let Some(to_delete) = used
            .into_iter()
            .chain(routes::used_by(object))
            .find(|used| stored.contains_key(&used.key()) && layout.get(used).is_none())
        {
            return Err(Diagnostic::error(
                format!("{to_delete} would be deleted while in use"),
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

/// `None` if the text leaves that to the default or to an autoscaler.
fn replicas(deployment: &Json) -> Option<i64> {
    deployment.at("/spec/replicas").as_i64()
}

/// A Deployment that has had several replicas without our disruption budget may have one of the user's.
fn second_budget_warning(layout: &Layout, stored: &Texts) -> Option<Diagnostic> {
    let mut all = layout.owned().map(|it| &it.reference);
    let budget = all.find(|it| it.is(kinds::DISRUPTION_BUDGET) && !layout.has_any_kinds)?;
    let deployment = kinds::DEPLOYMENT.named(&budget.namespace, &budget.name);
    let had_several = replicas(&text::parse(stored, &deployment)) > Some(1);
    (had_several && !stored.contains_key(&budget.key())).then(|| {
        let detail = "If its pods have one of yours already, set `disruption_budget = false`. A pod with two cannot be \
                      evicted, which stalls a drain.";
        Diagnostic::warning(format!("{deployment} gets a disruption budget"), detail)
    })
}

fn recreation(pods: Option<i64>, layout: &Layout) -> String {
    match pods {
        Some(1) if layout.has_any_kinds => "Its strategy is Recreate, so its only pod is stopped before a new one starts.".to_owned(),
        Some(1) => "Its only pod is stopped before the new one starts, since both could need the same GPU or volume.".to_owned(),
        None => "Its strategy is Recreate, so all of its pods are stopped before a new one starts.".to_owned(),
        Some(pods) => format!("Its strategy is Recreate, so all of its {pods} pods are stopped before a new one starts."),
    }
}

/// Whether a rollout without a spare replica may find a single one.
fn may_stop_only_replica(workload: &Desired, layout: &Layout) -> bool {
    let surges = [
        "/spec/strategy/rollingUpdate/maxSurge",
        "/spec/rolloutStrategy/rollingUpdateConfiguration/maxSurge",
    ];
    let has_no_spare = surges.iter().any(|surge| workload.body.at(surge) == 0);
    has_no_spare && workload.body.count("/spec/replicas") <= 1 && !layout.has_any_kinds
}

fn downtime_warnings(
    layout: &Layout,
    stored: &Texts,
    planned: &Texts,
    unknown: &[String],
) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for object in layout.owned().filter(|it| {
        it.reference.is(kinds::DEPLOYMENT) || it.reference.is(kinds::LEADER_WORKER_SET)
    }) {
        let (old, new) = (
            text::parse(stored, &object.reference),
            text::parse(planned, &object.reference),
        );
        let restarts = !fields::is_equivalent(pod_template(&old), pod_template(&new))
            || unknown.contains(&object.reference.key())
            || secrets::read_by(layout, object).any(|secret| changes_secrets(secret, stored))
            || stored
                .get(&object.reference.key())
                .is_some_and(|it| has_note(it, text::STALE_PODS));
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
                .is_some_and(|text| has_note(text, TERMINATING))
        };
        let why = if old.is_null() || [&old, &new].map(replicas).contains(&Some(0)) {
            continue;
        } else if restarts && new.at("/spec/strategy/type") == "Recreate" {
            &recreation(replicas(&old), layout)
        } else if restarts && may_stop_only_replica(object, layout) {
            match replicas(&new) {
                Some(_) => "Its only replica is stopped before the new one starts.",
                None => {
                    "If the autoscaler runs one replica, that is stopped before the new one starts."
                }
            }
        } else if selector
            .any(|(key, value)| pod_template(&old).at("/metadata/labels")[key] != *value)
        {
            "The Service stops sending requests to the old pods at once."
        } else if claims::mounted_by(&old).any(is_leaving) {
            "Its volume is being deleted, which can finish only when all its pods have stopped."
        } else {
            continue;
        };
        let summary = format!("This change causes downtime for {}", object.reference);
        warnings.push(Diagnostic::warning(
            summary,
            format!("{why} Nothing answers until a new pod is ready."),
        ));
    }
    warnings
}
