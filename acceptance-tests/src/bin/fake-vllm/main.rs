//! The entrypoint of the test image: starts, fails and answers as `vllm serve` does, without a GPU or a model.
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

mod arguments;
mod engine;
mod server;

use std::net::{Ipv4Addr, TcpListener};
use std::process::{self, ExitCode};
use std::time::Duration;
use std::{env, thread};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};

use crate::arguments::Arguments;

/// Long enough that a pod is visibly still there, and still answering, after it was told to stop.
const SHUTDOWN: Duration = Duration::from_secs(3);

fn main() -> ExitCode {
    let arguments = match Arguments::parse(env::args().skip(1)) {
        Ok(arguments) => arguments,
        Err(error) => {
            eprintln!("vllm serve: error: {error}");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = serve(&arguments) {
        eprintln!("Traceback (most recent call last):\n{error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn serve(arguments: &Arguments) -> Result<()> {
    exit_on_sigterm()?;
    engine::check_environment()?;
    // A TCP probe passes from here on, though nothing is answered until the model has loaded.
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, arguments.port))?;
    engine::load(&arguments.model)?;
    println!("INFO Application startup complete.");
    server::run(
        &listener,
        &arguments.served_model_name,
        env::var("VLLM_API_KEY").ok().as_deref(),
    )
}

/// Process 1 of a container ignores every signal that it does not ask for.
fn exit_on_sigterm() -> Result<()> {
    let signals = SigSet::from(Signal::SIGTERM);
    signals.thread_block()?;
    thread::spawn(move || {
        if signals.wait().is_ok() {
            println!("INFO Shutting down.");
            thread::sleep(SHUTDOWN);
            process::exit(0);
        }
    });
    Ok(())
}
