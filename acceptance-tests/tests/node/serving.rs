//! Pods that start: who they run as, what they mount, and how they answer.

use acceptance_tests::retry;
use anyhow::{Result, ensure};
use serde_json::json;

use crate::clusters::{IMAGE, NEWER_IMAGE, OKD_USER};
use crate::scenario::{MODEL, Scenario, ensure_eq};

pub fn the_defaults_serve_under_restricted_pod_security(s: &Scenario) -> Result<()> {
    s.configure(json!({"image": null, "drain_timeout": null}))?;
    s.workspace.apply()?;

    ensure_eq(s.attribute("ready")?, true)?;
    ensure_eq(s.in_pod(&["id", "-u"])?.trim(), "2000")?;
    ensure!(
        s.get("/v1/models", None)?.body.contains(MODEL),
        "the model is not listed"
    );
    ensure_eq(s.post("/v1/chat/completions", None)?.status, 200)?;
    // A container's own /dev/shm has 64 MiB.
    ensure!(shm_mib(s)? > 64, "/dev/shm is not a volume");
    s.workspace.expect_no_changes()?;

    s.workspace.destroy()?;
    ensure_eq(
        s.kubectl(&[
            "get",
            "pods,deployments,services,persistentvolumeclaims",
            "--output=name",
        ])?,
        "",
    )
}

pub fn the_cache_outlives_its_pod(s: &Scenario) -> Result<()> {
    s.configure(json!({}))?;
    s.workspace.apply()?;
    let first = s.pod_name()?;

    s.kubectl(&["delete", "pod", &first])?;
    ensure!(retry(|| s.pod_name())? != first, "the pod was not replaced");
    ensure_eq(downloader(s)?, first)
}

pub fn a_deployment_may_be_named_vllm(s: &Scenario) -> Result<()> {
    s.configure(json!({"name": "vllm"}))?;
    s.workspace.apply()?;
    // The first pod may start before the kubelet has heard of the Service. Its successor cannot.
    s.configure(json!({"name": "vllm", "max_model_len": 4096}))?;
    s.workspace.apply()?;

    ensure!(
        !s.process("environ")?
            .iter()
            .any(|variable| variable.starts_with("VLLM_PORT")),
        "a service link is set"
    );
    ensure_eq(s.get("/v1/models", None)?.status, 200)
}

pub fn the_pod_runs_as_the_user_that_okd_assigns(s: &Scenario) -> Result<()> {
    s.configure(json!({"gpus": 0}))?;
    s.workspace.apply()?;

    ensure_eq(s.in_pod(&["id", "-u"])?.trim(), OKD_USER)?;
    ensure_eq(s.in_pod(&["stat", "-c", "%g", "/cache"])?.trim(), OKD_USER)?;
    ensure_eq(s.get("/v1/models", None)?.status, 200)?;
    s.workspace.expect_no_changes().map(drop)
}

pub fn two_gpus_get_tensor_parallelism_and_shared_memory(s: &Scenario) -> Result<()> {
    s.configure(json!({"gpus": 2, "cache": {"ephemeral": true}}))?;
    s.workspace.apply()?;

    ensure_eq(
        &s.pod()?["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"],
        "2",
    )?;
    let arguments = s.process("cmdline")?;
    ensure!(
        arguments
            .iter()
            .any(|argument| argument == "--tensor-parallel-size=2"),
        "{arguments:?}"
    );
    ensure!(shm_mib(s)? > 64, "two GPUs got no shared memory");

    s.configure(json!({"gpus": 2, "shm_size": "192Mi", "cache": {"ephemeral": true}}))?;
    s.workspace.apply()?;
    ensure_eq(shm_mib(s)?, 192)
}

pub fn the_startup_probe_lets_a_slow_load_finish(s: &Scenario) -> Result<()> {
    // Longer than three liveness probes at Kubernetes' default period.
    s.configure(json!({"model": "test/loads-in-45s", "startup_timeout": "2m"}))?;
    s.workspace.apply()?;

    ensure!(
        s.kubectl(&["logs", &s.pod_name()?])?
            .contains("startup complete"),
        "the apply ended during the load"
    );
    ensure_eq(
        &s.pod()?["status"]["containerStatuses"][0]["restartCount"],
        &json!(0),
    )?;
    ensure_eq(s.get("/v1/models", None)?.status, 200)
}

pub fn a_change_on_the_only_gpu_is_proved_by_the_new_pod(s: &Scenario) -> Result<()> {
    let model = "test/loads-in-5s";
    for image in [IMAGE, NEWER_IMAGE] {
        s.configure(json!({"model": model, "image": image}))?;
        s.workspace.apply()?;
        ensure_eq(&s.pod()?["spec"]["containers"][0]["image"], image)?;
    }

    s.configure(json!({"model": "test/crashes", "image": NEWER_IMAGE}))?;
    s.apply_fails_with(&["Engine core initialization failed"])?;

    s.configure(json!({"model": model, "image": NEWER_IMAGE}))?;
    s.workspace.apply()?;
    ensure!(
        s.get("/v1/models", None)?.body.contains(model),
        "the change was not taken back"
    );
    s.workspace.expect_no_changes().map(drop)
}

