//! `harmony_llm_gateway`.

mod changes;
mod refusals;
mod traffic;

use acceptance_tests::kubectl::{Kubectl, kind};
use acceptance_tests::lifecycle::Lifecycle;
use acceptance_tests::llm_gateway::{GatewayPod, PodNetwork};
use acceptance_tests::openai::Client;
use acceptance_tests::{Context, Run, Scenario, Workspace, items, retry, scenarios, text};
use anyhow::Result;
use serde_json::json;

pub fn all() -> Vec<Scenario> {
    let parts = [
        scenarios![shared_lifecycle: both],
        changes::all(),
        refusals::all(),
        traffic::all(),
    ];
    parts.into_iter().flatten().collect()
}

const ADDRESS: &str = "harmony_llm_gateway.llm";

/// A model that is called `example/NAME`, and a `model` block for it.
fn model(namespace: &str, name: &str, arguments: &str) -> (String, String) {
    let body = format!(
        "name = {name:?}\nnamespace = {namespace:?}\nmodel = \"example/{name}\"\n{arguments}"
    );
    let resource = format!("resource \"harmony_vllm_deployment\" {name:?} {{\n{body}\n}}\n");
    (
        resource,
        format!("model {{ deployment = harmony_vllm_deployment.{name}.id }}\n"),
    )
}

fn gateway(namespace: &str, arguments: &str) -> String {
    format!(
        "resource \"harmony_llm_gateway\" \"llm\" {{\nname = \"llm\"\nnamespace = {namespace:?}\n{arguments}\n}}\n"
    )
}

/// A `key` block. Its further arguments are separated by semicolons.
fn key(name: &str, arguments: &str) -> String {
    format!(
        "key {{\nname = {name:?}\n{}\n}}\n",
        arguments.replace(';', "\n")
    )
}

/// The gateway `llm` with its models, in the scenario's namespace on east.
struct Platform<'a> {
    kubectl: &'a Kubectl,
    ns: &'a str,
    ws: Workspace,
    network: PodNetwork<'a>,
}

impl<'a> Platform<'a> {
    fn new(cx: &'a Context) -> Result<Self> {
        let east = cx.east()?;
        Ok(Self {
            kubectl: &east.kubectl,
            ns: &cx.namespace,
            ws: cx.workspace_on(&east.admin)?,
            network: PodNetwork::new(&east.kubectl)?,
        })
    }

    /// `models` are names with their further arguments.
    fn write(&self, models: &[(&str, &str)], arguments: &str) -> Result<&Workspace> {
        let (resources, blocks): (String, String) = models
            .iter()
            .map(|(name, more)| model(self.ns, name, more))
            .unzip();
        self.ws
            .write(resources + &gateway(self.ns, &(blocks + arguments)))
    }

    fn apply(&self, models: &[(&str, &str)], arguments: &str) -> Result<Run> {
        self.write(models, arguments)?.apply()
    }

    /// The current value of a team's key.
    fn key(&self, name: &str) -> Result<String> {
        let state = self.ws.resource(ADDRESS)?;
        self.kubectl
            .secret(self.ns, text(&state["key_secrets"][name]), "api-key")
    }

    /// Starts a pod of the gateway.
    fn start(&mut self) -> Result<GatewayPod> {
        self.network.start_gateway(self.ns, "llm")
    }
}

/// Waits until the gateway has found a pod of this model.
fn await_model(client: &Client, name: &str) -> Result<()> {
    retry(|| client.chat(name)?.ok().map(drop))
}

fn listed_models(client: &Client) -> Result<Vec<String>> {
    let list = client.get("/v1/models")?.ok()?;
    Ok(items(&list["data"])
        .map(|it| text(&it["id"]).to_owned())
        .collect())
}

fn shared_lifecycle(cx: &Context) -> Result<()> {
    let (ns, east) = (cx.namespace.as_str(), cx.east()?);
    // The models are another configuration's, in a namespace that the scenario does not expect to end up empty.
    let (models, elsewhere) = (cx.workspace_on(&east.admin)?, format!("{ns}-models"));
    models.write(model(&elsewhere, "chat", "").0)?.apply()?;
    let chat = format!("model {{ deployment = \"{elsewhere}/chat\" }}\n");
    let more = key(
        "search",
        "models = [\"example/chat\"];requests_per_minute = 60",
    ) + "replicas = 2\nexpose {}\nservice_monitor {}";
    let serves = |kubectl: &Kubectl, replicas: u32, team: &str| -> Result<()> {
        assert_eq!(
            kubectl.get(kind::DEPLOYMENT, ns, "llm")?["status"]["readyReplicas"],
            replicas
        );
        assert!(
            kubectl
                .secret(ns, &format!("llm-key-{team}"), "api-key")?
                .len()
                >= 32
        );
        Ok(())
    };
    Lifecycle {
        address: ADDRESS,
        created: gateway(ns, &(chat.clone() + &key("apps", ""))),
        updated: gateway(ns, &(chat + &key("apps", "") + &more)),
        drift: &|kubectl| {
            kubectl
                .patch(
                    kind::DEPLOYMENT,
                    ns,
                    "llm",
                    &json!({"spec": {"replicas": 3}}),
                )
                .map(drop)
        },
        check_created: &|kubectl| serves(kubectl, 1, "apps"),
        check_updated: &|kubectl| serves(kubectl, 2, "search"),
    }
    .run(cx)?;
    let left = east.kubectl.list(kind::SERVICE, &elsewhere)?;
    assert_eq!(
        left.len(),
        1,
        "only the model's own Service should stay: {left:?}"
    );
    models.destroy().map(drop)
}
