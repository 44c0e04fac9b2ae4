//! Plans are true and short: what counts as drift, what is ignored, and what a plan prints and knows.

mod admission;
mod drift;
mod files;
mod generator;
mod ignored;
mod kubectl;
mod output;

use acceptance_tests::kubectl::{Kubectl, kind};
use acceptance_tests::{Context, Plan, Scenario, Workspace, block, items, quoted, scenarios, text};
use anyhow::{Result, ensure};
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    let parts = [
        admission::all(),
        drift::all(),
        files::all(),
        ignored::all(),
        kubectl::all(),
        output::all(),
    ];
    parts.into_iter().flatten().collect()
}

const MANIFEST: &str = "harmony_manifest.this";
const SHOP: &str = "harmony_webapp.shop";
const CHAT: &str = "harmony_vllm_deployment.chat";
const CONTAINER: &str = "/spec/template/spec/containers/0";

/// A workspace on west, and the administrator's client.
fn on_west(cx: &Context) -> Result<(Workspace, &Kubectl)> {
    let west = cx.west()?;
    Ok((cx.workspace_on(&west.admin)?, &west.kubectl))
}

/// A manifest that waits for nothing and protects nothing.
fn manifest(cx: &Context, content: &str) -> String {
    let (namespace, content) = (&cx.namespace, quoted(content));
    format!(
        "resource \"harmony_manifest\" \"this\" {{\nnamespace = \"{namespace}\"\nwait = false\n\
         deletion_protection = false\ncontent = {content}\n}}\n"
    )
}

/// In `more`, `;` breaks a line.
fn shop(cx: &Context, more: &str) -> String {
    let namespace = &cx.namespace;
    block(
        SHOP,
        &format!(r#"name = "shop";namespace = "{namespace}";wait = false;{more}"#),
    )
}

/// In `more`, `;` breaks a line.
fn chat(cx: &Context, more: &str) -> String {
    let namespace = &cx.namespace;
    let fixed = format!(
        r#"name = "chat";namespace = "{namespace}";model = "example/chat";gpus = 0;wait = false"#
    );
    block(CHAT, &format!("{fixed};{more}"))
}

/// The Deployment `web`, with more lines for its `spec` and more fields for its container.
fn web(spec: &str, container: &str) -> String {
    format!(
        "apiVersion: apps/v1
kind: Deployment
metadata: {{name: web}}
spec:
  {spec}
  selector: {{matchLabels: {{app: web}}}}
  template:
    metadata: {{labels: {{app: web}}}}
    spec:
      containers: [{{name: web, image: 'example.test/web:1', {container}}}]
"
    )
}

/// A JSON patch that sets one place.
fn set(path: &str, value: impl Into<Value>) -> Value {
    json!([{ "op": "add", "path": path, "value": value.into() }])
}

/// Scales a Deployment as an autoscaler does.
fn scale(kubectl: &Kubectl, namespace: &str, name: &str, replicas: u32) -> Result<()> {
    let path = format!(
        "/apis/apps/v1/namespaces/{namespace}/deployments/{name}/scale?fieldManager=autoscaler"
    );
    let patch = json!({ "spec": { "replicas": replicas } });
    kubectl
        .request("PATCH", &path, "application/merge-patch+json", &patch)
        .map(drop)
}

fn at<'a>(object: &'a Value, pointer: &str) -> &'a Value {
    object.pointer(pointer).unwrap_or(&Value::Null)
}
