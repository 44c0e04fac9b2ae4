//! Traefik, for Ingresses and the Gateway API, and one server behind it that answers for every pod.

use std::convert::Infallible;

use anyhow::Result;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use super::Programs;
use crate::https::respond;
use crate::sandbox::crds::{self, Crd};
use crate::{Task, block_on};

const GROUP: &str = "gateway.networking.k8s.io";
/// vLLM's, which the scenarios also give to web applications.
const POD_PORT: u16 = 8000;

/// Each listener of the Gateway needs an entry point with its port.
const ARGUMENTS: &[&str] = &[
    "--global.checknewversion=false",
    "--global.sendanonymoususage=false",
    "--entrypoints.web.address=127.0.0.1:80",
    "--entrypoints.websecure.address=127.0.0.1:443",
    "--entrypoints.websecure.http.tls=true",
    "--entrypoints.internal.address=127.0.0.1:8090",
    "--entrypoints.passthrough.address=127.0.0.1:8443",
    "--providers.kubernetesgateway=true",
    "--providers.kubernetesingress=true",
    "--providers.providersthrottleduration=200ms",
];

/// Returns the HTTPS port.
pub fn start(programs: &mut Programs) -> Result<u16> {
    let kinds = [
        Crd::namespaced(GROUP, "BackendTLSPolicy", "backendtlspolicies"),
        Crd::namespaced(GROUP, "GRPCRoute", "grpcroutes"),
        Crd::namespaced(GROUP, "ReferenceGrant", "referencegrants"),
    ];
    crds::install(&programs.kubectl, &kinds)?;
    programs.tasks.push(answer_for_pods()?);
    programs.start("traefik", ARGUMENTS, &[])?;
    programs.await_listener("127.0.0.1:443")?;
    Ok(443)
}

fn answer_for_pods() -> Result<Task> {
    let listener = block_on(TcpListener::bind(("0.0.0.0", POD_PORT)))?;
    let service = service_fn(|_| async { Ok::<_, Infallible>(respond(200, "text/plain", "ok\n")) });
    Ok(Task::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }))
}
