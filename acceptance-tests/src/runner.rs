//! Runs scenarios in parallel, each in its own namespace of the same clusters.

use std::cell::RefCell;
use std::env;
use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use libtest_mimic::{Arguments, Completion, Trial};

use crate::kubectl::{Kubectl, kind};
use crate::process::repository;
use crate::providers::Providers;
use crate::sandbox::{Access, Cluster, Flavour};
use crate::{Cli, Lazy, Workspace, random_hex};

/// Return this as the error of a scenario that cannot run here. It is counted as skipped, with the reason.
#[derive(Debug)]
pub struct Skip(pub String);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skip {}

/// A file below `HARMONY_UPSTREAM_DATA`, or a [`Skip`] that names it.
pub fn upstream_file(name: &str) -> Result<PathBuf> {
    let file =
        env::var_os("HARMONY_UPSTREAM_DATA").map(|dir| repository().join(dir).join(name)).filter(|file| file.exists());
    Ok(file.ok_or_else(|| Skip(format!("needs {name} in HARMONY_UPSTREAM_DATA")))?)
}

/// A named test. [`scenarios!`](crate::scenarios) makes them from functions.
pub struct Scenario {
    /// The module's path and the function's name.
    pub name: &'static str,
    /// Whether it also runs under Terraform.
    pub both_clis: bool,
    /// The test.
    pub body: fn(&Context) -> Result<()>,
}

/// Lists functions as scenarios. They run under OpenTofu; `name: both` also runs under Terraform.
#[macro_export]
macro_rules! scenarios {
    (@both) => { false };
    (@both both) => { true };
    ($($body:ident $(: $both:ident)?),* $(,)?) => {
        vec![$($crate::Scenario {
            name: concat!(module_path!(), "::", stringify!($body)),
            both_clis: $crate::scenarios!(@both $($both)?),
            body: $body,
        }),*]
    };
}

#[derive(Default)]
struct Clusters {
    east: Lazy<Cluster>,
    west: Lazy<Cluster>,
    second_site: Lazy<Cluster>,
}

/// What a scenario works with.
pub struct Context {
    /// The CLI under test.
    pub cli: Cli,
    /// A name for this scenario alone. The namespace is not created for it, and is deleted after it.
    pub namespace: String,
    clusters: Arc<Clusters>,
    used: RefCell<Vec<Kubectl>>,
}

impl Context {
    /// The cluster that looks like OKD, started on first use.
    pub fn east(&self) -> Result<&Cluster> {
        self.shared(&self.clusters.east, "east", Flavour::Okd)
    }

    /// The plain cluster with Gateway API, started on first use.
    pub fn west(&self) -> Result<&Cluster> {
        self.shared(&self.clusters.west, "west", Flavour::Gateway)
    }

    /// Another cluster named west, which has Routes and so can share a database with east. Started on first use.
    pub fn second_site(&self) -> Result<&Cluster> {
        self.shared(&self.clusters.second_site, "west", Flavour::Routes)
    }

    /// A cluster with no CRDs for this scenario alone. It costs several seconds.
    pub fn private_cluster(&self) -> Result<Cluster> {
        sandbox_only()?;
        Cluster::start("private", Flavour::Bare)
    }

    fn shared<'a>(&self, cluster: &'a Lazy<Cluster>, name: &str, flavour: Flavour) -> Result<&'a Cluster> {
        sandbox_only()?;
        let cluster = cluster.get(|| Cluster::start(name, flavour))?;
        self.used.borrow_mut().push(cluster.kubectl.clone());
        Ok(cluster)
    }

    /// The user's own cluster, if `HARMONY_TEST_KUBECONFIG` names one, and two workspaces on it.
    pub(crate) fn own_cluster(&self) -> Result<Option<(Kubectl, [Workspace; 2])>> {
        let Some(file) = env::var_os("HARMONY_TEST_KUBECONFIG") else { return Ok(None) };
        let file = repository().join(file);
        let mut kubeconfig = kube::config::Kubeconfig::read_from(&file)?;
        kubeconfig.current_context = env::var("HARMONY_TEST_CONTEXT").ok().or(kubeconfig.current_context);
        let context = kubeconfig.current_context.clone().unwrap_or_default();
        let workspace = || -> Result<Workspace> {
            // Credential plugins need the user's own home and cloud settings.
            let inherited = env::vars().filter(|(name, _)| !name.starts_with("TF_") && !name.starts_with("KUBE"));
            let workspace = inherited.fold(self.workspace()?, |workspace, (name, value)| workspace.env(&name, value));
            Ok(workspace.env("KUBECONFIG", &file).env("HARMONY_K8S_CONTEXT", &context))
        };
        let kubectl = Kubectl::connect(kubeconfig)?;
        self.used.borrow_mut().push(kubectl.clone());
        Ok(Some((kubectl, [workspace()?, workspace()?])))
    }

    /// A workspace that knows no cluster.
    pub fn workspace(&self) -> Result<Workspace> {
        Workspace::new(self.cli)
    }

    /// A workspace whose `KUBECONFIG` leads to `access`.
    pub fn workspace_on(&self, access: &Access) -> Result<Workspace> {
        let workspace = self.workspace()?;
        let kubeconfig = workspace.point_at(access)?;
        Ok(workspace.env("KUBECONFIG", kubeconfig))
    }
}

impl Workspace {
    /// Rewrites the kubeconfig that [`Context::workspace_on`] gave this workspace.
    pub fn point_at(&self, access: &Access) -> Result<PathBuf> {
        self.file("kubeconfig", Access::kubeconfig(&[access])?)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        for kubectl in self.used.take() {
            // The namespace controller waits five seconds, and the next scenario needs the GPUs.
            let _ = kubectl.delete(kind::DEPLOYMENT, &self.namespace, "");
            let _ = kubectl.delete(kind::NAMESPACE, "", &self.namespace);
        }
    }
}

fn sandbox_only() -> Result<()> {
    match env::var_os("HARMONY_TEST_KUBECONFIG") {
        Some(_) => Err(Skip("needs the sandbox, and HARMONY_TEST_KUBECONFIG is set".into()).into()),
        None => Ok(()),
    }
}

/// The `main` of a test binary: takes the arguments of `cargo test`.
pub fn run_scenarios(scenarios: Vec<Scenario>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    // Scenarios mostly wait. The upper bound keeps them within the sandbox's GPUs.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    arguments.test_threads.get_or_insert((cores * 3).min(12));
    if !arguments.list {
        // Copies the binaries now; a failure is reported by each scenario that needs them.
        let _ = Providers::shared();
    }
    let clusters = Arc::<Clusters>::default();
    let mut trials = Vec::new();
    for Scenario { name, both_clis, body } in scenarios {
        let name = name.split_once("::").map_or(name, |(_binary, rest)| rest);
        for cli in [Cli::Tofu].into_iter().chain(both_clis.then_some(Cli::Terraform)) {
            let name = if both_clis { format!("{name}::{}", cli.program()) } else { name.to_owned() };
            let clusters = clusters.clone();
            trials.push(Trial::ignorable_test(name, move || {
                let namespace = format!("harmony-test-{}", random_hex(4)?);
                match body(&Context { cli, namespace, clusters, used: RefCell::default() }) {
                    Ok(()) => Ok(Completion::Completed),
                    Err(error) if error.is::<Skip>() => Ok(Completion::ignored_with(error)),
                    Err(error) => Err(format!("{error:#}").into()),
                }
            }));
        }
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    crate::ordeal::summary().inspect(|summary| println!("{summary}"));
    conclusion.exit_code()
}
