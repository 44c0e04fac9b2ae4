//! `harmony_vllm_deployment`: a served language model.

mod api_key;
mod flags;
mod import;
mod plan_warnings;
mod render;
mod rules;
mod spec;
#[cfg(test)]
mod tests;

pub use api_key::VllmApiKey;
pub use spec::Vllm;

use crate::lifecycle::{Address, Blueprint, Facts, Live, Stage, Steps};
use crate::workload::pod;
use harmony_kubernetes::ObjectRef;
use harmony_kubernetes::wait::{Cause, Rollout};
use render::{Names, PORT};
use serde_json::Value as Json;
use std::time::Duration;
use tfplugin::{Diagnostic, Model};

#[derive(Model)]
pub struct Outputs {
    /// The base URL for OpenAI clients, ending in `/v1`. Without `expose` it is `internal_url`. With `wait = false`
    /// it is null until a router has picked the host.
    #[tf(follows(expose))]
    url: Option<String>,
    /// The base URL within the cluster, ending in `/v1`.
    #[tf(follows())]
    internal_url: String,
    /// Whether all replicas, and at least one, served the current configuration at the last refresh, and any
    /// route was admitted.
    ready: bool,
}

impl Blueprint for Vllm {
    const NAME: &'static str = "harmony_vllm_deployment";
    const MANUAL: &'static str = include_str!("vllm/manual.md");
    const NEVER_TAINTED: bool = true;
    const GROUPS: &'static [&'static str] = &[crate::workload::SCC_GROUP];
    const FOLLOW_HOST: &'static [&'static str] = &["url"];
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

    fn is_resized(&self, new: &Self) -> bool {
        self.footprint() != new.footprint()
    }

    fn render(&self, facts: &Facts) -> Vec<Stage> {
        vec![render::stage(self, facts)]
    }

    fn outputs(&self, live: &Live) -> Outputs {
        let address = self.address();
        let internal_url = format!("http://{}.{}.svc:{PORT}/v1", self.name, self.namespace);
        let url = match &self.expose {
            Some(expose) => expose.origin(&address, live).map(|origin| origin + "/v1"),
            None => Some(internal_url.clone()),
        };
        let deployment = live.get(&Names::at(&address).deployment);
        let serves = self.replicas > 0 && !deployment.is_null() && Rollout::is_complete(deployment);
        Outputs {
            url,
            internal_url,
            ready: serves
                && self
                    .expose
                    .iter()
                    .all(|expose| expose.is_ready(&address, live)),
        }
    }

    fn parts(address: &Address) -> Vec<ObjectRef> {
        import::parts(address)
    }

    fn import(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        import::arguments(address, live)
    }

    fn learn(address: &Address, live: &Live, facts: &mut Facts) {
        import::learn(live.get(&Names::at(address).deployment), facts);
    }

    fn relearn(&self, live: &Live, facts: &mut Facts) {
        import::learn_class(
            live.get(&Names::at(&self.address()).claim),
            self.cache.storage_class.is_some(),
            facts,
        );
    }

    fn changes_nothing(&self, new: &Self, facts: &Facts) -> Vec<&'static str> {
        let is_met = |class: &String| {
            new.cache
                .storage_class
                .as_ref()
                .is_none_or(|wanted| ***wanted == **class)
        };
        facts
            .get(render::CLASS)
            .is_some_and(is_met)
            .then_some("cache.storage_class")
            .into_iter()
            .collect()
    }

    fn mask(object: &mut Json, mask: &mut dyn FnMut(&mut Json)) {
        render::mask(object, mask);
    }

    /// Past the progress deadline, whose error says more, for each replica in turn.
    fn timeout(&self) -> Duration {
        (self.progress_deadline() + Duration::from_secs(300)) * self.replicas.max(1)
    }

    fn advise(&self, cause: Cause, detail: &str) -> Option<(&'static str, String)> {
        let grace_note = format!(
            "This is tolerated for {} (`scheduling_grace`), in case an autoscaler can mend it.",
            self.scheduling_grace
        );
        let mentions = |words: &str| detail.contains(words);
        let names = |secret: &Option<pod::SecretKey>| {
            secret.as_ref().is_some_and(|secret| mentions(&secret.name))
        };
        let (argument, advice) = match cause {
            Cause::Unschedulable if mentions(&format!("Insufficient {}", self.gpu_resource)) => {
                ("gpus", format!("Lower `gpus` or `replicas`, free a GPU, or change `node_selector`. {grace_note}"))
            }
            Cause::Unschedulable => pod::advise(cause, detail).map(|(argument, advice)| (argument, format!("{advice} {grace_note}")))?,
            Cause::Volume => (
                "cache",
                format!("Check `storage_class`, `access_mode` and `size` in `cache`, or set `ephemeral = true` there. {grace_note}"),
            ),
            Cause::ImagePull => pod::advise(cause, detail).map(|(argument, advice)| (argument, advice.to_owned()))?,
            Cause::Configuration if names(&self.hf_token_secret) || names(&self.api_key_secret) => {
                let argument = if names(&self.hf_token_secret) { "hf_token_secret" } else { "api_key_secret" };
                (argument, format!("Create that Secret and key in namespace {}, or correct `{argument}`.", self.namespace))
            }
            Cause::OutOfMemory => ("resources", "Raise `memory_limit` in `resources`. That is the node's memory, not the GPU's.".to_owned()),
            Cause::CrashLoop => (
                "model",
                "Check `model` and the arguments against the log. A gated model needs `hf_token_wo`; one that does not \
                 fit needs more `gpus` or a lower `max_model_len`."
                    .to_owned(),
            ),
            Cause::Evicted if self.cache.ephemeral => ("cache.size", "Raise `size` in `cache`, or free the node's disk.".to_owned()),
            Cause::TooSlow => ("startup_timeout", format!("If the download needs more than {}, raise `startup_timeout`.", self.startup_timeout)),
            Cause::NotServed if mentions(render::SERVICE_MONITOR.name) => {
                ("service_monitor", "Install the Prometheus Operator, or remove `service_monitor`.".to_owned())
            }
            Cause::RouteRefused | Cause::NotServed => self.expose.as_ref()?.advise(cause),
            Cause::Pending | Cause::Unseen | Cause::Starting | Cause::Configuration | Cause::PodsRefused | Cause::Evicted | Cause::Failed => return None,
        };
        Some((argument, advice))
    }
}
