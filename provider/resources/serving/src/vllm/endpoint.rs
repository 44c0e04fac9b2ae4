//! What a gateway needs to know about a model, and when that changes.

use super::credentials::API_KEY;
use super::import::{LiveWorkload, server};
use super::render::KEYED;
use super::{Facts, Vllm, autoscale, flags, pod};
use harmony_engine::{Change, Definition};
use harmony_kubernetes::backend::{Address, Live, secret_revisions_of_pods, stamps};
use harmony_kubernetes::{Object, Session, kinds, pod_template};
use harmony_workload::pod::from_literal;
use harmony_workload::settings::AllowFrom;
use harmony_workload::{remove, settings, short_digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tfplugin::Diagnostic;

/// The arguments that an [`Endpoint`] follows from, apart from those of the API key.
const ARGUMENTS: [&str; 8] = [
    "model",
    "served_model_name",
    "served_model_aliases",
    "adapters",
    "extra_args",
    "replicas",
    "autoscale",
    "allow_from",
];
const LEAST_SLOTS: u32 = 16;

/// A model, as its live objects show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    /// The names that clients may ask for: the model's, and then its adapters'.
    pub names: Vec<String>,
    /// The labels of the pods that serve it.
    pub selector: Json,
    /// How many of its pods a gateway must have room for.
    pub slots: u32,
    /// Whether it is stopped when idle.
    pub scales_to_zero: bool,
    /// With `allow_from`, the namespaces beside its own that may connect.
    pub allowed_namespaces: Option<Vec<String>>,
    pub api_key: Option<KeySource>,
}

/// Where a model's API key is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeySource {
    pub secret: String,
    pub key: String,
    /// Changes when the model's pods restart for another key. It does not follow from the key's value.
    pub version: String,
}

/// Room for the leaving pods of a rollout too. It grows in large steps, since each one restarts the gateways.
fn slots(most_replicas: u32) -> u32 {
    most_replicas
        .saturating_mul(2)
        .next_power_of_two()
        .max(LEAST_SLOTS)
}

/// The names that `vllm serve` answers to with these arguments.
pub fn served_names(words: &[String]) -> Vec<String> {
    let mut names = flags::values(words, &["--served-model-name"]);
    if names.is_empty() {
        let mut positional = words.iter().filter(|word| *word != "serve").take(1);
        names.extend(flags::value(words, &["--model"]).or(positional.next().map(String::as_str)));
    }
    let adapter = |module: &str| match serde_json::from_str::<Json>(module) {
        Ok(description) => description.text("/name").to_owned(),
        Err(_) => module.split('=').next().unwrap_or_default().to_owned(),
    };
    let adapters = flags::values(words, &["--lora-modules"])
        .into_iter()
        .map(adapter);
    names
        .into_iter()
        .map(str::to_owned)
        .chain(adapters)
        .collect()
}

impl Endpoint {
    /// `None` if there is no such model, or its Service is missing. While pods of an earlier template run, as after a failed
    /// rollout, the names of the `earlier` endpoint stay.
    pub async fn read(
        session: &Session,
        address: &Address,
        earlier: Option<&Self>,
    ) -> Result<Option<Self>, Diagnostic> {
        let Some(LiveWorkload {
            deployment,
            service,
        }) = LiveWorkload::read(session, address).await?
        else {
            return Ok(None);
        };
        // A model that was imported has no stamp until its first change.
        let made_by = service.annotation(stamps::RESOURCE).split('/').next();
        if service.is_null() || made_by.is_some_and(|it| !it.is_empty() && it != Vllm::TYPE.name) {
            return Ok(None);
        }
        let policy = kinds::NETWORK_POLICY.named(&address.namespace, &address.name);
        let companions = [autoscale::scaled_object(address), policy];
        let listed = stamps::members(&service).filter(|it| companions.contains(it));
        let live = Live::fetch(session, listed.collect()).await?;
        let [scaled_object, policy] = companions.each_ref().map(|it| live.get(it));
        let scaled_object = &scaled_object["spec"];
        let most_replicas = scaled_object["maxReplicaCount"]
            .as_i64()
            .unwrap_or(deployment.count("/spec/replicas"));

        let container = server(&deployment);
        let words: Vec<_> = container.items("/args").iter().map(from_literal).collect();
        let mut selector = service.at("/spec/selector").clone();
        // Pods without the key serve on while those with it start.
        remove(&mut selector, "", &[KEYED]);
        let source = container
            .item("/env", "name", API_KEY.variable)
            .at("/valueFrom/secretKeyRef");
        let restart_on = settings::restart_on(pod_template(&deployment));
        let mut names = served_names(&words);
        if deployment.count("/status/updatedReplicas") < deployment.count("/status/replicas") {
            let old = earlier.iter().flat_map(|it| &it.names);
            names.extend(Vec::from_iter(
                old.filter(|it| !names.contains(it)).cloned(),
            ));
        }
        let namespaces =
            |block: Json| serde_json::from_value(block["namespaces"].clone()).unwrap_or_default();
        Ok(Some(Self {
            names,
            selector,
            slots: slots(most_replicas.try_into().unwrap_or(0)),
            scales_to_zero: scaled_object["minReplicaCount"] == 0,
            allowed_namespaces: AllowFrom::import(policy).map(namespaces),
            api_key: (!source.is_null()).then(|| KeySource {
                secret: source.text("/name").to_owned(),
                key: source.text("/key").to_owned(),
                version: short_digest(&json!([secret_revisions_of_pods(&deployment), restart_on])),
            }),
        }))
    }
}

impl Vllm {
    /// The names that clients may ask for.
    pub(super) fn served_names(&self) -> Vec<String> {
        served_names(&flags::command_line(self, false))
    }

    /// Equal for two sets of arguments whose [`Endpoint`] is, unless a Secret is written.
    fn endpoint_inputs(&self, facts: &Facts) -> Json {
        let key = self.has_api_key().then(|| {
            let template = pod::template(self, facts, false);
            let variable = template.item("/spec/containers/0/env", "name", API_KEY.variable);
            json!([variable, self.restart_on, self.hf_token_wo_version])
        });
        json!([
            self.served_names(),
            slots(self.most_replicas()),
            self.autoscale.as_ref().is_some_and(|it| it.min == 0),
            self.pod.allow_from.as_ref().map(|it| &it.namespaces),
            key,
        ])
    }

    /// Whether an update may change what a gateway needs to know. The plan then leaves `id` unknown, so that a gateway
    /// which names the model follows in the same apply.
    pub(super) fn may_change_endpoint(&self, change: &Change<'_, '_, Self>) -> bool {
        let Some(update) = change.update() else {
            return false;
        };
        let mut arguments = ARGUMENTS
            .into_iter()
            .chain(self.has_api_key().then_some("restart_on"));
        // A gateway may have seen the template that a failed update has left.
        change.prior.is_some_and(|it| it.is_update_unfinished())
            || !arguments.all(|it| change.knows(it))
            || self.endpoint_inputs(update.facts) != update.prior.endpoint_inputs(update.facts)
    }
}
