//! The same stacks with each provider, on one API server. Their HCL is in the folders beside this file.

use std::fs;
use std::path::{Path, PathBuf};

use acceptance_tests::process::repository;
use acceptance_tests::providers::{Providers, peer_mirror};
use acceptance_tests::sandbox::{Access, Cluster};
use acceptance_tests::{Cli, Workspace, text};
use anyhow::{Result, ensure};
use serde_json::json;

use crate::measure::{self, Cost, PLAN, RequestCounter};
use crate::report::print_run;

/// An API server with no controllers, and the user whose requests it counts.
pub struct Bench {
    pub cluster: Cluster,
    user: Access,
}

/// Stacks that have been applied.
pub struct Stacks {
    pub workspace: Workspace,
    pub apply: Cost,
    pub plan: Cost,
}

impl Stacks {
    pub fn peak_mib(&self) -> f64 {
        self.apply.provider_mib.max(self.plan.provider_mib)
    }
}

fn copy(workspace: &Workspace, from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let to = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy(workspace, &entry.path(), &to)?;
        } else {
            workspace.file(&to.to_string_lossy(), fs::read(entry.path())?)?;
        }
    }
    Ok(())
}

impl Bench {
    pub fn start() -> Result<Self> {
        let cluster = Cluster::idle("bench")?;
        let everything = json!([{ "apiGroups": ["*"], "resources": ["*"], "verbs": ["*"] }]);
        Ok(Self {
            user: cluster.user("default", "bench", "ClusterRole", &everything)?,
            cluster,
        })
    }

    /// A workspace for `count` stacks of `subject`, in which `init` has installed the providers from `mirror`.
    pub fn workspace_from(&self, mirror: PathBuf, subject: &str, count: u32) -> Result<Workspace> {
        let workspace = Workspace::new(Cli::Tofu)?.with_mirrors(&[mirror])?;
        workspace.file("versions.tf", "")?;
        let source = repository().join("acceptance-tests/tests/bench");
        copy(&workspace, &source.join(subject), Path::new(""))?;
        let kubeconfig = workspace.point_at(&self.user)?;
        let workspace = workspace
            .env("KUBECONFIG", &kubeconfig)
            .env("TF_VAR_kubeconfig", &kubeconfig)
            .env("TF_VAR_n", count.to_string());
        workspace.run(&["init"])?;
        Ok(workspace)
    }

    pub fn workspace(&self, subject: &str, count: u32) -> Result<Workspace> {
        let mirror = match subject {
            "peer" => peer_mirror()?,
            _ => Providers::shared()?.mirror.clone(),
        };
        self.workspace_from(mirror, subject, count)
    }

    /// Measures an apply of `count` stacks of `subject`, and a plan after it.
    pub fn stacks(&self, subject: &str, count: u32) -> Result<Stacks> {
        let workspace = self.workspace(subject, count)?;
        let apply = measure::once(self, &workspace, &["apply"])?;
        print_run(subject, count, "apply", apply);
        let plan = measure::median(self, &workspace, &PLAN)?;
        print_run(subject, count, "plan", plan);
        ensure!(
            subject == "terraform_data" || plan.requests > 0.0 && plan.provider_mib > 0.0,
            "a measurement is broken"
        );
        Ok(Stacks {
            workspace,
            apply,
            plan,
        })
    }
}

impl RequestCounter for Bench {
    /// What the API server has served to service accounts, of which only the benchmark has one.
    fn requests(&self) -> Result<f64> {
        let metrics = self.cluster.kubectl.raw("/metrics")?;
        let counter =
            r#"apiserver_flowcontrol_dispatched_requests_total{flow_schema="service-accounts""#;
        let counts = text(&metrics)
            .lines()
            .filter(|line| line.starts_with(counter));
        Ok(counts
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum())
    }
}
