//! Pods that cannot start: the apply ends early and says why, and the next one succeeds once the cause is mended.

use std::thread;

use acceptance_tests::Run;
use acceptance_tests::retry;
use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};

use crate::clusters::PLAIN_GPUS;
use crate::scenario::{Scenario, ensure_eq};

const TOKEN: &str = "token-9e107d9d372bb682";
const KEY: &str = "key-e4d909c290d0fb1c";
/// From the line of the crash's log that holds both secrets, and from its last line.
const CRASH_LOG: [&str; 2] = [
    "by the server that expects",
    "RuntimeError: Engine core initialization failed.",
];

pub fn too_few_gpus_are_named(s: &Scenario) -> Result<()> {
    // The claim is unbound too, but only because it waits for this pod.
    s.configure(json!({"gpus": 2 * PLAIN_GPUS, "scheduling_grace": "5s"}))?;
    s.apply_fails_with(&["Insufficient nvidia.com/gpu"])?;
    recovers(s, json!({"gpus": 1}))
}

pub fn a_missing_image_is_named(s: &Scenario) -> Result<()> {
    s.configure(json!({"image": "localhost/absent:1"}))?;
    s.apply_fails_with(&["localhost/absent:1", "pull"])?;
    recovers(s, json!({}))
}

pub fn running_out_of_memory_shows_the_log(s: &Scenario) -> Result<()> {
    let with_limit = |limit| {
        json!({
            "model": "test/too-large",
            "shm_size": "16Mi",
            "resources": {"memory_request": "64Mi", "memory_limit": limit},
        })
    };
    s.configure(with_limit("64Mi"))?;
    s.apply_fails_with(&[
        "OOMKilled",
        "memory_limit",
        "Loading safetensors checkpoint shards",
    ])?;
    recovers(s, with_limit("2Gi"))
}

pub fn a_crash_loop_shows_the_log_without_the_given_secrets(s: &Scenario) -> Result<()> {
    let mut arguments =
        json!({"hf_token_wo": TOKEN, "hf_token_wo_version": 1, "require_api_key": true});
    let mended = arguments.clone();
    arguments["model"] = json!("test/crashes");
    s.configure(arguments)?;
    let run = s.apply_fails_with(&CRASH_LOG)?;

    let generated = s.kubectl(&[
        "get",
        "secret/llm-api-key",
        r#"--template={{index .data "api-key" | base64decode}}"#,
    ])?;
    ensure_redacted(s, &run, [TOKEN, &generated])?;
    recovers(s, mended)
}

pub fn a_crash_loop_shows_the_log_without_the_values_of_existing_secrets(
    s: &Scenario,
) -> Result<()> {
    create_secret(s)?;
    s.configure(json!({
        "model": "test/crashes",
        "hf_token_secret": {"name": "credentials", "key": "token"},
        "api_key_secret": {"name": "credentials", "key": "key"},
    }))?;
    let run = s.apply_fails_with(&CRASH_LOG)?;
    ensure_redacted(s, &run, [TOKEN, KEY])
}

pub fn a_crash_loop_mended_from_outside_needs_no_new_arguments(s: &Scenario) -> Result<()> {
    create_secret(s)?;
    let arguments =
        json!({"model": "test/gated", "hf_token_secret": {"name": "credentials", "key": "token"}});
    s.configure(arguments.clone())?;
    s.apply_fails_with(&["GatedRepoError"])?;

    // The same pod goes on, with its crashes on record and its back-off still to sit out.
    s.kubectl(&[
        "patch",
        "secret/credentials",
        "--patch",
        r#"{"stringData": {"token": "hf_accepted"}}"#,
    ])?;
    recovers(s, arguments)
}

