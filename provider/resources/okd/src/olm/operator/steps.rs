//! Installing and uninstalling.

use super::decide::installed_version;
use super::install::Installation;
use super::package::Channel;
use super::{Operator, group};
use crate::olm::status::CsvStatus;
use crate::olm::{CSV, GROUP, SUBSCRIPTION};
use harmony_engine::{Phase, Run, Step};
use harmony_kubernetes::backend::{Error, Live, actions};
use harmony_kubernetes::{Object, Session};
use semver::Version;
use serde_json::Value as Json;
use std::collections::BTreeSet;
use std::time::Instant;
use tfplugin::Diagnostic;

/// Annotation on a CSV: the Subscription whose destroy has begun. It outlives that, so a killed destroy can go on.
const UNINSTALLING: &str = "terraform-provider-harmony/uninstalling";
/// OLM copies a CSV into every namespace that its operator watches.
pub const NO_COPIES: &str = "!olm.copiedFrom";
const DELETE_SUBSCRIPTION: &str = "delete the Subscription that has lost its CSV";

/// What a run knows of the installation.
#[derive(Default)]
pub struct Status {
    /// The namespace's CSVs and OperatorGroups, and the Subscription. For a change, all Subscriptions.
    pub all: Live,
    /// What the catalog offers, once a change has asked.
    pub channel: Option<Channel>,
    /// The CSVs that the Subscription has named during this run. An InstallPlan that OLM has begun can make one of them
    /// after the run has deleted the Subscription.
    pub named_csvs: BTreeSet<String>,
    /// In a destroy: until when OLM may still be executing an InstallPlan of the namespace.
    pub plans_run_until: Option<Instant>,
}

impl Operator {
    pub(super) fn pin(&self) -> Option<&Version> {
        self.version.as_ref().map(|pin| &pin.0.version)
    }

    /// The label that OLM gives all that belongs to the package's installation in a namespace.
    pub(super) fn package_label(&self, namespace: &str) -> String {
        let name = format!("{:.63}", format!("{}.{namespace}", self.package()));
        format!(
            "operators.coreos.com/{}",
            name.trim_end_matches(['.', '_', '-'])
        )
    }

