//! Connections, against TLS servers, proxies and credential plugins that the tests start on loopback.

#![cfg(test)]

mod certificates;
mod credentials;
mod formats;
mod network;
mod oidc;
#[cfg(unix)]
mod plugins;
mod proxies;
mod sources;
mod support;
