//! How a replica is split across its GPUs and nodes.

use super::{Vllm, flags};
use tfplugin::Diagnostic;

const PIPELINE: &[&str] = &["--pipeline-parallel-size", "-pp"];
/// Beside tensor and pipeline parallelism, each of these multiplies the GPUs that a replica needs.
const OTHERS: [&[&str]; 2] = [
    &["--data-parallel-size", "-dp"],
    &["--prefill-context-parallel-size", "-pcp"],
];

struct Parallelism {
    /// The GPUs of a replica. Without GPUs, each pod counts as one.
    workers: u32,
    tensor: u32,
    pipeline: u32,
    others: u32,
}

impl Parallelism {
    /// Unless `words` say otherwise, several nodes are the stages of a pipeline, which needs the least of the network.
    fn of(gpus: u32, nodes: u32, tensor: Option<u32>, words: &[String]) -> Self {
        let (workers, tensor) = (gpus.max(1) * nodes, tensor.unwrap_or(gpus.max(1)));
        let others = OTHERS.map(|names| flags::number(words, names).unwrap_or(1));
        let others = others.into_iter().fold(1, u32::saturating_mul);
        let stages = workers
            .checked_div(tensor.saturating_mul(others))
            .filter(|_| nodes > 1);
        let pipeline = flags::number(words, PIPELINE)
            .or(stages)
            .unwrap_or(1)
            .max(1);
        Self {
            workers,
            tensor,
            pipeline,
            others,
        }
    }
}

pub fn parallelism_fits(
    gpus: &u32,
    nodes: &u32,
    tensor: &Option<u32>,
    words: &[String],
) -> Result<(), Diagnostic> {
    let Parallelism {
        workers,
        tensor,
        pipeline,
        others,
    } = Parallelism::of(*gpus, *nodes, *tensor, words);
    let others = others.saturating_mul(pipeline);
    let needed = tensor.saturating_mul(others);
    let argument = if others > 1 && !words.is_empty() {
        "extra_args"
    } else {
        "tensor_parallel_size"
    };
    let product = format!(
        "Tensor parallelism of {tensor} times other parallelism of {others} needs {needed} GPUs for each replica"
    );
    // Without GPUs the workers are processes on the CPU, and a pod may have any number.
    if *nodes == 1 && *gpus > 0 && needed > workers {
        let detail = format!(
            "{product}, and `gpus` is {gpus}. Raise `gpus` or `nodes`, or set a lower `tensor_parallel_size`."
        );
        return Err(Diagnostic::error("The parallelism exceeds gpus", detail).at(argument));
    }
    if *nodes > 1 && (*gpus > 0 && needed != workers || needed % nodes != 0) {
        let detail =
            format!("{product}, and its {nodes} nodes have {workers}. vLLM must use all of them.");
        return Err(
            Diagnostic::error("The parallelism does not match gpus and nodes", detail).at(argument),
        );
    }
    Ok(())
}

impl Vllm {
    /// The stages into which the model's layers are split.
    pub(super) fn pipeline_stages(&self) -> u32 {
        Parallelism::of(
            self.gpus,
            self.nodes,
            self.tensor_parallel_size,
            &self.extra_args,
        )
        .pipeline
    }

    /// The flags that all pods of a replica share.
    pub(super) fn node_flags(&self) -> Vec<String> {
        if self.nodes == 1 {
            return Vec::new();
        }
        let pipeline = format!("{}={}", PIPELINE[0], self.pipeline_stages());
        let pipeline = (!flags::has(&self.extra_args, PIPELINE)).then_some(pipeline);
        pipeline
            .into_iter()
            .chain([format!("--nnodes={}", self.nodes)])
            .collect()
    }
}
