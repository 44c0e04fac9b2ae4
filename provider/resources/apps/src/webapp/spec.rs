//! The arguments that the resource and the chart share.

use super::autoscale::Autoscale;
use super::before_rollout::BeforeRollout;
use super::postgres::Postgres;
use super::rules::*;
use harmony_engine::types::{Span, Word};
use harmony_kubernetes::types::{DnsLabel, Environment, Host, Labels, ObjectName, ServiceName};
use harmony_workload::exposure::{Kind, usable_timeout};
use harmony_workload::pod::{Resources, Toleration};
use harmony_workload::settings::PodSettings;
use std::time::Duration;
use tfplugin::Model;

/// What the progress deadline allows for scheduling and for pulling the image.
pub const PULL_ALLOWANCE: Duration = Duration::from_secs(10 * 60);

#[derive(Model)]
#[tf(rule = usable_paths(health_path, liveness_path), rule = usable_timeout(timeout), rule = usable_startup(startup_timeout))]
#[tf(rule = one_certificate(expose, tls, tls_secret, tls_issuer, tls_cluster_issuer), rule = distinct_hosts(dns, aliases))]
#[tf(rule = exposed(expose, expose_kind, dns, aliases, ingress_class))]
#[tf(rule = ingress_only(expose_kind, ingress_class, tls_secret, tls_issuer, tls_cluster_issuer))]
#[tf(rule = gateway_only(expose_kind, gateway_name, gateway_namespace, gateway_listener))]
#[tf(rule = fits_the_pod(port, pod), rule = usable_variables(env, pod), rule = volumes_fit(replicas, autoscale, pod))]
#[tf(rule = can_scale(replicas, autoscale, resources))]
pub struct App {
    /// The name of the Deployment, the Service and the route.
    #[tf(replace)]
    pub name: ServiceName,
    /// The image, best with a tag or digest that does not move.
    pub image: Word,
    /// Secrets with the credentials for the image's registry.
    pub image_pull_secrets: Vec<ObjectName>,
    /// The port on which it serves HTTP.
    #[tf(default = 8080, range = 1..=65535)]
    pub port: u16,
    /// The number of pods, unless `autoscale` chooses it.
    #[tf(default = 1, range = 0..=1000)]
    pub replicas: u32,
    /// Default: the image's entrypoint. No shell sees it.
    pub command: Vec<String>,
    /// Default: the image's. `$(NAME)` stays text.
    pub args: Vec<String>,
    /// Environment variables. They enter the state, so give secrets through `secret_env`. `$(NAME)` stays text: see
    /// `derived_env`.
    pub env: Environment,
    /// Values whose change restarts the pods, such as the `revision` of a `harmony_secret`.
    pub restart_on: Vec<String>,
    /// A path that answers with 2xx or 3xx while a pod can serve. Default: it can once its port is open.
    pub health_path: Option<String>,
    /// A path whose failure for a minute restarts the pod. Default: none is restarted while it runs.
    pub liveness_path: Option<String>,
    /// How long a pod may take to start.
    #[tf(default = "5m")]
    pub startup_timeout: Span,
    /// How long apply tolerates a pod without a node, in case an autoscaler can mend that.
    #[tf(default = "2m")]
    pub scheduling_grace: Span,
    /// The user that it runs as. 0 is root, with the usual capabilities. Default: the one that OKD assigns, and elsewhere 65532.
    /// On OKD any other needs [a constraint](#pods) that allows it.
    #[tf(range = 0..=2_147_483_647)]
    pub run_as_user: Option<u32>,
    /// The pods' service account, whose token is then mounted. Default: no token.
    pub service_account_name: Option<ObjectName>,
    /// Labels that a node must have.
    pub node_selector: Labels,

    /// Whether it is published outside the cluster.
    #[tf(default = true)]
    pub expose: bool,
    /// What publishes it: an OKD Route, an Ingress or a Gateway API HTTPRoute.
    #[tf(default = "ingress")]
    pub expose_kind: Kind,
    /// Its DNS name. Default: `<name>-<namespace>.<domain>`.
    pub dns: Option<Host>,
    /// Further DNS names under which it is served.
    pub aliases: Vec<Host>,
    /// For a gateway: the Gateway's name.
    pub gateway_name: Option<ObjectName>,
    /// For a gateway: the Gateway's namespace. Default: the application's.
    pub gateway_namespace: Option<DnsLabel>,
    /// For a gateway: the one listener to attach to. Default: all that allow the route.
    pub gateway_listener: Option<ObjectName>,
    /// The Ingress's class. Default: the cluster's.
    pub ingress_class: Option<ObjectName>,
    /// How long an answer may stay silent. It is set for OKD's router and ingress-nginx. Through a gateway an answer
    /// has no limit.
    #[tf(default = "1m")]
    pub timeout: Span,
    /// Whether it is served over HTTPS: with the router's default certificate, unless an Ingress has one of the next
    /// three. For a gateway it says what the listener does, and sets only the URL's scheme.
    #[tf(default = true)]
    pub tls: bool,
    /// An existing Secret with its certificate.
    pub tls_secret: Option<ObjectName>,
    /// A cert-manager Issuer in its namespace, which issues the certificate into the Secret `<name>-tls`.
    pub tls_issuer: Option<ObjectName>,
    /// The same with a ClusterIssuer.
    pub tls_cluster_issuer: Option<ObjectName>,

    #[tf(flatten)]
    pub pod: PodSettings,
    #[tf(block)]
    pub postgres: Option<Postgres>,
    #[tf(block)]
    pub before_rollout: Option<BeforeRollout>,
    #[tf(block)]
    pub autoscale: Option<Autoscale>,
    #[tf(block)]
    pub resources: Resources,
    #[tf(block)]
    pub toleration: Vec<Toleration>,
}

impl App {
    /// The number of pods that it starts with.
    pub fn least_replicas(&self) -> u32 {
        self.autoscale.as_ref().map_or(self.replicas, |it| it.min)
    }

    pub fn most_replicas(&self) -> u32 {
        self.autoscale.as_ref().map_or(self.replicas, |it| it.max)
    }

    pub fn progress_deadline(&self) -> Duration {
        Duration::from_secs(self.startup_timeout.seconds()) + PULL_ALLOWANCE
    }
}
