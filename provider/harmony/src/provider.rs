//! The provider, and the list of all that it offers.

use harmony_apps as apps;
use harmony_artifacts as artifacts;
use harmony_engine::{Connections, Managed, Policy};
use harmony_firewall as firewall;
use harmony_kubernetes::backend::{Clusters, KubernetesBlock};
use harmony_okd as okd;
use harmony_opnsense::backend::{Firewalls, OpnsenseBlock};
use harmony_postgres as postgres;
use harmony_registry::{Registries, RegistryBlock};
use harmony_serving::{self as serving, Hub, ServingProvider};
use std::sync::Arc;
use tfplugin::{Catalog, Diagnostic, Known, Model, Provider, Provides};

/// Runs language models, web applications and PostgreSQL on your own OKD or Kubernetes clusters, sets those clusters up, and runs
/// their load balancer, firewall rules, DNS, DHCP and network boot on OPNsense.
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
    kubernetes: Vec<Known<KubernetesBlock>>,
    #[tf(block)]
    opnsense: Vec<Known<OpnsenseBlock>>,
    #[tf(block)]
    registry: Vec<Known<RegistryBlock>>,
    #[tf(block)]
    huggingface: Known<Hub>,
}

/// The configured provider.
pub struct Harmony {
    clusters: Arc<Clusters>,
    firewalls: Arc<Firewalls>,
    registries: Arc<Registries>,
    serving: Arc<ServingProvider>,
}

impl Provides<Clusters> for Harmony {
    fn part(self: &Arc<Self>) -> Arc<Clusters> {
        self.clusters.clone()
    }
}

impl Provides<Firewalls> for Harmony {
    fn part(self: &Arc<Self>) -> Arc<Firewalls> {
        self.firewalls.clone()
    }
}

impl Provides<Registries> for Harmony {
    fn part(self: &Arc<Self>) -> Arc<Registries> {
        self.registries.clone()
    }
}

impl Provides<ServingProvider> for Harmony {
    fn part(self: &Arc<Self>) -> Arc<ServingProvider> {
        self.serving.clone()
    }
}

/// For what needs nothing of the provider.
impl Provides<()> for Harmony {
    fn part(self: &Arc<Self>) -> Arc<()> {
        Arc::new(())
    }
}

impl Provider for Harmony {
    const SOURCE: &'static str = "terraform.local/local/harmony";
    const LOG_TARGETS: &'static [&'static str] = &[
        "harmony",
        "harmony_apps",
        "harmony_artifacts",
        "harmony_engine",
        "harmony_firewall",
        "harmony_kubernetes",
        "harmony_okd",
        "harmony_opnsense",
        "harmony_postgres",
        "harmony_serving",
    ];
    type Config = Config;

    fn catalog() -> Catalog<Self> {
        Catalog::default()
            .listed_resource::<Managed<serving::Vllm, ServingProvider>>()
            .ephemeral::<serving::VllmApiKey>()
            .listed_resource::<Managed<serving::Gateway>>()
            .ephemeral::<serving::GatewayKey>()
            .data_source::<serving::VllmFit>()
            .function::<serving::VllmFitFunction>()
            .listed_resource::<Managed<postgres::PostgresCluster>>()
            .listed_resource::<Managed<postgres::PostgresFailover>>()
            .listed_resource::<Managed<postgres::BackupPlugin>>()
            .ephemeral::<postgres::PostgresCredentials>()
            .action::<postgres::BackupNow>()
            .listed_resource::<Managed<apps::Application>>()
            .listed_resource::<Managed<apps::KubernetesSecret>>()
            .listed_resource::<Managed<apps::Manifest>>()
            .listed_resource::<Managed<apps::NatsPki>>()
            .listed_resource::<Managed<apps::Webapp>>()
            .data_source::<apps::Argocd>()
            .data_source::<apps::WebappChart>()
            .listed_resource::<artifacts::HelmChart>()
            .listed_resource::<artifacts::Image>()
            .listed_resource::<Managed<okd::Bond>>()
            .listed_resource::<Managed<okd::CatalogSource>>()
            .listed_resource::<Managed<okd::IngressCertificate>>()
            .listed_resource::<Managed<okd::Nmstate>>()
            .listed_resource::<Managed<okd::NodeHealth>>()
            .listed_resource::<Managed<okd::Operator>>()
            .listed_resource::<Managed<okd::Route>>()
            .listed_resource::<Managed<okd::Router>>()
            .listed_resource::<Managed<okd::UserWorkloadMonitoring>>()
            .data_source::<okd::ClusterFacts>()
            .listed_resource::<Managed<firewall::DhcpHosts>>()
            .listed_resource::<Managed<firewall::Haproxy>>()
            .listed_resource::<Managed<firewall::OkdLoadBalancer>>()
            .listed_resource::<Managed<firewall::Pxe>>()
            .listed_resource::<Managed<firewall::Dns>>()
            .listed_resource::<Managed<firewall::OpnsenseCertificate>>()
            .listed_resource::<Managed<firewall::Rules>>()
            .listed_resource::<Managed<firewall::VirtualIp>>()
            .data_source::<firewall::OpnsenseConfig>()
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
        let (mut clusters, firewalls, registries) = match config {
            Some(it) => (Some(it.kubernetes), Some(it.opnsense), Some(it.registry)),
            None => (None, None, None),
        };
        if let Some(blocks) = clusters.as_mut().filter(|blocks| blocks.is_empty()) {
            blocks.push(Known::Yes(KubernetesBlock::from_environment()?));
        }
        let policy = Policy::new(allowed)?;
        let clusters = Arc::new(Connections::new(clusters, policy)?);
        Ok(Self {
            serving: Arc::new(ServingProvider::new(clusters.clone(), hub)),
            clusters,
            firewalls: Arc::new(Connections::new(firewalls, policy)?),
            registries: Arc::new(Registries::new(registries)?),
        })
    }
}
