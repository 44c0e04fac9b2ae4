//! `harmony_olm_operator`.

mod decide;
mod group;
mod lookup;
mod package;
mod spec;
mod steps;

pub use spec::Operator;

use super::{CSV, NO_OLM, SUBSCRIPTION};
use crate::lifecycle::{Address, Blueprint, Desired, Facts, Live, Stage, Steps, imported};
use crate::workload::pod::{self, Toleration, from_literal, literal};
use crate::workload::put;
use harmony_kubernetes::wait::Cause;
use harmony_kubernetes::{Object, ObjectRef};
use serde_json::{Value as Json, json};
use spec::Outputs;
use std::time::Duration;
use tfplugin::Diagnostic;

/// Annotations on the Subscription, for arguments that it has no field for.
const PIN: &str = "harmony/version";
const TARGETS: &str = "harmony/target-namespaces";
/// The fact that names the pinned version's CSV. OLM heeds it only while nothing is installed.
const STARTING_CSV: &str = "starting_csv";

/// The fact that its CSV was deleted. OLM does not install that again, so the Subscription is made anew.
const CSV_LOST: &str = "csv_lost";

fn subscription_of(address: &Address) -> ObjectRef {
    SUBSCRIPTION.named(&address.namespace, &address.name)
}

impl Operator {
    fn subscription(&self) -> ObjectRef {
        subscription_of(&self.address())
    }

    fn has_lost_csv(&self, all: &Live) -> bool {
        !all.get(&self.subscription())
            .text("/status/installedCSV")
            .is_empty()
            && self.installed(all).is_null()
    }

    fn installed<'a>(&self, all: &'a Live) -> &'a Json {
        all.get(&CSV.named(
            &self.namespace,
            all.get(&self.subscription()).text("/status/installedCSV"),
        ))
    }
}

impl Blueprint for Operator {
    const NAME: &'static str = "harmony_olm_operator";
    const MANUAL: &'static str = include_str!("operator/manual.md");
    type Outputs = Outputs;

    fn address(&self) -> Address {
        Address {
            namespace: self.namespace.to_string(),
            name: self.name.to_string(),
        }
    }

    fn steps(&self) -> &dyn Steps {
        self
    }

    fn render(&self, facts: &Facts) -> Vec<Stage> {
        let mut spec = json!({
            "name": self.package(), "source": self.source, "sourceNamespace": self.source_namespace, "channel": self.channel,
            "installPlanApproval": if self.version.is_some() { "Manual" } else { "Automatic" },
        });
        put(&mut spec, "startingCSV", facts.get(STARTING_CSV));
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
        vec![Stage {
            objects: vec![subscription],
            ready: Vec::new(),
        }]
    }

    fn outputs(&self, all: &Live) -> Outputs {
        let (csv, wanted) = (
            self.installed(all),
            all.get(&self.subscription()).text("/status/currentCSV"),
        );
        let some = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Outputs {
            installed_csv: some(csv.name()),
            installed_version: some(csv.text("/spec/version")),
            pending_csv: some(wanted).filter(|wanted| wanted != csv.name()),
            ready: csv.text("/status/phase") == "Succeeded",
        }
    }

    fn parts(address: &Address) -> Vec<ObjectRef> {
        vec![subscription_of(address)]
    }

    fn import(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let subscription = live.needed(&subscription_of(address))?;
        let (spec, config) = (&subscription["spec"], subscription.at("/spec/config"));
        let installed = || {
            package::version_in(subscription.text("/status/installedCSV"))
                .map(|version| version.to_string())
        };
        let pin = Some(subscription.annotation(PIN).to_owned())
            .filter(|pin| !pin.is_empty())
            .or_else(installed);
        let variables = config
            .items("/env")
            .iter()
            .filter(|variable| variable["valueFrom"].is_null());
        imported(&json!({
            "name": address.name, "namespace": address.namespace, "package": spec["name"].as_str().filter(|it| *it != address.name),
            "source": spec["source"], "source_namespace": spec["sourceNamespace"], "channel": spec["channel"],
            "version": pin.filter(|_| spec["installPlanApproval"] == "Manual"),
            "target_namespaces": serde_json::from_str::<Json>(subscription.annotation(TARGETS)).ok(),
            "env": variables.map(|variable| (variable.text("/name"), from_literal(&variable["value"]))).collect::<Json>(),
            "node_selector": config["nodeSelector"], "toleration": Toleration::import(config),
        }))
    }

    fn learn(address: &Address, live: &Live, facts: &mut Facts) {
        if let Some(name) = live
            .get(&subscription_of(address))
            .at("/spec/startingCSV")
            .as_str()
        {
            facts
                .entry(STARTING_CSV.to_owned())
                .or_insert_with(|| name.to_owned());
        }
    }

    fn relearn(&self, all: &Live, facts: &mut Facts) {
        facts.remove(CSV_LOST);
        facts.extend(
            self.has_lost_csv(all)
                .then(|| (CSV_LOST.to_owned(), String::new())),
        );
    }

    /// It must start again from the pinned version, and not from the one that it once started from.
    fn lacks_facts(&self, facts: &Facts) -> bool {
        facts.contains_key(CSV_LOST)
    }

    fn changes_nothing(&self, new: &Self, _: &Facts) -> Vec<&'static str> {
        (self.package() == new.package())
            .then_some("package")
            .into_iter()
            .collect()
    }

    fn check_update(&self, new: &Self) -> Result<(), Diagnostic> {
        match self.version.as_ref().zip(new.version.as_ref()) {
            Some((old, new)) if new.0.0 < old.0.0 => Diagnostic::invalid(
                "version",
                format!("OLM cannot go back from {old} to {new}. Destroy the resource first."),
            ),
            _ => Ok(()),
        }
    }

    fn mask(subscription: &mut Json, mask: &mut dyn FnMut(&mut Json)) {
        pod::mask(subscription, mask);
    }

    /// Unpacking a bundle alone may take ten minutes.
    fn timeout(&self) -> Duration {
        Duration::from_secs(30 * 60)
    }

    fn advise(&self, cause: Cause, detail: &str) -> Option<(&'static str, String)> {
        match cause {
            Cause::NotServed => Some(("name", NO_OLM.to_owned())),
            Cause::Failed if detail.contains("UnsupportedOperatorGroup") => Some((
                "target_namespaces",
                "Set `target_namespaces` to a scope that this version supports.".to_owned(),
            )),
            _ => None,
        }
    }
}
