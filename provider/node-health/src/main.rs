//! Tells a load balancer whether this node should get traffic. `docs/resources/node_health.md` is its manual.

mod checks;
mod node;
mod server;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;
use tokio::net::TcpListener;

#[derive(Debug, thiserror::Error)]
enum Fatal {
    #[error("NODE_NAME must be the name of this node")]
    NoName,
    #[error("PORT is not a port number")]
    BadPort,
    #[error("cannot listen on port {0}: {1}")]
    Listen(u16, std::io::Error),
    #[error("cannot find the API server: {0}")]
    Cluster(#[from] kube::Error),
}

async fn run() -> Result<(), Fatal> {
    let name = std::env::var("NODE_NAME")
        .ok()
        .filter(|name| !name.is_empty())
        .ok_or(Fatal::NoName)?;
    let port = std::env::var("PORT")
        .map_or(Ok(25001), |port| port.parse())
        .map_err(|_| Fatal::BadPort)?;
    // The first serves both families, where the node has IPv6.
    let addresses: [SocketAddr; 2] = [
        (Ipv6Addr::UNSPECIFIED, port).into(),
        (Ipv4Addr::UNSPECIFIED, port).into(),
    ];
    let listener = TcpListener::bind(&addresses[..])
        .await
        .map_err(|error| Fatal::Listen(port, error))?;
    let knowledge = node::watch(kube::Client::try_default().await?, &name);
    eprintln!("serving the health of {name} on port {port}");
    tokio::select! {
        () = server::serve(listener, knowledge) => Ok(()),
        () = terminated() => Ok(()),
    }
}

/// As a container's first process, it would otherwise ignore SIGTERM.
async fn terminated() {
    #[cfg(unix)]
    if let Ok(mut signal) =
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())
    {
        signal.recv().await;
        return;
    }
    std::future::pending().await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run()
        .await
        .map(|()| ExitCode::SUCCESS)
        .unwrap_or_else(|error| {
            eprintln!("node-health: {error}");
            ExitCode::FAILURE
        })
}
