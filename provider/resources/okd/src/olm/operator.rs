//! `harmony_olm_operator`.

mod decide;
mod group;
mod install;
mod lookup;
mod package;
mod pods;
mod running_plan;
mod spec;
mod steps;

pub use spec::Operator;

use super::status::{CsvStatus, InstallPlanStatus, SubscriptionStatus};
use super::{CSV, NO_OLM, PLAN, SUBSCRIPTION};
use harmony_engine::{
    Args, Change, Definition, Goal, Identity, Import, Inputs, Phase, Rendered, Report,
    ResourceType, Run, Step, imported,
};
use harmony_kubernetes::backend::{Address, Advice, Desired, Kubernetes, Live, Objects, OnCluster};
use harmony_kubernetes::wait::Cause;
use harmony_kubernetes::{Object, ObjectRef};
use harmony_workload::pod::{self, Toleration, from_literal, literal};
use harmony_workload::put;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use spec::Outputs;
use std::time::Duration;
use steps::Status;
use tfplugin::{Diagnostic, async_trait};

/// Annotations on the Subscription, for arguments that it has no field for.
const PIN: &str = "harmony/version";
const TARGETS: &str = "harmony/target-namespaces";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    /// The pinned version's CSV. OLM heeds it only while nothing is installed.
    starting_csv: Option<String>,
    /// Set, and empty, if the CSV was deleted. OLM does not install that again, so the Subscription is made anew.
    csv_lost: Option<String>,
}

fn advice() -> Vec<Advice> {
    vec![
        Advice::new(Cause::NotServed, "name", NO_OLM),
        Advice::new(
            Cause::Failed,
            "target_namespaces",
            "Set `target_namespaces` to a scope that this version supports.",
        )
        .if_it_mentions("UnsupportedOperatorGroup"),
    ]
}

fn subscription_of(address: &Address) -> ObjectRef {
    SUBSCRIPTION.named(&address.namespace, &address.name)
}

impl Operator {
    fn subscription(&self) -> ObjectRef {
        subscription_of(&self.address())
    }

    fn subscription_status(&self, all: &Live) -> SubscriptionStatus {
        SubscriptionStatus::of(all.get(&self.subscription()))
    }

    /// The plan that the Subscription names. Its name is empty if there is none.
    fn plan(&self, all: &Live) -> ObjectRef {
        PLAN.named(
            &self.namespace,
            self.subscription_status(all).install_plan_ref.name,
        )
    }

    fn lacks_current_csv(&self, all: &Live) -> bool {
        !all.has(&CSV.named(&self.namespace, self.subscription_status(all).current_csv))
    }

    fn has_lost_csv(&self, all: &Live) -> bool {
        let (status, plan) = (self.subscription_status(all), all.get(&self.plan(all)));
        let was_made = plan.status::<InstallPlanStatus>().phase == "Complete"
            && decide::installs(plan, &status.current_csv);
        was_made && self.lacks_current_csv(all)
            || self.installed(all).is_null() && !status.installed_csv.is_empty()
    }

    fn installed<'a>(&self, all: &'a Live) -> &'a Json {
        let csv = |name: &str| CSV.named(&self.namespace, name);
        all.get(&csv(self
            .subscription_status(all)
            .installed(|name| all.has(&csv(name)))))
    }

    fn address(&self) -> Address {
        Address::new(&self.namespace, &self.name)
    }

    /// The arguments that render these objects.
    fn arguments(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let subscription = live.needed(&subscription_of(address))?;
        let (spec, config) = (&subscription["spec"], subscription.at("/spec/config"));
        let installed = package::version_in(&SubscriptionStatus::of(subscription).installed_csv);
        let pin = match subscription.annotation(PIN) {
            _ if spec["installPlanApproval"] != "Manual" => None,
            "" => installed.map(|version| version.to_string()),
            pin => Some(pin.to_owned()),
        };
        let variables = config
            .items("/env")
            .iter()
            .filter(|variable| variable["valueFrom"].is_null());
        imported(&json!({
            "name": address.name, "namespace": address.namespace, "package": spec["name"].as_str().filter(|it| *it != address.name),
            "source": spec["source"], "source_namespace": spec["sourceNamespace"], "channel": spec["channel"],
            "version": pin,
            "target_namespaces": serde_json::from_str::<Json>(subscription.annotation(TARGETS)).ok(),
            "env": variables.map(|variable| (variable.text("/name"), from_literal(&variable["value"]))).collect::<Json>(),
            "node_selector": config["nodeSelector"], "toleration": Toleration::import(config),
        }))
    }
}

#[async_trait]
impl Definition for Operator {
    const TYPE: ResourceType =
        ResourceType::new("harmony_olm_operator", include_str!("operator/manual.md"));
    type Placement = OnCluster;
    type Facts = Facts;
    type Status = Status;
    type Outputs = Outputs;

