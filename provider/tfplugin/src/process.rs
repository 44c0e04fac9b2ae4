//! The life of a plugin process: handshake, signals and exit.

mod listener;
mod logging;
mod tls;

use crate::{CancellationToken, Provider, rpc};
use futures::StreamExt;
use listener::Listener;
use std::env;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;
use tls::MutualTls;

const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
/// How long the reply to Shutdown may take to leave, if the CLI still holds a stream open.
const LINGER: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(
        "This is a provider plugin, which OpenTofu or Terraform starts by itself.\n\
         To attach one of them to it instead, run it with --debug."
    )]
    NotAPlugin,
    #[error(
        "This provider speaks plugin protocol 6, but the CLI offers only {0}. Upgrade the CLI."
    )]
    Protocol(String),
    #[error("Cannot set up TLS with the CLI: {0}")]
    Tls(#[from] tls::Error),
    #[error("Cannot open a socket for the CLI: {0}")]
    Io(#[from] io::Error),
    #[error("The plugin server failed: {0}")]
    Server(#[from] tonic::transport::Error),
}

/// Runs provider `P` until the CLI is done with it. This is all of `main`.
///
/// With `--debug` it prints `TF_REATTACH_PROVIDERS` and serves one command after another until Ctrl-C.
pub fn serve<P: Provider>() -> ExitCode {
    let debug = env::args_os()
        .skip(1)
        .any(|argument| argument == "--debug" || argument == "-debug");
    // An error only means that a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    logging::install(P::LOG_TARGETS, debug);
    rpc::install_panic_hook();

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build();
    let outcome = runtime.map_err(Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(run::<P>(debug));
        // Waiting for a stray blocking task would make the CLI wait two seconds for us.
        runtime.shutdown_timeout(LINGER);
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "{error}");
            ExitCode::FAILURE
        }
    }
}

/// Checks that a CLI started us, and gives the TLS set-up if it sent a certificate.
fn greet() -> Result<Option<MutualTls>, Error> {
    if env::var("TF_PLUGIN_MAGIC_COOKIE").as_deref() != Ok(COOKIE) {
        return Err(Error::NotAPlugin);
    }
    match env::var("PLUGIN_PROTOCOL_VERSIONS") {
        Ok(offered) if !offered.split(',').any(|major| major.trim() == "6") => {
            return Err(Error::Protocol(offered));
        }
        _ => {}
    }
    let client = env::var_os("PLUGIN_CLIENT_CERT").filter(|pem| !pem.is_empty());
    Ok(client
        .map(|pem| MutualTls::for_client(pem.as_encoded_bytes()))
        .transpose()?)
}

async fn run<P: Provider>(debug: bool) -> Result<(), Error> {
    let tls = if debug { None } else { greet()? };
    let (stop, shutdown) = (CancellationToken::new(), CancellationToken::new());
    let ended = ended(debug, stop.clone())?;
    let listener = Listener::bind()?;
    let (network, address) = listener.address();
    let announcement = if debug {
        let reattach = serde_json::json!({P::SOURCE: {
            "Protocol": "grpc", "ProtocolVersion": 6, "Pid": std::process::id(), "Test": true,
            "Addr": {"Network": network, "String": address},
        }});
        format!("export TF_REATTACH_PROVIDERS='{reattach}'")
    } else {
        format!(
            "1|6|{network}|{address}|grpc|{}",
            tls.as_ref().map_or("", MutualTls::certificate)
        )
    };
    writeln!(io::stdout(), "{announcement}").and_then(|()| io::stdout().flush())?;

    let routes = rpc::routes::<P>(
        stop,
        if debug {
            CancellationToken::new()
        } else {
            shutdown.clone()
        },
    );
    let server = tonic::transport::Server::builder().add_routes(routes);
    let connections = listener.connections();
    let served = async {
        match tls {
            Some(tls) => {
                let secured = tls.accept(connections).map(Ok::<_, io::Error>);
                server
                    .serve_with_incoming_shutdown(secured, shutdown.cancelled())
                    .await
            }
            None => {
                server
                    .serve_with_incoming_shutdown(
                        connections.map(Ok::<_, io::Error>),
                        shutdown.cancelled(),
                    )
                    .await
            }
        }
    };
    let lingered = async {
        shutdown.cancelled().await;
        tokio::time::sleep(LINGER).await;
    };
    tokio::select! {
        outcome = served => Ok(outcome?),
        () = lingered => Ok(()),
        () = ended => Ok(()),
    }
}

/// Resolves when the process should end without being asked to.
///
/// Ctrl-C reaches us as well as the CLI, which then calls StopProvider and waits for true state, so it is
/// ignored. SIGTERM interrupts the work and leaves the CLI a moment to collect that state. If the CLI was
/// killed, nobody is left to store anything.
#[cfg(unix)]
fn ended(debug: bool, stop: CancellationToken) -> io::Result<impl Future<Output = ()>> {
    use std::os::unix::process::parent_id;
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    let parent = parent_id();
    Ok(async move {
        let orphaned = async {
            while parent_id() == parent {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        };
        tokio::select! {
            _ = interrupt.recv(), if debug => {}
            () = orphaned, if !debug => {}
            _ = terminate.recv() => {
                stop.cancel();
                tokio::time::sleep(Duration::from_secs(if debug { 0 } else { 3 })).await;
            }
        }
    })
}

#[cfg(windows)]
fn ended(debug: bool, _stop: CancellationToken) -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { while interrupt.recv().await.is_some() && !debug {} })
}
