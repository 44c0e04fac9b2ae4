//! What vLLM asks of its container, and the ways in which a load goes wrong.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, hint, thread};

use anyhow::{Context, Result, bail, ensure};

pub fn check_environment() -> Result<()> {
    if let Ok(port) = env::var("VLLM_PORT") {
        ensure!(
            port.parse::<u16>().is_ok(),
            "ValueError: VLLM_PORT '{port}' appears to be a URI"
        );
    }
    // Python falls back on the passwd file, and this image has none.
    ensure!(
        env::var("USER").is_ok_and(|user| !user.is_empty()),
        "KeyError: 'getpwuid(): uid not found'"
    );
    Ok(())
}

/// Leaves `$HF_HOME/hub/models--ORG--NAME/weights`, which holds the name of the pod that downloaded it.
pub fn download(model: &str) -> Result<()> {
    let hub = env::var_os("HF_HOME")
        .map_or_else(|| home().join(".cache/huggingface"), PathBuf::from)
        .join("hub");
    let weights = hub.join(format!("models--{}/weights", model.replace('/', "--")));
    if weights.exists() {
        return Ok(());
    }
    write(
        &weights,
        env::var("HOSTNAME").unwrap_or_default().as_bytes(),
    )
}

/// Writes wherever vLLM writes while it starts.
pub fn write_files(model: &str) -> Result<()> {
    download(model)?;
    write(
        &home().join(".cache/vllm/torch_compile_cache/graph"),
        b"compiled",
    )?;
    write(Path::new("/tmp/vllm-ipc"), b"")?;
    write(Path::new("/dev/shm/psm_broadcast"), &vec![0; 1 << 20])
}

pub fn load(model: &str) -> Result<()> {
    println!("INFO Starting to load model {model}...");
    if let Some(seconds) = model
        .strip_prefix("test/loads-in-")
        .and_then(|rest| rest.strip_suffix('s'))
    {
        thread::sleep(Duration::from_secs(seconds.parse()?));
    } else if model == "test/too-large" {
        println!("INFO Loading safetensors checkpoint shards: 0% Completed");
        hint::black_box(vec![1_u8; 1 << 30]);
    } else if model == "test/gated" {
        ensure!(
            env::var("HF_TOKEN").is_ok_and(|token| token.starts_with("hf_")),
            "GatedRepoError: 401 Client Error"
        );
    } else if model == "test/crashes" {
        let [token, key] =
            ["HF_TOKEN", "VLLM_API_KEY"].map(|name| env::var(name).unwrap_or_default());
        println!("DEBUG Request sent with {token} by the server that expects {key}");
        bail!("RuntimeError: Engine core initialization failed.");
    }
    Ok(())
}

fn home() -> PathBuf {
    env::var_os("HOME").unwrap_or_else(|| "/".into()).into()
}

fn write(path: &Path, content: &[u8]) -> Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, content))
        .with_context(|| format!("OSError: '{}'", path.display()))
}
