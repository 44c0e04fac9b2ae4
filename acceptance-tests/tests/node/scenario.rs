//! One deployment in a namespace of its own, and ways to look at it from the CLI, the API and another pod.

use std::fmt::Debug;
use std::time::Duration;

use acceptance_tests::node::Node;
use acceptance_tests::{Cli, Run, Workspace, items, quoted, retry, text};
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::clusters::IMAGE;

pub const MODEL: &str = "test/tiny";
const RESOURCE: &str = "harmony_vllm_deployment.this";
const BLOCKS: [&str; 5] = [
    "api_key_secret",
    "cache",
    "expose",
    "hf_token_secret",
    "resources",
];
/// A failed apply that took less than this ended for its cause, and not for lack of time.
const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Scenario<'a> {
    pub node: &'a Node,
    pub workspace: Workspace,
    pub namespace: &'a str,
}

pub struct Response {
    pub status: u16,
    pub body: String,
}

impl<'a> Scenario<'a> {
    /// Runs `body` in a new namespace that enforces the `restricted` Pod Security Standard.
    pub fn run(
        node: &'a Node,
        namespace: &'a str,
        body: fn(&Scenario) -> Result<()>,
    ) -> Result<()> {
        node.enter()?;
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        node.apply(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}}),
        )?;
        let workspace = Workspace::new(Cli::Tofu)?.env("KUBECONFIG", node.kubeconfig());
        let scenario = Self {
            node,
            workspace,
            namespace,
        };
        let outcome = body(&scenario).map_err(|error| {
            let seen = scenario
                .kubectl(&["get", "pods,persistentvolumeclaims,events"])
                .unwrap_or_default();
            // The error comes last, so that the end of a CI log has it.
            anyhow::anyhow!("{seen}\n{error:#}")
        });
        outcome.and(
            node.kubectl(&["delete", "namespace", namespace, "--wait=false"])
                .map(drop),
        )
    }

    /// Declares the deployment `llm` of [`MODEL`] from the test image, with `arguments` laid over that. Its pods do
    /// not drain, which saves the pause before each one stops.
    pub fn configure(&self, arguments: Value) -> Result<()> {
        let mut all = json!({"name": "llm", "namespace": self.namespace, "model": MODEL, "image": IMAGE, "drain_timeout": "0s"});
        for (name, value) in arguments.as_object().context("arguments are an object")? {
            all[name] = value.clone();
        }
        let timeout = format!("\"{}s\"", TIMEOUT.as_secs());
        let timeouts = format!("timeouts {{\ncreate = {timeout}\nupdate = {timeout}\n}}");
        self.workspace.write(format!(
            "resource \"harmony_vllm_deployment\" \"this\" {{\n{}{timeouts}\n}}\n",
            hcl(&all)
        ))?;
        Ok(())
    }

    /// An apply that must end before its timeout, with every phrase in its error.
    pub fn apply_fails_with(&self, phrases: &[&str]) -> Result<Run> {
        let run = self.workspace.fails(&["apply"])?;
        ensure!(run.took < TIMEOUT, "the wait ran to its timeout: {run}");
        run.complains(phrases)?;
        Ok(run)
    }

    pub fn attribute(&self, name: &str) -> Result<Value> {
        Ok(self.workspace.resource(RESOURCE)?[name].take())
    }

    /// The key as `harmony_vllm_api_key` hands it on.
    pub fn ephemeral_api_key(&self) -> Result<String> {
        self.workspace
            .ephemeral("harmony_vllm_api_key", RESOURCE, "api_key")
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.node
            .kubectl(&[&["--namespace", self.namespace], arguments].concat())
    }

    /// The namespace's only pod, which must be Ready now.
    pub fn pod(&self) -> Result<Value> {
        let list: Value =
            serde_json::from_str(&self.kubectl(&["get", "pods", "--output=json"])?)?;
        let pods: Vec<_> = items(&list["items"]).collect();
        let [pod] = pods[..] else {
            bail!("expected one pod, found {}", pods.len())
        };
        let ready = items(&pod["status"]["conditions"])
            .any(|is| is["type"] == "Ready" && is["status"] == "True");
        ensure!(ready, "the pod is not Ready");
        Ok(pod.clone())
    }

    pub fn pod_name(&self) -> Result<String> {
        Ok(text(&self.pod()?["metadata"]["name"]).to_owned())
    }

    pub fn in_pod(&self, command: &[&str]) -> Result<String> {
        self.kubectl(&[&["exec", &self.pod_name()?, "--"], command].concat())
    }

    /// The server's `cmdline` or `environ`, as the kernel has it.
    pub fn process(&self, file: &str) -> Result<Vec<String>> {
        Ok(self
            .in_pod(&["cat", &format!("/proc/1/{file}")])?
            .split_terminator('\0')
            .map(str::to_owned)
            .collect())
    }

    pub fn get(&self, path: &str, key: Option<&str>) -> Result<Response> {
        self.request(path, key, &[])
    }

    pub fn post(&self, path: &str, key: Option<&str>) -> Result<Response> {
        self.request(
            path,
            key,
            &[
                "--post-data",
                r#"{"messages":[{"role":"user","content":"Hello?"}]}"#,
            ],
        )
    }

    /// A request to the host of `internal_url` from a pod in another namespace. It is repeated only while nothing
    /// answers, since kube-proxy learns of a Ready pod a moment after the provider does.
    fn request(&self, path: &str, key: Option<&str>, options: &[&str]) -> Result<Response> {
        let base = self.attribute("internal_url")?;
        let url = format!(
            "{}{path}",
            text(&base)
                .strip_suffix("/v1")
                .context("internal_url does not end in /v1")?
        );
        let header = key.map(|key| format!("--header=Authorization: Bearer {key}"));
        let wget = r#"timeout 5 wget -q -S -O /dev/stdout "$@" 2>&1 || true"#;
        let mut command = vec!["exec", "client", "--", "sh", "-c", wget, "wget"];
        command.extend(
            options
                .iter()
                .copied()
                .chain(header.as_deref())
                .chain([&*url]),
        );
        retry(|| {
            let output = self.node.kubectl(&command)?;
            let status = output
                .split_once("HTTP/1.1 ")
                .and_then(|(_, rest)| rest.get(..3)?.parse().ok());
            let status = status.with_context(|| format!("{url}: {output}"))?;
            Ok(Response {
                status,
                body: output,
            })
        })
    }
}

#[track_caller]
pub fn ensure_eq<A: PartialEq<E> + Debug, E: Debug>(actual: A, expected: E) -> Result<()> {
    ensure!(
        actual == expected,
        "{}: expected {expected:?}, found {actual:?}",
        std::panic::Location::caller()
    );
    Ok(())
}

/// The body of a block.
fn hcl(arguments: &Value) -> String {
    let line = |(name, value): (&String, &Value)| match value {
        _ if BLOCKS.contains(&name.as_str()) => format!("{name} {{\n{}}}\n", hcl(value)),
        Value::String(text) => format!("{name} = {}\n", quoted(text)),
        _ => format!("{name} = jsondecode({})\n", quoted(&value.to_string())),
    };
    arguments
        .as_object()
        .into_iter()
        .flatten()
        .map(line)
        .collect()
}
