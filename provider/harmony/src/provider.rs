//! The provider, and the list of all that it offers.

mod kubernetes;
mod opnsense;
mod targets;

use crate::data_sources::{Argocd, ClusterFacts, OpnsenseConfig, VllmFit, VllmFitFunction};
use crate::firewall::OnFirewall;
use crate::lifecycle::Managed;
use crate::resources::postgres::{PostgresCluster, PostgresCredentials, PostgresFailover};
use crate::resources::vllm::{Vllm, VllmApiKey};
use crate::resources::{
    argocd_application, ingress_certificate, manifest, monitoring, nats_pki, nmstate, node_health,
    olm, route, webapp,
};
use crate::resources::{
    dhcp_hosts::DhcpHosts, haproxy::Haproxy, okd_loadbalancer::OkdLoadBalancer, pxe::Pxe,
};
use crate::sizing::{hub::Hub, lookups::Lookups};
use kubernetes::Kubernetes;
use opnsense::Opnsense;
use targets::Targets;
use tfplugin::{Catalog, Diagnostic, Known, Model, Provider};

/// The provider's `kubernetes` blocks.
pub type Clusters = Targets<Kubernetes>;
/// The provider's `opnsense` blocks.
pub type Firewalls = Targets<Opnsense>;

/// Runs language models and PostgreSQL on your own OKD or Kubernetes clusters, sets those clusters up, and runs
/// their load balancer, DHCP and network boot on OPNsense.
///
/// With no `kubernetes` block it uses `KUBE_CONFIG_PATH`, then `KUBECONFIG`, then `~/.kube/config`, with the context
/// in `HARMONY_K8S_CONTEXT` and the domain in `HARMONY_PUBLIC_DOMAIN`.
///
/// `HARMONY_OPNSENSE_URL`, `HARMONY_OPNSENSE_API_KEY`, `HARMONY_OPNSENSE_API_SECRET` and
/// `HARMONY_OPNSENSE_CERTIFICATE_SHA256` stand for an `opnsense` block, or fill in what one leaves unset, unless they
/// are for another `url` than its own. Neither side needs settings for the other.
#[derive(Model)]
pub struct Config {
    /// Lets a resource that is missing be created again although its connection now leads to another cluster or
    /// firewall than the one in state. Set it for one run after rebuilding one. Default: `false`.
    allow_target_change: Option<bool>,
    #[tf(block)]
    kubernetes: Vec<Known<Kubernetes>>,
    #[tf(block)]
    opnsense: Vec<Known<Opnsense>>,
    #[tf(block)]
    huggingface: Known<Hub>,
}

/// The configured provider.
pub struct Harmony {
    pub(crate) clusters: Clusters,
    pub(crate) firewalls: Targets<Opnsense>,
    /// `None` while it is unknown.
    pub(crate) hub: Option<Hub>,
    pub(crate) lookups: Lookups,
}

impl AsRef<Self> for Harmony {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Provider for Harmony {
    const SOURCE: &'static str = "terraform.local/local/harmony";
    const LOG_TARGETS: &'static [&'static str] =
        &["harmony", "harmony_kubernetes", "harmony_opnsense"];
    type Config = Config;

    fn catalog() -> Catalog<Self> {
        Catalog::default()
            .resource::<Managed<Vllm>>()
            .resource::<Managed<PostgresCluster>>()
            .resource::<PostgresFailover>()
            .resource::<Managed<ingress_certificate::IngressCertificate>>()
            .resource::<Managed<manifest::Manifest>>()
            .resource::<Managed<monitoring::UserWorkloadMonitoring>>()
            .resource::<Managed<nmstate::Bond>>()
            .resource::<Managed<nmstate::Nmstate>>()
            .resource::<Managed<node_health::NodeHealth>>()
            .resource::<Managed<olm::CatalogSource>>()
            .resource::<Managed<olm::Operator>>()
            .resource::<Managed<route::Route>>()
            .resource::<Managed<argocd_application::Application>>()
            .resource::<Managed<nats_pki::NatsPki>>()
            .resource::<Managed<webapp::Webapp>>()
            .resource::<OnFirewall<Haproxy>>()
            .resource::<OnFirewall<OkdLoadBalancer>>()
            .resource::<OnFirewall<DhcpHosts>>()
            .resource::<OnFirewall<Pxe>>()
            .ephemeral::<VllmApiKey>()
            .ephemeral::<PostgresCredentials>()
            .data_source::<Argocd>()
            .data_source::<webapp::WebappChart>()
            .data_source::<ClusterFacts>()
            .data_source::<OpnsenseConfig>()
            .data_source::<VllmFit>()
            .function::<VllmFitFunction>()
    }

    fn configure(config: Option<Config>) -> Result<Self, Diagnostic> {
        let allowed = config
            .as_ref()
            .and_then(|config| config.allow_target_change)
            .unwrap_or_default();
        let hub = config.as_ref().and_then(|config| {
            if let Known::Yes(hub) = &config.huggingface {
                Some(hub.clone())
            } else {
                None
            }
        });
        let (mut clusters, firewalls) = config
            .map(|config| (config.kubernetes, config.opnsense))
            .unzip();
        if let Some(blocks) = clusters.as_mut().filter(|blocks| blocks.is_empty()) {
            blocks.push(Known::Yes(Kubernetes::from_environment()?));
        }
        Ok(Self {
            clusters: Targets::new(clusters, allowed)?,
            firewalls: Targets::new(firewalls, allowed)?,
            hub,
            lookups: Lookups::default(),
        })
    }
}
