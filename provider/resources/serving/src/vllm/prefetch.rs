//! `prefetch`: a Job that downloads the weights into the cache while the old pods still serve, and holds no GPU.

use super::credentials::API_KEY;
use super::render::{Names, selector};
use super::weights::Source;
use super::{Vllm, pod};
use harmony_engine::types::Word;
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::Desired;
use harmony_kubernetes::types::Labels;
use harmony_workload::pod::literal;
use harmony_workload::{job, put, remove};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

const POD_NAME: &str = "vllm-prefetch";

pub fn usable_prefetch(
    prefetch: &bool,
    model: &Word,
    adapters: &BTreeMap<Word, Word>,
    cache: &super::Cache,
    gpus: &u32,
    node_selector: &Labels,
) -> Result<(), Diagnostic> {
    let mut sources = [model].into_iter().chain(adapters.values()).map(Source::of);
    let detail = if !prefetch {
        return Ok(());
    } else if !sources.any(|it| matches!(it, Source::Hub(_))) {
        "It downloads from a hub, and neither `model` nor an adapter is a hub's id."
    } else if cache.ephemeral {
        "An ephemeral cache ends with its pod, so the download would be lost."
    } else if cache.is_single_node() && *gpus > 0 && node_selector.is_empty() {
        "The download asks for no GPU, so it could run on a node that has none, and bind the ReadWriteOnce cache there.\n\n\
         Set `node_selector` to labels of the GPU nodes, such as `\"nvidia.com/gpu.present\" = \"true\"`."
    } else {
        return Ok(());
    };
    Diagnostic::invalid("prefetch", detail)
}

impl Vllm {
    /// `template` is that of the model's pods.
    pub(super) fn prefetch_job(&self, template: &Json) -> Option<Desired> {
        if !self.prefetch {
            return None;
        }
        let mut template = job::template_from(template.clone(), &self.pod);
        // No Service or Deployment must take it for one of the model's pods.
        let mut labels = selector(&self.name);
        labels["app.kubernetes.io/name"] = POD_NAME.into();
        template["metadata"]["labels"] = json!(self.pod.pod_labels);
        for (key, value) in labels.as_object().into_iter().flatten() {
            template["metadata"]["labels"][key] = value.clone();
        }
        let spec = &mut template["spec"];
        remove(
            spec,
            "",
            &["terminationGracePeriodSeconds", "runtimeClassName"],
        );
        self.shrink(&mut spec["containers"][0]);
        for name in self.image_volumes().keys() {
            job::remove_volume(spec, name);
        }
        if self.gpus > 0 {
            // The cluster adds this only to pods that ask for the GPUs.
            let mut tolerations = spec.items("/tolerations").to_vec();
            tolerations.push(
                json!({"key": self.gpu_resource, "operator": "Exists", "effect": "NoSchedule"}),
            );
            spec["tolerations"] = tolerations.into();
        }
        if self.cache.is_single_node() {
            let name = json!({"key": "app.kubernetes.io/name", "operator": "In", "values": ["vllm", POD_NAME]});
            let pods = json!({"matchLabels": {"app.kubernetes.io/instance": self.name}, "matchExpressions": [name]});
            pod::join_node_of(spec, pods);
        }
        let downloads = self.downloads(spec.at("/containers/0"));
        put(spec, "containers", downloads);
        let reference = Names::at(&self.address()).prefetch;
        Some(job::render(
            reference,
            "prefetch",
            template,
            self.progress_deadline().as_secs(),
        ))
    }

    /// Takes the API key and the GPUs from the server's container. It must fit beside the old pod, so it asks for little, and
    /// that only because a quota may want a number.
    fn shrink(&self, container: &mut Json) {
        if let Some(Json::Array(variables)) = container.get_mut("env") {
            variables.retain(|it| it["name"] != API_KEY.variable);
        }
        let mut resources = self.resources.render("", 0);
        remove(container, "", &["resources"]);
        if resources != json!({}) {
            resources["requests"] = json!({"cpu": "100m", "memory": "256Mi"});
            container["resources"] = resources;
        }
    }

    /// A container for each repository.
    fn downloads(&self, server: &Json) -> Vec<Json> {
        let download = |(index, source)| {
            let Source::Hub(id) = source else {
                return None;
            };
            let revision = self.revision.iter().filter(|_| index == 0);
            // Folders hold the same weights in other formats. vLLM fetches the few small files that it needs from them.
            let words = ["download".to_owned(), id, "--exclude=*/*".to_owned()];
            let words = words
                .into_iter()
                .chain(revision.map(|it| format!("--revision={it}")));
            let mut container = server.clone();
            container["name"] = format!("download-{index}").into();
            container["command"] = json!(["hf"]);
            container["args"] = words.map(|word| literal(&word)).collect();
            Some(container)
        };
        self.sources().enumerate().filter_map(download).collect()
    }
}
