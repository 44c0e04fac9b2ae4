//! `main.tf`, applied to a node of its own, and OpenAI's client in front of it.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use acceptance_tests::node::{GATEWAY_IMAGE, Image, Node, run};
use acceptance_tests::process::Group;
use acceptance_tests::{Cli, Workspace, items, retry, text};
use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use crate::image::{self, python};
use crate::weights::Weights;

pub struct Platform {
    pub node: Node,
    pub workspace: Workspace,
    pub weights: Weights,
}

impl Platform {
    /// Leaves the calling thread in the node's network.
    pub fn start() -> Result<Self> {
        let node = Node::start()?;
        node.enter()?;
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        node.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "llm", "labels": labels}}))?;
        node.add_storage_class("standard", 2, true)?;
        node.add_shared_storage_class("shared", 1)?;
        node.import(GATEWAY_IMAGE, &Image::gateway()?)?;
        image::import(&node)?;
        let weights = Weights::serve(&node)?;
        let workspace = Workspace::new(Cli::Tofu)?
            .env("KUBECONFIG", node.kubeconfig())
            .env("TF_VAR_hub_url", &weights.hub_url)
            .env("TF_VAR_s3_url", weights.store.url());
        let platform = Self {
            node,
            workspace,
            weights,
        };
        let applied = platform.workspace.write(include_str!("main.tf"))?.apply();
        applied.map_err(|error| platform.explain(&error))?;
        // kube-proxy learns of a ready pod a moment after the apply does.
        let address = platform.gateway_address()?;
        retry(|| Ok(TcpStream::connect((address.as_str(), 8000))?))?;
        Ok(platform)
    }

    fn gateway_address(&self) -> Result<String> {
        self.kubectl(&["get", "service/gateway", "--template={{.spec.clusterIP}}"])
    }

    /// The error after the pods' state and the ends of their logs.
    pub fn explain(&self, error: &anyhow::Error) -> anyhow::Error {
        let logs = [
            "logs",
            "--selector=app.kubernetes.io/name",
            "--prefix",
            "--tail=30",
        ];
        let seen = [&["get", "pods,events"][..], &logs]
            .map(|arguments| self.kubectl(arguments).unwrap_or_default());
        anyhow!("{}\n{error:#}", seen.join("\n"))
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.node
            .kubectl(&[&["--namespace=llm"], arguments].concat())
    }

    /// The pod that serves a deployment.
    pub fn pod(&self, deployment: &str) -> Result<Value> {
        let selector =
            format!("--selector=app.kubernetes.io/instance={deployment},pod-template-hash");
        let list: Value =
            serde_json::from_str(&self.kubectl(&["get", "pods", &selector, "--output=json"])?)?;
        let pod = items(&list["items"]).find(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pod.cloned()
            .with_context(|| format!("{deployment} has no pod"))
    }

    /// Runs a check of `client.py`.
    pub fn check(&self, name: &str) -> Result<()> {
        run(&mut self.client(name)?, "").map(drop)
    }

    /// Runs `work` once a check of `client.py` has a stream open, and then waits for that check.
    pub fn check_during(&self, name: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let (group, mut client) = (Group::new()?, self.client(name)?);
        client.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut client = group.spawn(client.stderr(Stdio::piped()))?;
        let stdout = client.stdout.as_mut().context("no pipe from the client")?;
        if BufReader::new(stdout).read_line(&mut String::new())? > 0 {
            work()?;
        }
        let output = client.wait_with_output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{name} failed:\n{complaint}");
        Ok(())
    }

    /// Only pods can resolve the name in `internal_url`, so the client gets the Service's address.
    fn client(&self, check: &str) -> Result<Command> {
        let gateway = self.workspace.resource("harmony_llm_gateway.this")?;
        let address = self.gateway_address()?;
        let url = text(&gateway["internal_url"]).replace("gateway.llm.svc", &address);
        let mut client = python("client.py")?;
        client.arg(check).env("OPENAI_BASE_URL", url);
        for (name, secret) in gateway["key_secrets"].as_object().into_iter().flatten() {
            let key = self.node.secret("llm", text(secret), "api-key")?;
            client.env(format!("KEY_{}", name.to_uppercase()), key);
        }
        Ok(client)
    }
}