    /// The CSVs of the package, also those that no Subscription names.
    fn csvs<'a>(&self, status: &'a Status) -> Vec<&'a Json> {
        let label = self.package_label(&self.namespace);
        status
            .all
            .of(CSV)
            .filter(|csv| {
                status.named_csvs.contains(csv.name())
                    || self.is_uninstalling(csv)
                    || csv["metadata"]["labels"].get(&label).is_some()
            })
            .collect()
    }

    fn is_uninstalling(&self, csv: &Json) -> bool {
        csv.annotation(UNINSTALLING) == &**self.name
    }

    /// The namespace's CSVs and OperatorGroups.
    pub(super) async fn read_installation(&self, session: &Session) -> Result<Live, Error> {
        let mut all = Live::default();
        all.add_all(session, CSV.all(&self.namespace), NO_COPIES)
            .await?;
        all.add_all(session, GROUP.all(&self.namespace), "").await?;
        Ok(all)
    }

    pub(super) fn drift(&self, all: &Live) -> Vec<String> {
        let (groups, installed): (Vec<_>, _) = (
            all.of(GROUP).map(group::scope_of).collect(),
            self.installed(all),
        );
        let group = match &groups[..] {
            [scope] => self
                .targets()
                .filter(|asked| asked != scope)
                .map(|_| format!("The OperatorGroup targets {scope:?}.")),
            _ => Some(format!(
                "The namespace has {} OperatorGroups.",
                groups.len()
            )),
        };
        let version = self
            .pin()
            .filter(|pin| installed_version(installed).as_ref() != Some(pin))
            .map(|_| match installed.name() {
                "" => "No version is installed.".to_owned(),
                name => format!("{name} is installed."),
            });
        let uninstalling = all
            .of(CSV)
            .any(|csv| self.is_uninstalling(csv))
            .then(|| "A destroy did not finish.".to_owned());
        let version = self
            .has_lost_csv(all)
            .then(|| "Its ClusterServiceVersion was deleted.".to_owned())
            .or(version);
        group
            .into_iter()
            .chain(version)
            .chain(uninstalling)
            .collect()
    }

    pub(super) fn failure_warning(&self, all: &Live) -> Option<Diagnostic> {
        let csv = self.installed(all);
        let status = CsvStatus::of(csv);
        (status.phase == "Failed" || status.reason == "RequirementsNotMet").then(|| {
            Diagnostic::warning(format!("{} has failed", csv.name()), status.explanation())
        })
    }

    /// Whether a destroy has work to do although the Subscription is gone.
    pub(super) fn remains(&self, all: &Live) -> bool {
        let is_group_idle =
            all.has(&group::ours(&self.namespace)) && all.of(CSV).all(Object::is_terminating);
        is_group_idle || all.of(CSV).any(|csv| self.is_uninstalling(csv))
    }

    pub(super) fn steps(&self, run: &Run<'_, Self>) -> Result<Vec<Step<Self>>, Diagnostic> {
        let all = &run.status.all;
        Ok(match run.phase() {
            Phase::BeforeWrite => self.steps_before_write(run)?,
            Phase::AfterWrite => vec![Step::act("install the version", Installation::Install)],
            Phase::BeforeDelete => self
                .csvs(&run.status)
                .into_iter()
                .map(|csv| self.mark(csv, self.name.to_string().into()))
                .collect(),
            Phase::AfterDelete => {
                let pause =
                    |end| Step::act("let the InstallPlans end", Installation::PauseUntil(end));
                let mut steps = Vec::from_iter(run.status.plans_run_until.map(pause));
                steps.extend(self.delete_csvs(&self.csvs(&run.status), run.wait()));
                let group = group::ours(&self.namespace);
                if all.has(&group)
                    && all
                        .of(SUBSCRIPTION)
                        .chain(all.of(CSV))
                        .all(Object::is_terminating)
                {
                    let group = [(group.clone(), all.get(&group).clone())]
                        .into_iter()
                        .collect();
                    steps.push(actions::delete_dependents(
                        "delete the OperatorGroup",
                        group,
                        false,
                    ));
                }
                steps
            }
            Phase::Reading => Vec::new(),
        })
    }

    fn steps_before_write(&self, run: &Run<'_, Self>) -> Result<Vec<Step<Self>>, Diagnostic> {
        let all = &run.status.all;
        let (package, installed) = (self.package(), installed_version(self.installed(all)));
        if let Some((pin, installed)) = self
            .pin()
            .zip(installed.as_ref())
            .filter(|(pin, installed)| pin < installed)
        {
            let detail = format!(
                "{installed} is installed, and OLM cannot go back to {pin}. Pin {installed}, or destroy the resource first. \
                 After an upgrade whose pods do not start, delete the CSVs of both versions and apply again."
            );
            return Err(
                Diagnostic::error(format!("{package} cannot be downgraded"), detail).at("version"),
            );
        }
        if let Some(other) = all
            .of(SUBSCRIPTION)
            .find(|other| other["spec"]["name"] == package && other.name() != &**self.name)
        {
            let detail = format!(
                "Subscription {} in that namespace has it. Set `name` to that, and import it.",
                other.name()
            );
            return Err(
                Diagnostic::error(format!("{package} is already subscribed to"), detail).at("name"),
            );
        }
        let Some(channel) = &run.status.channel else {
            return Ok(vec![Step::act(
                "look up the channel",
                Installation::LookUpChannel(installed),
            )]);
        };
        let (csvs, mut steps) = (self.csvs(&run.status), Vec::new());
        // OLM may not have labelled it yet.
        let in_channel = all
            .of(CSV)
            .filter(|csv| channel.versions.contains_key(csv.name()) && !csv.is_terminating());
        // The Subscription is deleted only while the package has no CSV, so OLM has only just made such a CSV.
        let is_late = |csv: &Json| {
            run.has_taken(DELETE_SUBSCRIPTION) && run.status.named_csvs.contains(csv.name())
        };
        let orphan = csvs
            .iter()
            .copied()
            .chain(in_channel)
            .find(|csv| !self.is_uninstalling(csv) && !is_late(csv));
        let must_remake = self.has_lost_csv(all);
        if all.has(&self.subscription()) && !must_remake {
            steps.extend(
                csvs.into_iter()
                    .filter(|csv| self.is_uninstalling(csv))
                    .map(|csv| self.mark(csv, Json::Null)),
            );
        } else if let Some(orphan) = orphan {
            let detail = format!(
                "No Subscription names it, and OLM installs nothing beside it. Its CRDs and their objects stay if you delete it:\n\n  \
                 kubectl delete csv --namespace {} {}",
                self.namespace,
                orphan.name()
            );
            return Err(Diagnostic::error(
                format!("{} is left from an earlier installation", orphan.name()),
                detail,
            ));
        } else if !csvs.is_empty() {
            steps.extend(self.delete_csvs(&csvs, true));
        }
        steps.push(Step::act(
            "choose the OperatorGroup",
            Installation::EnsureGroup,
        ));
        // This comes last, so that nothing refuses the apply after it.
        if must_remake {
            steps.push(actions::remake(DELETE_SUBSCRIPTION, self.subscription()));
        }
        Ok(steps)
    }

    /// Sets or, with null, removes the annotation [`UNINSTALLING`].
    fn mark(&self, csv: &Json, value: Json) -> Step<Self> {
        let csv = CSV.named(&self.namespace, csv.name());
        actions::amend(format!("mark {csv}"), csv, move |csv| {
            csv["metadata"]["annotations"][UNINSTALLING] = value.clone()
        })
    }

    /// The second step gets its CSVs from the observation after the first.
    fn delete_csvs(&self, csvs: &[&Json], wait: bool) -> Vec<Step<Self>> {
        let delete = |step| {
            let csvs = csvs
                .iter()
                .map(|&csv| (CSV.named(&self.namespace, csv.name()), csv.clone()));
            actions::delete_dependents(step, csvs.collect(), wait)
        };
        let mut steps = vec![delete("delete the CSVs")];
        if csvs.iter().any(|csv| !csv.is_terminating()) {
            steps.push(delete("delete the CSVs that OLM has made again"));
        }
        steps
    }
}
