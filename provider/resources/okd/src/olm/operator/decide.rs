//! What to do next to get the right version installed. Pure, so a killed run resumes by asking again.

use super::PIN;
use super::package::{Channel, Pin, version_in};
use crate::olm::status::{CsvStatus, InstallPlanStatus, SubscriptionStatus};
use crate::olm::{CSV, GROUP, PLAN, SUBSCRIPTION};
use harmony_kubernetes::Object;
use harmony_kubernetes::wait::{FAILURE_GRACE, RelatedObjects};
use semver::Version;
use serde_json::Value as Json;
use std::time::Duration;

/// For what another resource of the same apply, or OLM's next pass, may mend.
const MOMENT: Duration = Duration::from_secs(10);
/// For a resolution, which fails until every catalog of the namespace answers, and for a requirement that another
/// operator of the same apply may bring.
const RESOLUTION: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Goal {
    pub pin: Option<Version>,
    pub channel: Channel,
    /// Whether to wait for more than the approvals.
    pub wait: bool,
    /// The UID of the plan that this run has discarded.
    pub discarded: Option<String>,
    /// Whether this run has resumed a plan.
    pub has_resumed: bool,
    /// Whether the credentials may write a Subscription's status, as far as this run knows.
    pub may_write_status: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Done,
    /// The OperatorGroup has gone, as with the last other operator of the namespace.
    MakeGroup,
    Approve(String),
    /// OLM makes no new plan while one is pending, so one that has failed, or is from before a change
    /// of channel, must go.
    Discard {
        plan: String,
        uid: String,
    },
    /// OLM makes no second plan for a CSV that exists, so one that has failed half way must go on.
    Resume(String),
    /// The Subscription names this plan, which is gone. OLM notices that only if it has reported the plan as pending.
    ForgetPlan(String),
    /// This CSV is installed, and the Subscription's status has lost its name. OLM then resolves nothing in the namespace.
    Relink(String),
    Await(String),
    /// OLM has not answered.
    AwaitOlm(String),
    /// The pods of this CSV are not ready.
    AwaitPods {
        csv: String,
        detail: String,
    },
    /// Hopeless once it has lasted this long.
    Fail(String, Duration),
}

pub fn installed_version(csv: &Json) -> Option<Version> {
    csv.text("/spec/version").parse().ok()
}

/// Null if there is none.
pub fn installed_csv<'a>(subscription: &Json, seen: &'a RelatedObjects) -> &'a Json {
    let named = |name: &str| seen.of(CSV).find(|csv| csv.name() == name);
    let status = SubscriptionStatus::of(subscription);
    named(status.installed(|name| named(name).is_some())).unwrap_or(&Json::Null)
}

fn discard(plan: &Json) -> Step {
    Step::Discard {
        plan: plan.name().to_owned(),
        uid: plan.uid().to_owned(),
    }
}

/// The next step towards `goal`, from the Subscription and the other OLM objects of its namespace.
/// It approves only a plan that leads towards the wanted version, and discards at most one plan in a run.
pub fn next_step(goal: &Goal, subscription: &Json, seen: &RelatedObjects) -> Step {
    let named = |kind, name: &str| {
        seen.of(kind)
            .find(|object| object.name() == name)
            .unwrap_or(&Json::Null)
    };
    let status = SubscriptionStatus::of(subscription);
    let installed = installed_csv(subscription, seen);
    let plan = named(PLAN, &status.install_plan_ref.name);
    let (version, next) = (installed_version(installed), &*status.current_csv);
    if seen.has_none(GROUP) {
        return Step::MakeGroup;
    }
    if goal.may_write_status
        && let Some(csv) = unlinked_csv(goal, subscription, seen)
    {
        return Step::Relink(csv.name().to_owned());
    }
    let wanted = goal.pin.as_ref().or(goal.channel.head.as_ref());
    if !installed.is_null()
        && wanted.map_or(next == installed.name(), |wanted| {
            version.as_ref() >= Some(wanted)
        })
    {
        return unfinished_plan(goal, installed, seen)
            .unwrap_or_else(|| outcome(installed, goal.wait));
    }
    // One hop at a time, but an upgrade may be what mends a version that is stuck.
    let csv = CsvStatus::of(installed);
    let is_stuck = csv.reason == "RequirementsNotMet";
    if !installed.is_null()
        && !is_stuck
        && matches!(&*csv.phase, "" | "Pending" | "InstallReady" | "Installing")
    {
        return outcome(installed, true);
    }
    let lacks_plan =
        plan.is_null() && !status.install_plan_ref.name.is_empty() && !seen.cannot_read(PLAN);
    if lacks_plan && goal.may_write_status && status.state == "UpgradePending" {
        return Step::ForgetPlan(status.install_plan_ref.name);
    }
    if plan.status::<InstallPlanStatus>().phase == "Failed" && goal.discarded.is_none() {
        return discard(plan);
    }
    if goal.wait
        && goal.discarded.as_deref() != Some(plan.uid())
        && let Some(step) = failure_of(plan)
    {
        return step;
    }
    if plan.at("/spec/approved") == false && installs(plan, next) {
        return judge(goal, next, plan, seen);
    }
    if !goal.wait
        && (goal.pin.is_none()
            || plan.at("/spec/approved") == true && goal.channel.versions.get(next) == wanted)
    {
        return Step::Done;
    }
    why_not_installed(subscription, installed, next)
}

