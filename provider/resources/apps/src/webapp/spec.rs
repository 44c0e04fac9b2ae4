//! The arguments that the resource and the chart share.

use harmony_engine::types::{Span, Word};
use harmony_kubernetes::names::EnvName;
use harmony_kubernetes::types::{DataKey, Environment, Host, Labels, ObjectName, ServiceName};
use harmony_workload::exposure::usable_timeout;
use harmony_workload::pod::{Resources, Toleration};
use std::collections::BTreeSet;
use std::time::Duration;
use tfplugin::{Diagnostic, Model, Parsed, Path};

/// What the progress deadline allows for scheduling and for pulling the image.
pub const PULL_ALLOWANCE: Duration = Duration::from_secs(10 * 60);

#[derive(Model)]
#[tf(rule = usable_paths(health_path, liveness_path), rule = each_variable_once(env, secret_env), rule = usable_timeout(timeout))]
#[tf(rule = one_certificate(expose, tls, tls_secret, tls_issuer, tls_cluster_issuer), rule = exposed(expose, dns, ingress_class))]
#[tf(rule = usable_startup(startup_timeout))]
pub struct App {
    /// The name of the Deployment, the Service and the Ingress.
    #[tf(replace)]
    pub name: ServiceName,
    /// The image, best with a tag or digest that does not move.
    pub image: Word,
    /// Secrets with the credentials for the image's registry.
    pub image_pull_secrets: Vec<ObjectName>,
    /// The port on which it serves HTTP.
    #[tf(default = 8080, range = 1..=65535)]
    pub port: u16,
    /// The number of pods.
    #[tf(default = 1, range = 0..=1000)]
    pub replicas: u32,
    /// Default: the image's entrypoint. No shell sees it.
    pub command: Vec<String>,
    /// Default: the image's.
    pub args: Vec<String>,
    /// Environment variables. They enter the state, so give secrets through `secret_env`.
    pub env: Environment,
    /// Existing Secrets, each of whose keys becomes a variable.
    pub env_from_secrets: Vec<ObjectName>,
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

    /// Whether it has an Ingress.
    #[tf(default = true)]
    pub expose: bool,
    /// Its DNS name. Default: `<name>-<namespace>.<domain>`.
    pub dns: Option<Host>,
    /// The Ingress's class. Default: the cluster's.
    pub ingress_class: Option<ObjectName>,
    /// How long an answer may stay silent. It is set for OKD's router and ingress-nginx.
    #[tf(default = "1m")]
    pub timeout: Span,
    /// Whether it is served over HTTPS: with the router's default certificate, unless one of the next three is set.
    #[tf(default = true)]
    pub tls: bool,
    /// An existing Secret with its certificate.
    pub tls_secret: Option<ObjectName>,
    /// A cert-manager Issuer in its namespace, which issues the certificate into the Secret `<name>-tls`.
    pub tls_issuer: Option<ObjectName>,
    /// The same with a ClusterIssuer.
    pub tls_cluster_issuer: Option<ObjectName>,

    #[tf(block)]
    pub secret_env: Vec<SecretVariable>,
    #[tf(block)]
    pub resources: Resources,
    #[tf(block)]
    pub toleration: Vec<Toleration>,
}

/// An environment variable from an existing Secret in the namespace.
#[derive(Model)]
pub struct SecretVariable {
    /// The variable's name.
    pub name: Parsed<EnvName>,
    /// The Secret's name.
    pub secret: ObjectName,
    /// The key in it.
    pub key: DataKey,
}

impl App {
    pub fn progress_deadline(&self) -> Duration {
        Duration::from_secs(self.startup_timeout.seconds()) + PULL_ALLOWANCE
    }
}

fn usable_paths(health: &Option<String>, liveness: &Option<String>) -> Result<(), Diagnostic> {
    [("health_path", health), ("liveness_path", liveness)]
        .into_iter()
        .try_for_each(|(argument, path)| match path {
            Some(path) if !path.starts_with('/') || path.contains(char::is_whitespace) => {
                Diagnostic::invalid(
                    argument,
                    "Give a path such as \"/healthz\", with no host or spaces.",
                )
            }
            _ => Ok(()),
        })
}

fn usable_startup(timeout: &Span) -> Result<(), Diagnostic> {
    if timeout.seconds() < 2 {
        Diagnostic::invalid("startup_timeout", "Give at least \"2s\".")
    } else {
        Ok(())
    }
}

fn each_variable_once(env: &Environment, secrets: &[SecretVariable]) -> Result<(), Diagnostic> {
    let mut names: BTreeSet<_> = env.keys().collect();
    match secrets
        .iter()
        .position(|variable| !names.insert(&variable.name))
    {
        Some(index) => Diagnostic::invalid(
            Path::from("secret_env").index(index).attribute("name"),
            "That variable is set twice.",
        ),
        None => Ok(()),
    }
}

type Named = Option<ObjectName>;

fn one_certificate(
    expose: &bool,
    tls: &bool,
    secret: &Named,
    issuer: &Named,
    cluster_issuer: &Named,
) -> Result<(), Diagnostic> {
    let sources = [
        ("tls_secret", secret),
        ("tls_issuer", issuer),
        ("tls_cluster_issuer", cluster_issuer),
    ];
    match sources
        .into_iter()
        .filter(|(_, source)| source.is_some())
        .map(|(argument, _)| argument)
        .collect::<Vec<_>>()[..]
    {
        [first, second, ..] => Diagnostic::invalid(
            second,
            format!("The certificate already comes from `{first}`."),
        ),
        [only] if !(*expose && *tls) => {
            Diagnostic::invalid(only, "With `expose` or `tls` off, no certificate is used.")
        }
        _ => Ok(()),
    }
}

fn exposed(expose: &bool, dns: &Option<Host>, class: &Named) -> Result<(), Diagnostic> {
    match [("dns", dns.is_some()), ("ingress_class", class.is_some())]
        .into_iter()
        .find(|(_, is_set)| *is_set && !expose)
    {
        Some((argument, _)) => {
            Diagnostic::invalid(argument, "With `expose = false` there is no Ingress.")
        }
        None => Ok(()),
    }
}
