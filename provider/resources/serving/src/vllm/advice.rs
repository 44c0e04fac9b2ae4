//! What to do about a model that does not start.

use super::Vllm;
use super::spec::RolloutStrategy;
use crate::monitor::ServiceMonitor;
use harmony_kubernetes::backend::Advice;
use harmony_kubernetes::kinds;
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
                match self.rollout {
                    RolloutStrategy::Recreate => "Lower `gpus` or `replicas`, free a GPU, or change `node_selector`.",
                    RolloutStrategy::Surge => "`rollout = \"surge\"` needs the GPUs for one more replica, on the old pod's node if the \
                        cache is ReadWriteOnce. Free them, or use \"recreate\". Any old pods go on serving.",
                },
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
        let memory =
            "Raise `memory_limit` in `resources`. That is the node's memory, not the GPU's.";
        let crash = "Check `model` and the arguments against the log. A gated model needs `hf_token_wo`; one that does not \
                     fit needs more `gpus` or a lower `max_model_len`.";
        let slow = format!(
            "If the download needs more than {}, raise `startup_timeout`.",
            self.startup_timeout
        );
        let download = "Check `model`, `revision` and `adapters` against the log. A gated model needs `hf_token_wo`. The pods are as they were.";
        let keda = "Install KEDA, which OKD's catalogue calls the Custom Metrics Autoscaler, or remove `autoscale`.";
        advice.extend([
            Advice::new(Cause::OutOfMemory, "resources", memory),
            Advice::new(Cause::CrashLoop, "model", crash),
            Advice::new(Cause::TooSlow, "startup_timeout", slow),
            Advice::new(Cause::Failed, "prefetch", download).if_it_mentions("BackoffLimitExceeded"),
            Advice::new(Cause::NotServed, "autoscale", keda)
                .if_it_mentions(kinds::SCALED_OBJECT.name),
            Advice::new(Cause::NotServed, "autoscale", keda)
                .if_it_mentions("TriggerAuthentication"),
            Advice::new(
                Cause::NotServed,
                "nodes",
                "Install the LeaderWorkerSet controller, or set `nodes = 1`.",
            )
            .if_it_mentions(kinds::LEADER_WORKER_SET.name),
            ServiceMonitor::advice(),
        ]);
        for reference in self.image_volumes().into_values() {
            let text =
                "Check that image of weights. A private registry needs `image_pull_secrets`.";
            advice.push(Advice::new(Cause::ImagePull, "model", text).if_it_mentions(reference));
        }
        if let Some(secret) = self.s3.as_ref().and_then(|it| it.secret.as_ref()) {
            let text = "Create that Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or correct `secret` in `s3`.";
            advice.push(
                Advice::new(Cause::Configuration, "s3.secret", text)
                    .if_it_mentions(secret.to_string()),
            );
        }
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