    fn identity(&self, _: &Facts) -> Identity {
        // Unpacking a bundle alone may take ten minutes.
        Identity::new(self.address()).within(Duration::from_secs(30 * 60))
    }

    async fn discover(
        &self,
        cluster: &Kubernetes,
        facts: &mut Facts,
        goal: Goal,
    ) -> Result<(), Diagnostic> {
        *facts = Facts::default();
        if goal != Goal::Import
            && let Some(pin) = self.pin()
        {
            let channel = self
                .channel(&cluster.session, None)
                .await
                .map_err(|error| error.advised(&advice()))?;
            facts.starting_csv = channel.csv(pin).cloned();
        }
        Ok(())
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        let session = &run.site().backend()?.session;
        let mut all = self.read_installation(session).await?;
        match run.phase() {
            Phase::Reading => all.extend(run.live().clone()),
            _ => {
                all.add_all(session, SUBSCRIPTION.all(&self.namespace), "")
                    .await?
            }
        }
        // Only its plan shows that a CSV was deleted before OLM had recorded it. The plan is read before the CSVs, since it
        // may just be completing.
        if self.lacks_current_csv(&all) && !self.plan(&all).name.is_empty() {
            all.extend(Live::fetch_if_allowed(session, vec![self.plan(&all)]).await?);
            all.extend(self.read_installation(session).await?);
        }
        if run.phase() == Phase::BeforeDelete {
            run.status.plans_run_until = running_plan::last_end(session, &self.namespace).await?;
        }
        let (is_new, facts) = (run.is_new(), run.facts_mut());
        if is_new && facts.starting_csv.is_none() {
            facts.starting_csv = all
                .get(&self.subscription())
                .at("/spec/startingCSV")
                .as_str()
                .map(Into::into);
        }
        facts.csv_lost = self.has_lost_csv(&all).then(String::new);
        let status = self.subscription_status(&all);
        run.status
            .named_csvs
            .extend([status.installed_csv, status.current_csv]);
        run.status.all = all;
        Ok(())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        let Some((prior, facts)) = change.update().map(|it| (it.prior, it.facts)) else {
            return Ok(());
        };
        if prior.package() == self.package() {
            change.keep_in_place("package");
        }
        match prior.pin().zip(self.pin()) {
            Some((old, new)) if new < old && facts.csv_lost.is_none() => Diagnostic::invalid(
                "version",
                format!("OLM cannot go back from {old} to {new}. Destroy the resource first."),
            ),
            _ => Ok(()),
        }
    }

    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let mut spec = json!({
            "name": self.package(), "source": self.source, "sourceNamespace": self.source_namespace, "channel": self.channel,
            "installPlanApproval": if self.version.is_some() { "Manual" } else { "Automatic" },
        });
        put(&mut spec, "startingCSV", &inputs.facts.starting_csv);
        let (mut config, mut annotations, mut metadata) = (json!({}), json!({}), json!({}));
        put(
            &mut config,
            "env",
            self.env
                .iter()
                .map(|(name, value)| json!({"name": name, "value": literal(value)}))
                .collect::<Json>(),
        );
        put(&mut config, "nodeSelector", &self.node_selector);
        put(
            &mut config,
            "tolerations",
            Toleration::render(&self.toleration),
        );
        put(&mut spec, "config", config);
        put(&mut annotations, PIN, &self.version);
        put(
            &mut annotations,
            TARGETS,
            self.targets().map(|targets| json!(targets).to_string()),
        );
        put(&mut metadata, "annotations", annotations);
        let subscription = Desired::new(
            self.subscription(),
            "name",
            json!({"metadata": metadata, "spec": spec}),
        );
        let objects = Objects {
            mask: pod::mask,
            advice: advice(),
            ..Objects::single_stage(vec![subscription], Vec::new())
        };
        // A new Subscription must start from the pinned version, and not from the one that the old one started from.
        Rendered {
            lacks_facts: inputs.facts.csv_lost.is_some(),
            ..objects.into()
        }
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        Ok(run.first_pending(self.steps(run)?))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let all = &run.status.all;
        let csv = self.installed(all);
        let wanted = self.subscription_status(all).current_csv;
        let some = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let outputs = Outputs {
            installed_csv: some(csv.name()),
            installed_version: some(csv.text("/spec/version")),
            pending_csv: some(&wanted).filter(|wanted| wanted != csv.name()),
            ready: CsvStatus::of(csv).phase == "Succeeded",
        };
        Report {
            drift: self.drift(all),
            warnings: Vec::from_iter(self.failure_warning(all)),
            remains: self.remains(all),
            ..outputs.into()
        }
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        Self::arguments(&self.address(), edited).ok()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        harmony_kubernetes::backend::import::read(import, vec![subscription_of(address)], |live| {
            Self::arguments(address, live)
        })
        .await
    }
}