/// OLM writes the status of all Subscriptions of a namespace from what it read before resolving, which can be out of date.
/// A CSV that is older than the Subscription is from another installation.
fn unlinked_csv<'a>(
    goal: &Goal,
    subscription: &Json,
    seen: &'a RelatedObjects,
) -> Option<&'a Json> {
    let (status, failure) = (
        SubscriptionStatus::of(subscription),
        subscription.condition("ResolutionFailed"),
    );
    if !failure.is_true() || !status.current_csv.is_empty() || !status.installed_csv.is_empty() {
        return None;
    }
    seen.of(CSV).find(|csv| {
        goal.channel.versions.contains_key(csv.name())
            && !csv.is_terminating()
            && csv.text("/metadata/creationTimestamp")
                >= subscription.text("/metadata/creationTimestamp")
            && failure
                .message
                .contains(&format!("{} exists and is not referenced", csv.name()))
    })
}

/// A plan makes its CSV first. If a later step fails, that CSV counts as installed and waits for the rest for ever. And until
/// a plan is complete, OLM makes its CSV again after a destroy.
fn unfinished_plan(goal: &Goal, csv: &Json, seen: &RelatedObjects) -> Option<Step> {
    if !goal.wait {
        return None;
    }
    let plans = seen
        .of(PLAN)
        .filter(|plan| plan.at("/spec/approved") == true && installs(plan, csv.name()));
    let plan = plans.max_by_key(|plan| plan.count("/spec/generation"))?;
    let phase = plan.status::<InstallPlanStatus>().phase;
    if CsvStatus::of(csv).phase == "Succeeded" {
        let running = || {
            failure_of(plan).unwrap_or_else(|| {
                Step::AwaitOlm(format!("InstallPlan {} is not complete yet.", plan.name()))
            })
        };
        return (phase == "Installing").then(running);
    }
    if phase == "Failed" && !goal.has_resumed {
        return Some(Step::Resume(plan.name().to_owned()));
    }
    failure_of(plan)
}

pub fn installs(plan: &Json, csv: &str) -> bool {
    plan.items("/spec/clusterServiceVersionNames")
        .iter()
        .any(|name| name == csv)
}

/// The end of the wait for a plan that has failed or keeps failing.
fn failure_of(plan: &Json) -> Option<Step> {
    let status: InstallPlanStatus = plan.status();
    let (message, grace) = match &*status.phase {
        "Failed" => (plan.condition("Installed").explanation(), Duration::ZERO),
        "Installing" if !status.message.is_empty() => (status.message, FAILURE_GRACE),
        _ => return None,
    };
    Some(Step::Fail(
        format!("InstallPlan {} has failed: {message}", plan.name()),
        grace,
    ))
}

/// The cause that the Subscription's conditions give, while OLM has no plan for the `next` CSV.
fn why_not_installed(subscription: &Json, installed: &Json, next: &str) -> Step {
    let holds =
        |kind: &str| Some(subscription.condition(kind)).filter(|condition| condition.is_true());
    for (kind, grace) in [
        ("InstallPlanFailed", MOMENT),
        ("BundleUnpackFailed", MOMENT),
        ("ResolutionFailed", RESOLUTION),
    ] {
        if let Some(condition) = holds(kind) {
            let catalogs = holds("CatalogSourcesUnhealthy")
                .map(|it| format!("\n{}", it.explanation()))
                .unwrap_or_default();
            return Step::Fail(
                format!("{kind}: {}{catalogs}", condition.explanation()),
                grace,
            );
        }
    }
    match holds("BundleUnpacking").or(holds("CatalogSourcesUnhealthy")) {
        Some(condition) => Step::Await(format!("{}: {}", condition.kind, condition.explanation())),
        None if next == installed.name()
            && SubscriptionStatus::of(subscription).state == "UpgradePending" =>
        {
            Step::Await(format!(
                "OLM has not looked for an upgrade from {next} yet."
            ))
        }
        None if !installed.is_null() && next == installed.name() => Step::Fail(
            format!(
                "OLM finds no upgrade from {next} in this channel. Go through a channel that has one."
            ),
            RESOLUTION,
        ),
        None if next.is_empty() => {
            Step::AwaitOlm("OLM has not resolved it. Is its catalog operator running?".to_owned())
        }
        None => Step::Await(format!("OLM has not installed {next} yet.")),
    }
}

