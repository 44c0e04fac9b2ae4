//! Subscriptions and InstallPlans. As in OLM, a namespace is resolved as a whole into one plan, one manual Subscription
//! makes that manual, and a CSV outlives its Subscription and then blocks the next.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::packages::{self, Package};
use crate::kubectl::{Kubectl, kind, name_of, namespace_of};
use crate::sandbox::stand_in::{StandIn, condition, now, owned_by};
use crate::{items, random_hex, text};

/// Each pass takes everything one step further.
const PASS: Duration = Duration::from_millis(300);

pub(super) fn start(kubectl: Kubectl) -> StandIn {
    let mut passes = HashMap::<String, Instant>::new();
    StandIn::start(
        kubectl.watch(kind::SUBSCRIPTION),
        move |subscription, _, _| {
            let namespace = namespace_of(subscription);
            let last = passes
                .entry(namespace.to_owned())
                .or_insert_with(Instant::now);
            if last.elapsed() < PASS {
                return Ok(());
            }
            *last = Instant::now();
            let list = |kind| kubectl.list(kind, namespace);
            let (subscriptions, plans) = (list(kind::SUBSCRIPTION)?, list(kind::INSTALL_PLAN)?);
            let pass = Pass {
                kubectl: &kubectl,
                namespace,
                subscriptions,
                plans,
                csvs: list(kind::CSV)?,
                groups: list(kind::OPERATOR_GROUP)?,
            };
            if !pass.note_installed()? && !pass.execute_plans()? {
                pass.resolve()?;
            }
            Ok(())
        },
    )
}

struct Pass<'a> {
    kubectl: &'a Kubectl,
    namespace: &'a str,
    subscriptions: Vec<Value>,
    plans: Vec<Value>,
    csvs: Vec<Value>,
    groups: Vec<Value>,
}

fn named<'a>(objects: &'a [Value], name: &Value) -> Option<&'a Value> {
    objects.iter().find(|object| name == name_of(object))
}

