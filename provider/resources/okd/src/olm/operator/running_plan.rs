//! An InstallPlan that OLM may still be executing. It makes a missing CSV again, also after the Subscription is gone.

use crate::olm::PLAN;
use crate::olm::status::InstallPlanStatus;
use harmony_kubernetes::{Error, Object, Session};
use jiff::Timestamp;
use serde_json::Value as Json;
use std::time::{Duration, Instant};

/// OLM executes a plan from its cache, and so sometimes once more just after completing it. A busy OLM took up to
/// three seconds from the start of an execution to the CSV.
const EXECUTION: Duration = Duration::from_secs(10);

/// Until when OLM may be executing a plan in the namespace. `None` if it has ended them all, or if they may not be read.
///
/// All plans count, since one that OLM made for another Subscription can install this one's CSV too.
pub async fn last_end(session: &Session, namespace: &str) -> Result<Option<Instant>, Error> {
    let plans = match session.list(&PLAN.all(namespace)).await {
        Err(error) if error.is_forbidden() || error.is_not_served() => Vec::new(),
        plans => plans?,
    };
    let longest = plans
        .iter()
        .map(|plan| time_left(plan, Timestamp::now()))
        .max();
    Ok(longest
        .filter(|left| !left.is_zero())
        .map(|left| Instant::now() + left))
}

/// For how long from `now` this plan may still make its CSV, if it is deleted now.
fn time_left(plan: &Json, now: Timestamp) -> Duration {
    let end = plan
        .item("/status/conditions", "type", "Installed")
        .text("/lastTransitionTime")
        .parse();
    match (&*plan.status::<InstallPlanStatus>().phase, end) {
        ("Installing", _) => EXECUTION,
        // The cluster's clock may be ahead of ours.
        ("Complete" | "Failed", Ok(end)) => {
            EXECUTION.saturating_sub(now.duration_since(end).try_into().unwrap_or_default())
        }
        _ => Duration::ZERO,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_a_running_or_just_ended_plan_is_waited_for() {
        let now = "2027-01-01T12:00:00Z".parse().unwrap();
        for (phase, time, seconds) in [
            ("Installing", "11:00:00", 10),
            ("Complete", "11:59:57", 7),
            ("Failed", "11:59:57", 7),
            ("Complete", "11:59:00", 0),
            ("Complete", "13:00:00", 10),
            ("RequiresApproval", "12:00:00", 0),
        ] {
            let condition =
                json!({"type": "Installed", "lastTransitionTime": format!("2027-01-01T{time}Z")});
            let plan = json!({"status": {"phase": phase, "conditions": [condition]}});
            assert_eq!(
                time_left(&plan, now).as_secs(),
                seconds,
                "{phase} at {time}"
            );
        }
        assert_eq!(time_left(&Json::Null, now), Duration::ZERO);
    }
}