fn outcome(csv: &Json, wait: bool) -> Step {
    let status = CsvStatus::of(csv);
    let (phase, reason) = (&*status.phase, &*status.reason);
    let detail = format!(
        "{} is in phase {phase:?}. {}",
        csv.name(),
        status.explanation()
    );
    match phase {
        _ if !wait => Step::Done,
        "Succeeded" => Step::Done,
        // OLM tries again after any failure, but these do not mend themselves.
        "Failed" if reason.contains("OperatorGroup") || reason.ends_with("NoRetry") => {
            Step::Fail(detail, MOMENT)
        }
        "Failed" if reason == "InstallCheckFailed" => Step::Fail(detail, Duration::ZERO),
        "Failed" => Step::Fail(detail, RESOLUTION),
        // What a CSV requires of itself is its `minKubeVersion`.
        "Pending" if status.unmet().any(|it| it.kind == CSV.name) => Step::Fail(detail, MOMENT),
        "Pending" if reason == "RequirementsNotMet" => Step::Fail(detail, RESOLUTION),
        "Installing" => Step::AwaitPods {
            csv: csv.name().to_owned(),
            detail,
        },
        _ => Step::AwaitOlm(detail),
    }
}

/// A plan is approved whole, and holds all that is pending in its namespace.
fn judge(goal: &Goal, next: &str, plan: &Json, seen: &RelatedObjects) -> Step {
    let offered = goal.channel.versions.get(next);
    if offered.is_none_or(|offered| goal.pin.as_ref().is_some_and(|pin| offered > pin)) {
        let detail = format!(
            "OLM offers only {next}, which is past `version` or not in this channel. The catalog's upgrade path skips the version \
             that you pinned, so pin that one or a later one. Nothing was approved."
        );
        return match &goal.discarded {
            None => discard(plan),
            Some(uid) if uid == plan.uid() => {
                Step::AwaitOlm("OLM has not made a new plan.".to_owned())
            }
            Some(_) => Step::Fail(detail, Duration::ZERO),
        };
    }
    let names = plan
        .items("/spec/clusterServiceVersionNames")
        .iter()
        .filter_map(Json::as_str);
    let others: Vec<_> = names
        .filter(|name| *name != next && !is_wanted(name, plan, seen))
        .filter(|name| seen.of(CSV).all(|csv| csv.name() != *name))
        .collect();
    if others.is_empty() {
        return Step::Approve(plan.name().to_owned());
    }
    let current: Vec<_> = seen
        .of(SUBSCRIPTION)
        .map(|it| SubscriptionStatus::of(it).current_csv)
        .collect();
    if current.iter().any(String::is_empty) {
        return Step::AwaitOlm(
            "OLM has not resolved every Subscription of the namespace.".to_owned(),
        );
    }
    // The plan is from before another Subscription was deleted.
    if goal.discarded.is_none() && others.iter().any(|csv| !current.iter().any(|it| it == csv)) {
        return discard(plan);
    }
    let detail = format!(
        "InstallPlan {} would also install {}, which nobody has asked for, so it was not approved. OLM makes one plan for all the \
         operators of a namespace.\n\nGive this operator a namespace of its own, or raise the other's `version`, or approve the plan \
         by hand.",
        plan.name(),
        others.join(", ")
    );
    Step::Fail(detail, MOMENT)
}

