//! What the provider renders into a pod, against the real vLLM: the prefetch, the probe and the ways of stopping.

use std::process::Command;

use acceptance_tests::node::run;
use acceptance_tests::{Running, text};
use anyhow::{Result, ensure};
use serde_json::Value;

use crate::image::UNKNOWN_IMAGE;
use crate::platform::Platform;
use crate::weights::CHAT_MODEL_IN_S3;

pub fn a_second_plan_is_empty(platform: &Platform) -> Result<()> {
    platform.workspace.expect_no_changes().map(drop)
}

pub fn the_server_uses_what_the_prefetch_downloaded(platform: &Platform) -> Result<()> {
    let (downloaders, pod) = (platform.weights.downloaders()?, platform.pod("chat")?);
    let server = text(&pod["status"]["podIP"]);
    ensure!(
        matches!(&downloaders[..], [only] if only != server),
        "the weights went to {downloaders:?}, and the server is at {server}"
    );
    Ok(())
}

pub fn the_liveness_probe_passes_until_the_engine_freezes(platform: &Platform) -> Result<()> {
    for deployment in ["chat", "embed", "rerank"] {
        probe(&platform.pod(deployment)?)?;
    }

    let pod = platform.pod("rerank")?;
    let signal_engine = |signal| {
        let engine = "grep -l ^VLLM::Engine /proc/[0-9]*/comm | cut -d/ -f3";
        let script = format!("kill -{signal} $({engine})");
        let name = text(&pod["metadata"]["name"]);
        platform.kubectl(&["exec", name, "--", "sh", "-c", &script])
    };
    signal_engine("STOP")?;
    let frozen = probe(&pod).map_err(|error| error.to_string());
    signal_engine("CONT")?;
    ensure!(
        frozen.as_ref().is_err_and(|error| error.contains(" 503 ")),
        "with a frozen engine the probe got {frozen:?}"
    );
    probe(&pod)
}

pub fn a_surge_to_weights_from_s3_fails_no_request(platform: &Platform) -> Result<()> {
    let old_log = follow_log(platform, &platform.pod("chat")?)?;
    platform
        .workspace
        .set_env("TF_VAR_chat_model", CHAT_MODEL_IN_S3);
    platform.check_during("steady_traffic", || platform.workspace.apply().map(drop))?;
    old_log.wait()?.says(&["draining in-flight requests"])?;

    let model = &platform.pod("chat")?["spec"]["containers"][0]["args"][0];
    ensure!(model == CHAT_MODEL_IN_S3, "the pod serves {model}");
    platform.check("chat")?;
    platform.check("adapter")
}

/// Such a pod gets no `--shutdown-timeout`, so only its preStop hook keeps the stream alive.
pub fn a_pod_of_an_unknown_image_finishes_its_stream(platform: &Platform) -> Result<()> {
    let old_log = follow_log(platform, &platform.pod("chat")?)?;
    platform
        .workspace
        .set_env("TF_VAR_chat_image", UNKNOWN_IMAGE);
    platform.workspace.apply()?;
    // Until the old pod has ended, it might get the stream.
    old_log.wait()?;

    let pod = platform.pod("chat")?;
    let log = follow_log(platform, &pod)?;
    platform.check_during("one_stream", || {
        let name = text(&pod["metadata"]["name"]);
        platform.kubectl(&["delete", "pod", name]).map(drop)
    })?;
    let log = log.wait()?;
    ensure!(
        log.stdout.matches("GET /metrics").count() > 1,
        "the hook did not have to wait: {log}"
    );
    log.says(&["mode=abort"]).map(drop)
}

/// Asks what the kubelet asks.
fn probe(pod: &Value) -> Result<()> {
    let path = text(&pod["spec"]["containers"][0]["livenessProbe"]["httpGet"]["path"]);
    let url = format!("http://{}:8000{path}", text(&pod["status"]["podIP"]));
    let mut wget = Command::new("busybox");
    run(wget.args(["wget", "-Y", "off", "-qO-", &url]), "").map(drop)
}

/// The run ends with the pod.
fn follow_log(platform: &Platform, pod: &Value) -> Result<Running> {
    let name = text(&pod["metadata"]["name"]);
    let mut kubectl = platform.node.command("kubectl");
    kubectl.args(["logs", "--namespace=llm", "--follow", name]);
    Running::start(format!("the log of {name}"), kubectl)
}