pub fn a_missing_secret_is_named(s: &Scenario) -> Result<()> {
    let arguments = json!({"api_key_secret": {"name": "credentials", "key": "key"}});
    s.configure(arguments.clone())?;
    s.apply_fails_with(&[r#""credentials" not found"#])?;

    create_secret(s)?;
    recovers(s, arguments)?;
    ensure_eq(s.get("/v1/models", None)?.status, 401)?;
    ensure_eq(s.get("/v1/models", Some(KEY))?.status, 200)
}

pub fn an_unbound_volume_is_named(s: &Scenario) -> Result<()> {
    s.configure(json!({"cache": {"storage_class": "late"}, "scheduling_grace": "5s"}))?;
    s.apply_fails_with(&["llm-cache", r#""late" not found"#])?;

    s.node.add_storage_class("late", 1, false)?;
    recovers(s, json!({"cache": {"storage_class": "late"}}))
}

pub fn a_misspelled_storage_class_can_be_corrected(s: &Scenario) -> Result<()> {
    s.configure(json!({"cache": {"storage_class": "standrad"}, "scheduling_grace": "5s"}))?;
    s.apply_fails_with(&[r#""standrad" not found"#, "storage_class"])?;

    // A claim's class is immutable, but one that was never bound holds nothing.
    s.configure(json!({"cache": {"storage_class": "standard"}}))?;
    s.workspace.apply()?;
    ensure_eq(s.get("/health", None)?.status, 200)
}

pub fn a_load_beyond_the_startup_timeout_shows_the_probe_and_the_exit(s: &Scenario) -> Result<()> {
    s.configure(json!({"model": "test/loads-in-600s", "startup_timeout": "20s"}))?;
    s.apply_fails_with(&[
        "Startup probe failed",
        "startup_timeout",
        "exit",
        "Starting to load model",
    ])?;
    recovers(s, json!({}))
}

pub fn a_refused_route_shows_the_routers_reason(s: &Scenario) -> Result<()> {
    let exposed = |host| json!({"gpus": 0, "expose": {"kind": "route", "host": host}});
    let reason = "route shop already exposes taken.apps.test and is older";
    let refused = json!({"type": "Admitted", "status": "False", "reason": "HostAlreadyClaimed", "message": reason});
    s.configure(exposed("taken.apps.test"))?;
    with_router(s, "taken.apps.test", &refused, || {
        s.apply_fails_with(&["HostAlreadyClaimed", reason])
            .map(drop)
    })?;

    // For a moment the Route has the new host and the old host's refusal.
    let admitted = json!({"type": "Admitted", "status": "True"});
    with_router(s, "free.apps.test", &admitted, || {
        recovers(s, exposed("free.apps.test"))
    })?;
    ensure_eq(s.attribute("url")?, "https://free.apps.test/v1")
}

/// After a failed create, `arguments` give a pod that answers, on the volume that the failure left.
fn recovers(s: &Scenario, arguments: Value) -> Result<()> {
    let claim = || {
        s.kubectl(&[
            "get",
            "persistentvolumeclaim/llm-cache",
            "--output=jsonpath={.metadata.uid}",
        ])
    };
    let before = claim()?;
    s.configure(arguments)?;
    s.workspace.apply()?;
    s.pod()?;
    ensure_eq(s.get("/health", None)?.status, 200)?;
    ensure_eq(claim()?, before)?;
    s.workspace.expect_no_changes().map(drop)
}

fn create_secret(s: &Scenario) -> Result<()> {
    let [token, key] = [
        format!("--from-literal=token={TOKEN}"),
        format!("--from-literal=key={KEY}"),
    ];
    s.kubectl(&["create", "secret", "generic", "credentials", &token, &key])
        .map(drop)
}

fn ensure_redacted(s: &Scenario, run: &Run, secrets: [&str; 2]) -> Result<()> {
    for secret in secrets {
        retry(|| {
            ensure!(
                s.kubectl(&["logs", "deployment/llm"])?.contains(secret),
                "the pod did not log {secret}"
            );
            Ok(())
        })?;
    }
    run.omits(&secrets).map(drop)
}

/// Runs `action` while a router gives `condition` to the Route, once that asks for `host`.
fn with_router(
    s: &Scenario,
    host: &str,
    condition: &Value,
    action: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let status = json!({"status": {"ingress": [{"host": host, "routerName": "default", "conditions": [condition]}]}});
    thread::scope(|scope| {
        let router = scope.spawn(|| {
            retry(|| {
                ensure_eq(
                    s.kubectl(&["get", "route/llm", "--output=jsonpath={.spec.host}"])?,
                    host,
                )
            })?;
            s.kubectl(&[
                "patch",
                "route/llm",
                "--subresource=status",
                "--type=merge",
                "--patch",
                &status.to_string(),
            ])
        });
        action()?;
        router
            .join()
            .map_err(|_| anyhow!("the router panicked"))?
            .map(drop)
    })
}