/// Whether a CSV of another package is a new dependency, or what its own Subscription asks for.
fn is_wanted(csv: &str, plan: &Json, seen: &RelatedObjects) -> bool {
    let Some(owner) = seen
        .of(SUBSCRIPTION)
        .find(|other| SubscriptionStatus::of(other).current_csv == csv)
    else {
        let steps = plan.status::<InstallPlanStatus>().steps;
        return steps
            .iter()
            .any(|step| step.resolving == csv && step.resource.kind == SUBSCRIPTION.name);
    };
    match owner.annotation(PIN).parse::<Pin>() {
        Ok(pin) => version_in(csv).is_some_and(|version| version <= pin.version),
        Err(_) => {
            owner.text("/spec/installPlanApproval") != "Manual"
                && SubscriptionStatus::of(owner).installed_csv.is_empty()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn goal(pin: &str) -> Goal {
        let versions = ["1.1.0", "1.2.0", "1.3.0"]
            .map(|version| (format!("a.v{version}"), version.parse().unwrap()))
            .into();
        let channel = Channel {
            versions,
            head: "1.3.0".parse().ok(),
            ..Channel::default()
        };
        Goal {
            pin: pin.parse().ok(),
            channel,
            wait: true,
            discarded: Some("earlier".to_owned()),
            has_resumed: false,
            may_write_status: true,
        }
    }

    fn step(pin: &str, next: &str, also: &[&str], mut seen: Vec<Json>) -> Step {
        seen.push(json!({
            "kind": "InstallPlan", "metadata": {"name": "plan"},
            "spec": {"approved": false, "clusterServiceVersionNames": ([&[next], also].concat())},
            "status": {"plan": [{"resolving": "needed.v1.0.0", "resource": {"kind": "Subscription"}}]},
        }));
        next_step(
            &goal(pin),
            &json!({"status": {"currentCSV": next, "installPlanRef": {"name": "plan"}}}),
            &seen.into_iter().collect(),
        )
    }

    fn other(approval: &str, pin: &str, installed: &str) -> Vec<Json> {
        vec![json!({
            "kind": "Subscription", "metadata": {"name": "b", "annotations": {PIN: pin}}, "spec": {"installPlanApproval": approval},
            "status": {"currentCSV": "b.v2.0.0", "installedCSV": installed},
        })]
    }

    #[test]
    fn in_every_state_nothing_past_the_pin_is_approved_and_only_the_wanted_version_is_done() {
        let (mut done, mut approvals, mut discards) = (0, 0, 0);
        for (pin, installed, csv_phase, next, plan_phase, is_approved, discarded) in itertools::iproduct!(
            ["", "1.2.0"],
            ["", "1.1.0", "1.2.0", "1.3.0"],
            [
                "",
                "Pending",
                "Installing",
                "Succeeded",
                "Failed",
                "Replacing"
            ],
            ["1.1.0", "1.2.0", "1.3.0", "9.0.0"],
            ["RequiresApproval", "Installing", "Complete", "Failed"],
            [true, false],
            [None, Some("uid"), Some("earlier")],
        ) {
            let goal = Goal {
                discarded: discarded.map(Into::into),
                ..goal(pin)
            };
            let (installed_csv, next_csv) = (format!("a.v{installed}"), format!("a.v{next}"));
            let subscription = json!({"status": {
                "installedCSV": installed_csv, "currentCSV": next_csv, "installPlanRef": {"name": "plan"},
            }});
            let mut seen = vec![json!({
                "kind": "InstallPlan", "metadata": {"name": "plan", "uid": "uid"}, "status": {"phase": plan_phase},
                "spec": {"approved": is_approved, "clusterServiceVersionNames": [next_csv]},
            })];
            if !installed.is_empty() {
                seen.push(json!({
                    "kind": "ClusterServiceVersion", "metadata": {"name": installed_csv},
                    "spec": {"version": installed}, "status": {"phase": csv_phase},
                }));
            }
            let state = format!("pin {pin:?}, {subscription}, {seen:?}");
            // These versions sort as text.
            let wanted = if pin.is_empty() { "1.3.0" } else { pin };
            match next_step(&goal, &subscription, &seen.into_iter().collect()) {
                Step::Done => {
                    assert!(installed >= wanted && csv_phase == "Succeeded", "{state}");
                    done += 1;
                }
                Step::Approve(_) => {
                    assert!(
                        !is_approved && installed < wanted && next <= wanted,
                        "{state}"
                    );
                    approvals += 1;
                }
                Step::Discard { .. } => {
                    assert_eq!(discarded, None, "{state}");
                    discards += 1;
                }
                Step::MakeGroup
                | Step::Resume(_)
                | Step::ForgetPlan(_)
                | Step::Relink(_)
                | Step::Await(_)
                | Step::AwaitOlm(_)
                | Step::AwaitPods { .. }
                | Step::Fail(..) => {}
            }
        }
        assert!(done > 0 && approvals > 0 && discards > 0);
    }

    #[test]
    fn only_the_way_to_the_pinned_version_is_approved() {
        let approve = Step::Approve("plan".to_owned());
        assert_eq!(step("1.2.0", "a.v1.1.0", &[], vec![]), approve);
        assert_eq!(
            step("1.2.0", "a.v1.2.0", &["needed.v1.0.0"], vec![]),
            approve
        );
        assert_eq!(step("", "a.v1.3.0", &[], vec![]), approve);
        assert!(matches!(
            step("1.2.0", "a.v1.3.0", &[], vec![]),
            Step::Fail(..)
        ));
    }

    #[test]
    fn another_operator_is_approved_too_only_if_it_asked_for_that_version() {
        let is_approved = |seen| {
            step("1.2.0", "a.v1.2.0", &["b.v2.0.0"], seen) == Step::Approve("plan".to_owned())
        };
        assert!(is_approved(other("Manual", "2.0.0", "b.v1.0.0")));
        assert!(is_approved(other("Automatic", "", "")));
        for seen in [
            other("Manual", "1.0.0", "b.v1.0.0"),
            other("Manual", "", ""),
            other("Automatic", "", "b.v1.0.0"),
            vec![],
        ] {
            assert!(!is_approved(seen));
        }
    }
}