impl Pass<'_> {
    fn report(&self, subscription: &Value, mut status: Value) -> Result<()> {
        status["lastUpdated"] = now().into();
        self.kubectl.set_status(subscription, &status).map(drop)
    }

    /// Tells whether the pass ends here.
    fn note_installed(&self) -> Result<bool> {
        let mut changed = false;
        for subscription in &self.subscriptions {
            let status = &subscription["status"];
            let exists = |field: &&str| named(&self.csvs, &status[field]).is_some();
            // The status goes on naming a CSV that was deleted.
            let installed = ["currentCSV", "installedCSV"]
                .into_iter()
                .find(exists)
                .map_or(&Value::Null, |field| &status[field]);
            let plan = named(&self.plans, &status["installPlanRef"]["name"]);
            // Nothing is installed again while the completed plan is referred to.
            if installed.is_null() && status["installedCSV"].is_string() {
                return Ok(true);
            }
            let is_void =
                status["currentCSV"].is_string() && !exists(&"currentCSV") && plan.is_none();
            if is_void {
                self.report(
                    subscription,
                    json!({ "installedCSV": installed, "currentCSV": null, "installPlanRef": null, "state": null }),
                )?;
            } else if *installed != status["installedCSV"] {
                self.report(
                    subscription,
                    json!({ "installedCSV": installed, "state": "AtLatestKnown" }),
                )?;
            } else {
                continue;
            }
            changed = true;
        }
        Ok(changed)
    }

    fn execute_plans(&self) -> Result<bool> {
        let is_due = |plan: &&Value| {
            plan["spec"]["approved"] == true
                && !matches!(text(&plan["status"]["phase"]), "Complete" | "Failed")
        };
        let Some(plan) = self
            .plans
            .iter()
            .find(is_due)
            .filter(|_| self.groups.len() == 1)
        else {
            return Ok(false);
        };
        let mut names = items(&plan["spec"]["clusterServiceVersionNames"]);
        // The real one tries again for a minute, and not just once.
        let mut status = match names.try_for_each(|name| self.create_bundle(text(name))) {
            Ok(()) => json!({ "phase": "Complete", "message": null }),
            Err(error) if plan["status"]["message"].is_null() => {
                json!({ "phase": "Installing", "message": format!("retrying execution due to error: {error}") })
            }
            Err(error) => {
                let failed = condition(
                    "Installed",
                    false,
                    "InstallComponentFailed",
                    &error.to_string(),
                    &now(),
                );
                json!({ "phase": "Failed", "message": error.to_string(), "conditions": [failed] })
            }
        };
        status["catalogSources"] = json!([]);
        self.kubectl.set_status(plan, &status).map(|_| true)
    }

    /// The CSV comes first, and so exists even if a later step fails.
    fn create_bundle(&self, csv: &str) -> Result<()> {
        let (package, version) = Package::of(csv).context("a plan names an unknown CSV")?;
        let label = format!("operators.coreos.com/{}.{}", package.name, self.namespace);
        let old = self
            .csvs
            .iter()
            .rfind(|it| it["metadata"]["labels"].get(&label).is_some());
        let mut bundle = package.bundle(version);
        bundle
            .iter_mut()
            .for_each(|it| it["metadata"]["namespace"] = self.namespace.into());
        (
            bundle[0]["metadata"]["labels"],
            bundle[0]["spec"]["replaces"],
        ) = (json!({ label: "" }), json!(old.map(name_of)));
        let owner = match named(&self.csvs, &csv.into()) {
            Some(existing) => existing.clone(),
            None => self.kubectl.create(&bundle[0])?,
        };
        for object in &bundle[1..] {
            let missing = || {
                format!(
                    "Unable to find GVK in discovery: {} {}",
                    text(&object["apiVersion"]),
                    text(&object["kind"])
                )
            };
            self.kubectl.apply(object).with_context(missing)?;
        }
        let metadata = json!({ "namespace": self.namespace, "name": package.name, "ownerReferences": owned_by(&owner) });
        self.kubectl
            .apply(&json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata }))
            .map(drop)
    }

    /// The CSV that a Subscription should have next, or why it cannot be resolved.
    fn next(&self, subscription: &Value) -> Result<String, String> {
        let spec = &subscription["spec"];
        let is_it = |package: &&Package| {
            spec["name"] == package.name
                && spec["channel"]
                    .as_str()
                    .is_none_or(|it| it == package.channel)
        };
        let package = packages::ALL
            .iter()
            .find(is_it)
            .ok_or(format!("no operators found in package {}", spec["name"]))?;
        let mut own = self.csvs.iter().filter(|csv| {
            Package::of(name_of(csv)).is_some_and(|(its, _)| its.name == package.name)
        });
        match (
            subscription["status"]["installedCSV"].as_str(),
            own.next(),
            spec["startingCSV"].as_str(),
        ) {
            (Some(installed), ..) => Ok(package.after(installed)),
            (None, Some(orphan), _) => Err(format!(
                "clusterserviceversion {} exists and is not referenced by a subscription",
                name_of(orphan)
            )),
            (None, None, Some(name)) => Package::of(name)
                .map(|_| name.to_owned())
                .ok_or(format!("no operators found with name {name}")),
            (None, None, None) => Ok(package.head()),
        }
    }

    fn resolve(&self) -> Result<()> {
        let mut wanted = Vec::new();
        for subscription in &self.subscriptions {
            match self.next(subscription) {
                Ok(next) if subscription["status"]["installedCSV"] != next => {
                    wanted.push((subscription, next))
                }
                Ok(next) if subscription["status"]["currentCSV"] != next => {
                    self.report(subscription, json!({ "currentCSV": next }))?
                }
                Ok(_) => {}
                Err(message) => {
                    let failed = condition(
                        "ResolutionFailed",
                        true,
                        "ConstraintsNotSatisfiable",
                        &message,
                        &now(),
                    );
                    return self.report(subscription, json!({ "conditions": [failed] }));
                }
            }
        }
        let changed: Vec<_> = wanted
            .iter()
            .filter(|(subscription, next)| subscription["status"]["currentCSV"] != *next)
            .collect();
        let Some((owner, _)) = changed.first() else {
            return Ok(());
        };
        let is_manual = self
            .subscriptions
            .iter()
            .any(|subscription| subscription["spec"]["installPlanApproval"] == "Manual");
        let name = format!("install-{}", random_hex(3)?);
        self.kubectl.create(&json!({
            "apiVersion": "operators.coreos.com/v1alpha1", "kind": "InstallPlan",
            "metadata": { "namespace": self.namespace, "name": name, "ownerReferences": owned_by(owner) },
            "spec": {
                "approval": if is_manual { "Manual" } else { "Automatic" }, "approved": !is_manual,
                "clusterServiceVersionNames": wanted.iter().map(|(_, next)| next).collect::<Vec<_>>(),
            },
        }))?;
        changed.into_iter().try_for_each(|(subscription, next)| {
            let reference = json!({ "namespace": self.namespace, "name": name });
            self.report(subscription, json!({ "currentCSV": next, "installPlanRef": reference, "state": "UpgradePending", "conditions": null }))
        })
    }
}
