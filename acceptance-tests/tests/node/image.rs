//! The test image is as particular as vLLM: otherwise a pod that starts would prove little.

use acceptance_tests::retry;
use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::clusters::IMAGE;
use crate::scenario::{MODEL, Scenario};

pub fn refuses_what_vllm_refuses(s: &Scenario) -> Result<()> {
    let security = json!({
        "runAsUser": 2000,
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let container = json!({"name": "idle", "image": IMAGE, "command": ["sleep", "inf"], "securityContext": security});
    let overrides = json!({"spec": {"containers": [container]}}).to_string();
    retry(|| s.kubectl(&["run", "idle", "--image", IMAGE, "--overrides", &overrides]))?;
    retry(|| s.pod())?;

    let cases: [(&[&str], &str, &str); 7] = [
        (
            &["USER=vllm", "HOME=/tmp", "FAKE_VLLM_RELEASE=old"],
            "--shutdown-timeout=60",
            "unrecognized arguments",
        ),
        (
            &["USER=vllm", "HOME=/tmp"],
            "--swap-space=4",
            "unrecognized arguments",
        ),
        (
            &["USER=vllm", "HOME=/tmp"],
            "--enable-auto-tool-choice",
            "requires --tool-call-parser",
        ),
        (
            &["USER=vllm", "HOME=/tmp", "VLLM_PORT=tcp://10.1.2.3:8000"],
            "--port=8000",
            "VLLM_PORT",
        ),
        (&["HOME=/tmp"], "--port=8000", "getpwuid"),
        (
            &["USER=vllm", "HOME=/", "HF_HOME=/tmp"],
            "--port=8000",
            "Permission denied",
        ),
        (
            &["USER=vllm", "HOME=/tmp", "HF_HOME=/"],
            "--port=8000",
            "Permission denied",
        ),
    ];
    for (environment, flag, complaint) in cases {
        let command = [
            &["timeout", "20", "env"],
            environment,
            &["/entrypoint", MODEL, flag],
        ]
        .concat();
        let error = s
            .in_pod(&command)
            .err()
            .with_context(|| format!("{command:?} was accepted"))?
            .to_string();
        let (_, said) = error.split_once('\n').context("no output")?;
        ensure!(
            said.contains(complaint),
            "expected {complaint:?} from {error}"
        );
    }
    Ok(())
}
