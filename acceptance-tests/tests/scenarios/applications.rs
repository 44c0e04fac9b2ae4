//! Secrets, the pod settings that web applications and models share, and what only a web application has.

mod before_rollout;
mod pod;
mod probes;
mod refusals;
mod scaling;
mod secret;

use acceptance_tests::kubectl::{Kubectl, kind, name_of, uid_of};
use acceptance_tests::sandbox::{Cluster, Pods};
use acceptance_tests::{Context, Scenario, Workspace, block, items, scenarios, text};
use anyhow::Result;
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    let parts = [
        secret::all(),
        pod::all(),
        before_rollout::all(),
        scaling::all(),
        probes::all(),
        refusals::all(),
    ];
    parts.into_iter().flatten().collect()
}

const WEBAPP: &str = "harmony_webapp.shop";
const MODEL: &str = "harmony_vllm_deployment.shop";

/// A web application or a model called `shop`, in the scenario's namespace.
struct Shop<'a> {
    address: &'static str,
    cluster: &'a Cluster,
    kubectl: &'a Kubectl,
    ns: &'a str,
    ws: Workspace,
}

impl<'a> Shop<'a> {
    fn on(cx: &'a Context, cluster: &'a Cluster, address: &'static str) -> Result<Self> {
        Ok(Self {
            address,
            cluster,
            kubectl: &cluster.kubectl,
            ns: &cx.namespace,
            ws: cx.workspace_on(&cluster.admin)?,
        })
    }

    fn webapp(cx: &'a Context) -> Result<Self> {
        Self::on(cx, cx.east()?, WEBAPP)
    }

    /// Its image has this `tag`.
    fn write(&self, tag: u32, arguments: &str) -> Result<&Workspace> {
        let own = match self.address {
            MODEL => r#"model = "example/model";gpus = 0;cache {;ephemeral = true;}"#,
            _ => "",
        };
        let place = format!(r#"name = "shop";namespace = "{}""#, self.ns);
        let body = format!(r#"{place};image = "example.test/shop:{tag}";{own};{arguments}"#);
        self.ws.write(block(self.address, &body))
    }

    fn get(&self, kind: &str) -> Result<Value> {
        self.kubectl.get(kind, self.ns, "shop")
    }

    fn has(&self, kind: &str) -> Result<bool> {
        Ok(self.kubectl.find(kind, self.ns, "shop")?.is_some())
    }

    fn template(&self) -> Result<Value> {
        Ok(self.get(kind::DEPLOYMENT)?["spec"]["template"].take())
    }

    /// Fails unless a second workspace imports it with a generated configuration that plans clean.
    fn expect_clean_import(&self, cx: &Context) -> Result<()> {
        let second = cx.workspace_on(&self.cluster.admin)?;
        second.file("provider.tf", "provider \"harmony\" {}\n")?;
        second.expect_clean_import(self.address, &format!("{}/shop", self.ns))
    }
}
