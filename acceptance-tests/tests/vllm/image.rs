//! The real vLLM as `scripts/vllm.sh` installs it: for pods, and as the Python of the tests' own programs.

use std::path::PathBuf;
use std::process::Command;

use acceptance_tests::node::{Image, Node, installed};
use acceptance_tests::process::repository;
use acceptance_tests::retry;
use anyhow::{Result, ensure};

/// The provider's default for `gpus = 0`.
const DEFAULT_IMAGE: &str = "docker.io/vllm/vllm-openai-cpu:v0.35.0-x86_64";
/// The same under a name that does not tell its version.
pub const UNKNOWN_IMAGE: &str = "localhost/vllm-custom:nightly";

/// What the installation, which `mount.yaml` puts at `/opt/vllm`, needs from the system. vLLM runs `lscpu`.
const FILES: &str = r#"
    mkdir -p usr/local/bin
    ln -s /opt/vllm/bin/python usr/local/bin/python3
    for program in vllm hf; do
        printf '#!/bin/sh\nexec /opt/vllm/bin/python /opt/vllm/bin/%s "$@"\n' "$program" >"usr/local/bin/$program"
        chmod +x "usr/local/bin/$program"
    done
    cp "$(command -v lscpu)" usr/local/bin
    copy_libraries usr/local/bin/lscpu "$1/bin/python"
    cp -L --parents -t . /lib/x86_64-linux-gnu/lib{dl,gcc_s,gomp,m,pthread,resolv,rt,stdc++,util,z}.so.?"#;

pub fn installation() -> Result<PathBuf> {
    installed("vllm", "0.35.0")
}

/// A program of the folder `python`, with an empty environment.
pub fn python(program: &str) -> Result<Command> {
    let folder = repository().join("acceptance-tests/tests/vllm/python");
    let mut python = Command::new(installation()?.join("bin/python"));
    python.env_clear().arg(folder.join(program));
    Ok(python)
}

/// Lets the pods of the namespace `llm` run vLLM.
pub fn import(node: &Node) -> Result<()> {
    let installation = installation()?;
    let image = Image::build(FILES, &installation)?
        .entrypoint(&["vllm", "serve"])
        // The official image is a build for the CPU, which needs no telling.
        .env("VLLM_TARGET_DEVICE", "cpu")
        // Several pods share the cores.
        .env("VLLM_CPU_OMP_THREADS_BIND", "nobind")
        .env("OMP_NUM_THREADS", "1");
    for name in [DEFAULT_IMAGE, UNKNOWN_IMAGE] {
        node.import(name, &image)?;
    }

    let path = installation.display().to_string();
    node.apply(node.volume("installation", "installation", &path, "ReadOnlyMany"))?;
    node.apply(include_str!("mount.yaml"))?;
    retry(|| {
        let image = format!("--image={DEFAULT_IMAGE}");
        let pod = node.kubectl(&["run", "trial", &image, "--dry-run=server", "--output=json"])?;
        ensure!(pod.contains("/opt/vllm"), "the policy mounts nothing");
        Ok(())
    })
}
