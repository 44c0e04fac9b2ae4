//! What a scenario works with: its namespace, the shared clusters and workspaces on them.

use std::cell::RefCell;
use std::env;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use crate::kubectl::{Kubectl, kind};
use crate::process::repository;
use crate::sandbox::{Access, Cluster, Flavour};
use crate::{Cli, Lazy, Skip, Workspace, random_hex};

#[derive(Default)]
pub(crate) struct Clusters {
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
    pub(crate) fn new(cli: Cli, clusters: Arc<Clusters>) -> Result<Self> {
        Ok(Self {
            cli,
            namespace: format!("harmony-test-{}", random_hex(4)?),
            clusters,
            used: RefCell::default(),
        })
    }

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

    fn shared<'a>(
        &self,
        cluster: &'a Lazy<Cluster>,
        name: &str,
        flavour: Flavour,
    ) -> Result<&'a Cluster> {
        sandbox_only()?;
        let cluster = cluster.get(|| Cluster::start_shared(name, flavour))?;
        self.used.borrow_mut().push(cluster.kubectl.clone());
        Ok(cluster)
    }

    /// The user's own cluster, if `HARMONY_TEST_KUBECONFIG` names one, and two workspaces on it.
    pub(crate) fn own_cluster(&self) -> Result<Option<(Kubectl, [Workspace; 2])>> {
        let Some(file) = env::var_os("HARMONY_TEST_KUBECONFIG") else {
            return Ok(None);
        };
        let file = repository().join(file);
        let mut kubeconfig = kube::config::Kubeconfig::read_from(&file)?;
        kubeconfig.current_context = env::var("HARMONY_TEST_CONTEXT")
            .ok()
            .or(kubeconfig.current_context);
        let context = kubeconfig.current_context.clone().unwrap_or_default();
        let workspace = || -> Result<Workspace> {
            // Credential plugins need the user's own home and cloud settings.
            let inherited = env::vars()
                .filter(|(name, _)| !name.starts_with("TF_") && !name.starts_with("KUBE"));
            let workspace = inherited.fold(self.workspace()?, |workspace, (name, value)| {
                workspace.env(&name, value)
            });
            Ok(workspace
                .env("KUBECONFIG", &file)
                .env("HARMONY_K8S_CONTEXT", &context))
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
