//! The entrypoint of the test image: starts, fails, answers and stops as `vllm serve` does, without a GPU or a model.
//!
//! The model's name chooses how the load goes:
//!
//! | Name | Load |
//! |---|---|
//! | `test/loads-in-20s` | takes that many seconds |
//! | `test/crashes` | ends in a traceback that gives away the token and the key |
//! | `test/gated` | crashes unless `HF_TOKEN` begins with `hf_` |
//! | `test/too-large` | fills 1 GiB of memory |
//! | any other | succeeds at once |
//!
//! A test has these controls:
//!
//! | Control | Effect |
//! |---|---|
//! | `"max_tokens": 100` in a request | The length of the answer; 2 by default |
//! | `"token_interval_ms": 50` in a request | The pause before each token but the first; none by default |
//! | `"hold": true` in a request | The answer goes on beyond its length, until `POST /test/release` |
//! | `POST /test/freeze` | The engine makes no more tokens, as if its process were stopped |
//! | `FAKE_VLLM_RELEASE=old` | A release before 0.18.0, without `--shutdown-timeout` and `/health_generate` |
//! | `--host` with a loopback address | It runs outside a container: it needs no variables and writes no files |
//! | Called as `hf` | `hf download MODEL` fills the cache |
//!
//! An answer's `system_fingerprint` is the name of the pod that gave it, or outside a container its address.

mod answers;
mod arguments;
mod engine;
mod load;
mod routes;
mod server;

use std::env;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;

use crate::arguments::Arguments;
use crate::engine::Engine;
use crate::routes::Routes;

#[derive(Clone, Copy, PartialEq)]
enum Release {
    Old,
    Current,
}

fn main() -> ExitCode {
    let mut words = env::args();
    let outcome = if Path::new(&words.next().unwrap_or_default()).ends_with("hf") {
        hf(&words.collect::<Vec<_>>())
    } else {
        let release = match env::var("FAKE_VLLM_RELEASE").as_deref() {
            Ok("old") => Release::Old,
            _ => Release::Current,
        };
        match Arguments::parse(words, release) {
            Ok(arguments) => run(arguments, release),
            Err(error) => {
                eprintln!("vllm serve: error: {error}");
                return ExitCode::from(2);
            }
        }
    };
    if let Err(error) = outcome {
        eprintln!("Traceback (most recent call last):\n{error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn hf(words: &[String]) -> Result<()> {
    match words {
        [verb, model, ..] if verb == "download" => load::download(model),
        _ => bail!("usage: hf download MODEL"),
    }
}

fn run(arguments: Arguments, release: Release) -> Result<()> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(serve(arguments, release));
    // A load that SIGTERM has interrupted still holds a thread.
    runtime.shutdown_background();
    outcome
}

async fn serve(arguments: Arguments, release: Release) -> Result<()> {
    // Process 1 of a container ignores every signal that it does not ask for.
    let mut sigterm = signal(SignalKind::terminate())?;
    let host = if arguments.address.ip().is_loopback() {
        arguments.address.to_string()
    } else {
        load::check_environment()?;
        load::write_files(&arguments.model)?;
        env::var("HOSTNAME").unwrap_or_default()
    };
    // The port is taken from here on, but refuses connections until the model has loaded.
    let socket = server::bind(arguments.address)?;
    let model = arguments.model.clone();
    tokio::select! {
        loaded = spawn_blocking(move || load::load(&model)) => loaded??,
        _ = sigterm.recv() => return Ok(()),
    }
    if arguments.is_headless {
        sigterm.recv().await;
        return Ok(());
    }

    let engine = Arc::new(Engine::new(arguments.max_num_seqs));
    let shutdown_timeout = arguments.shutdown_timeout;
    let routes = Routes {
        engine: Arc::clone(&engine),
        api_key: env::var("VLLM_API_KEY").ok().filter(|key| !key.is_empty()),
        arguments,
        release,
        host,
    };
    let engine_stopped = async {
        sigterm.recv().await;
        engine.shut_down(shutdown_timeout).await;
    };
    server::run(socket, routes, engine_stopped).await
}
