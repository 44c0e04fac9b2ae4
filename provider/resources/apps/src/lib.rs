//! Applications: web apps, Secrets, manifests, Argo CD and NATS certificates.

mod argocd;
mod argocd_application;
mod argocd_instance;
mod manifest;
mod nats_pki;
mod search;
mod secret;
mod webapp;

pub use argocd_application::Application;
pub use argocd_instance::Argocd;
pub use manifest::Manifest;
pub use nats_pki::NatsPki;
pub use secret::KubernetesSecret;
pub use webapp::{Webapp, WebappChart};
