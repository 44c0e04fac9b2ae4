//! What to do about a model that does not start.

use super::{Vllm, render};
use harmony_kubernetes::backend::Advice;
use harmony_kubernetes::wait::Cause;
use harmony_workload::pod;

impl Vllm {
    pub(super) fn advice(&self) -> Vec<Advice> {
        let grace = format!(
            "This is tolerated for {} (`scheduling_grace`), in case an autoscaler can mend it.",
            self.scheduling_grace
        );
        let unschedulable = [
            Advice::new(
                Cause::Unschedulable,
                "gpus",
                "Lower `gpus` or `replicas`, free a GPU, or change `node_selector`.",
            )
            .if_it_mentions(format!("Insufficient {}", self.gpu_resource)),
            Advice::new(
                Cause::Volume,
                "cache",
                "Check `storage_class`, `access_mode` and `size` in `cache`, or set `ephemeral = true` there.",
            ),
        ];
        let tolerated = unschedulable.into_iter().chain(pod::scheduling_advice());
        let mut advice = self.pod.advice();
        advice.extend(tolerated.map(|advice| advice.followed_by(&grace)));
        advice.extend([
Advice::new(Cause::OutOfMemory, "resources", "Raise `memory_limit` in `resources`. That is the node's memory, not the GPU's."),
Advice::new(Cause::CrashLoop, "model", "Check `model` and the arguments against the log. A gated model needs `hf_token_wo`; \
                 one that does not fit needs more `gpus` or a lower `max_model_len`."),
Advice::new(Cause::TooSlow, "startup_timeout", format!("If the download needs more than {}, raise `startup_timeout`.", self.startup_timeout)),
Advice::new(Cause::NotServed, "service_monitor", "Install the Prometheus Operator, or remove `service_monitor`.").if_it_mentions(render::SERVICE_MONITOR.name),
]);
        for (argument, secret) in [
            ("hf_token_secret", &self.hf_token_secret),
            ("api_key_secret", &self.api_key_secret),
        ] {
            let text = format!(
                "Create that Secret and key in namespace {}, or correct `{argument}`.",
                self.namespace
            );
            advice.extend(secret.as_ref().map(|secret| {
                Advice::new(Cause::Configuration, argument, text)
                    .if_it_mentions(secret.name.to_string())
            }));
        }
        if self.cache.ephemeral {
            advice.push(Advice::new(
                Cause::Evicted,
                "cache.size",
                "Raise `size` in `cache`, or free the node's disk.",
            ));
        }
        if let Some(expose) = &self.expose {
            advice.extend(expose.advice());
        }
        advice.extend(pod::advice());
        advice
    }
}