pub fn replicas_that_hold_every_gpu_roll_one_at_a_time(s: &Scenario) -> Result<()> {
    s.node.set_gpus("amd.com/gpu", 2)?;
    let configure = |image, model| {
        let cache = json!({"ephemeral": true});
        s.configure(
            json!({"replicas": 2, "gpu_resource": "amd.com/gpu", "cache": cache, "image": image, "model": model}),
        )
    };
    let images = r#"--output=jsonpath={range .items[*].status.containerStatuses[?(@.ready==true)]}{.image} {end}"#;
    for image in [IMAGE, NEWER_IMAGE] {
        configure(image, MODEL)?;
        s.workspace.apply()?;
        ensure_eq(
            s.kubectl(&["get", "pods", images])?.trim(),
            format!("{image} {image}"),
        )?;
    }

    configure(NEWER_IMAGE, "test/crashes")?;
    s.apply_fails_with(&["Engine core initialization failed"])?;
    ensure!(
        s.get("/v1/models", None)?.body.contains(MODEL),
        "the remaining old replica does not answer"
    );
    Ok(())
}

pub fn arguments_and_environment_reach_the_process_unchanged(s: &Scenario) -> Result<()> {
    // The kubelet itself expands `$(NAME)` and collapses `$$`.
    let text = "$(HOME) $$(HOME) $$ $HOME $(unset) `id`; a|b && 'c' \"d\" \\e * # é\n- f: g";
    let extra = [
        format!("--chat-template={text}"),
        "--response-role".to_owned(),
        "$(USER)".to_owned(),
    ];
    s.configure(json!({
        "served_model_name": "$(HOME)",
        "extra_args": extra,
        "env": {"A_FIRST": "first", "TEXT": text, "Z_LAST": "$(A_FIRST)"},
    }))?;
    s.workspace.apply()?;

    let arguments = s.process("cmdline")?;
    ensure!(
        arguments.windows(extra.len()).any(|window| window == extra),
        "{arguments:#?}"
    );
    let environment = s.process("environ")?;
    for expected in [format!("TEXT={text}"), "Z_LAST=$(A_FIRST)".to_owned()] {
        ensure!(
            environment.contains(&expected),
            "no {expected:?} in {environment:#?}"
        );
    }
    ensure!(
        s.get("/v1/models", None)?.body.contains(r#""$(HOME)""#),
        "the served name was expanded"
    );
    s.workspace.expect_no_changes().map(drop)
}

pub fn a_generated_key_guards_the_api_and_rotates(s: &Scenario) -> Result<()> {
    s.configure(json!({"require_api_key": true, "api_key_generation": 1}))?;
    s.workspace.apply()?;
    let first = s.ephemeral_api_key()?;
    ensure_eq(s.get("/v1/models", None)?.status, 401)?;
    ensure_eq(s.get("/v1/models", Some(&first))?.status, 200)?;
    // Which is why only /v1 may be published.
    ensure_eq(s.post("/invocations", None)?.status, 200)?;
    ensure_eq(s.get("/metrics", None)?.status, 200)?;

    s.configure(json!({"require_api_key": true, "api_key_generation": 2}))?;
    s.workspace.apply()?;
    let second = s.ephemeral_api_key()?;
    ensure_eq(s.get("/v1/models", Some(&first))?.status, 401)?;
    ensure_eq(s.get("/v1/models", Some(&second))?.status, 200)
}

pub fn a_given_key_changes_with_its_version(s: &Scenario) -> Result<()> {
    let [first, second] = ["first-key-5d41402abc4b", "second-key-7d793037a076"];
    s.configure(json!({"api_key_wo": first, "api_key_wo_version": 1}))?;
    s.workspace.apply()?;
    ensure_eq(s.get("/v1/models", None)?.status, 401)?;
    ensure_eq(s.get("/v1/models", Some(first))?.status, 200)?;

    s.configure(json!({"api_key_wo": second, "api_key_wo_version": 2}))?;
    s.workspace.apply()?;
    ensure_eq(s.get("/v1/models", Some(first))?.status, 401)?;
    ensure_eq(s.get("/v1/models", Some(second))?.status, 200)
}

/// The pod that put the model into the cache.
fn downloader(s: &Scenario) -> Result<String> {
    s.in_pod(&[
        "cat",
        &format!(
            "/cache/huggingface/hub/models--{}/weights",
            MODEL.replace('/', "--")
        ),
    ])
}

fn shm_mib(s: &Scenario) -> Result<u64> {
    let blocks_and_size = s.in_pod(&["stat", "-f", "-c", "%b %S", "/dev/shm"])?;
    Ok(blocks_and_size
        .split_whitespace()
        .map(str::parse::<u64>)
        .product::<Result<u64, _>>()?
        >> 20)
}
