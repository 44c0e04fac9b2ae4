//! `harmony_vllm_deployment`, and through it the behaviour that every resource shares.

mod adoption;
mod autoscaling;
mod changes;
mod drift;
mod exposure;
mod failure;
mod nodes;
mod ownership;
mod planning;
mod pod;
mod refusals;
mod secrets;
mod updates;
mod waiting;
mod weights;

use acceptance_tests::kubectl::{Kubectl, kind, uid_of};
use acceptance_tests::lifecycle::Lifecycle;
use acceptance_tests::proxy::Proxy;
use acceptance_tests::sandbox::{Cluster, Pods};
use acceptance_tests::stamps::{OWNER, owner_of};
use acceptance_tests::{Context, Run, Running, Scenario, Workspace, items, scenarios, text};
use anyhow::{Context as _, Result};
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    let parts = [
        scenarios![shared_lifecycle: both],
        adoption::all(),
        autoscaling::all(),
        changes::all(),
        drift::all(),
        failure::all(),
        waiting::all(),
        exposure::all(),
        nodes::all(),
        ownership::all(),
        planning::all(),
        pod::all(),
        refusals::all(),
        secrets::all(),
        updates::all(),
        weights::all(),
    ];
    parts.into_iter().flatten().collect()
}

const ADDRESS: &str = "harmony_vllm_deployment.chat";
const NAME: &str = "chat";
const CACHE: &str = "chat-cache";
const MODEL: &str = "example/chat-7b";

/// A resource whose label is its name, with further arguments.
fn resource(name: &str, namespace: &str, arguments: &str) -> String {
    format!(
        r#"resource "harmony_vllm_deployment" "{name}" {{
          name      = "{name}"
          namespace = "{namespace}"
          model     = "{MODEL}"
          {arguments}
        }}
        "#
    )
}

/// A block with one argument on each line.
fn block(name: &str, arguments: &[&str]) -> String {
    format!("{name} {{\n{}\n}}\n", arguments.join("\n"))
}

fn container(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]
}

/// The element of a list that has this `name`; null if there is none.
fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list)
        .find(|item| item["name"] == name)
        .unwrap_or(&Value::Null)
}

fn has_arg(deployment: &Value, arg: &str) -> bool {
    items(&container(deployment)["args"]).any(|found| found == arg)
}

/// A JSON patch that sets something in the container.
fn set_in_container(path: &str, value: impl Into<Value>) -> Value {
    json!([{ "op": "add", "path": format!("/spec/template/spec/containers/0/{path}"), "value": value.into() }])
}

/// The model `chat` in the scenario's namespace, and a workspace that reaches its cluster through a proxy.
struct Chat<'a> {
    cluster: &'a Cluster,
    kubectl: &'a Kubectl,
    ns: &'a str,
    proxy: Proxy,
    ws: Workspace,
}

impl<'a> Chat<'a> {
    fn on(cx: &'a Context, cluster: &'a Cluster) -> Result<Self> {
        let proxy = Proxy::start(&cluster.admin)?;
        let ws = cx.workspace_on(&proxy.access)?;
        Ok(Self {
            cluster,
            kubectl: &cluster.kubectl,
            ns: &cx.namespace,
            proxy,
            ws,
        })
    }

    fn write(&self, arguments: &str) -> Result<&Workspace> {
        self.ws.write(resource(NAME, self.ns, arguments))
    }

    fn apply(&self, arguments: &str) -> Result<Run> {
        self.write(arguments)?.apply()
    }

    fn apply_fails(&self, arguments: &str) -> Result<Run> {
        self.write(arguments)?.fails(&["apply"])
    }

    /// Starts a create whose pod is never ready, and returns when the provider is waiting for it.
    fn stuck_create(&self, arguments: &str) -> Result<Running> {
        self.pods(Pods::NeverReady)?;
        let mut apply = self.write(arguments)?.spawn(&["apply"])?;
        let running = |pod: &Value| pod["status"]["phase"] == "Running";
        apply.until("a running pod", || {
            Ok(self
                .kubectl
                .list(kind::POD, self.ns)?
                .into_iter()
                .find(running))
        })?;
        Ok(apply)
    }

    fn pods(&self, pods: Pods) -> Result<()> {
        self.cluster.set_pods(self.ns, pods)
    }

    fn state(&self) -> Result<Value> {
        self.ws.resource(ADDRESS)
    }

    fn has_state(&self) -> Result<bool> {
        Ok(!self.ws.instances(ADDRESS)?.is_empty())
    }

    /// The object of this kind that is named after the model.
    fn get(&self, kind: &str) -> Result<Value> {
        self.kubectl.get(kind, self.ns, NAME)
    }

    fn deployment(&self) -> Result<Value> {
        self.get(kind::DEPLOYMENT)
    }

    fn edit(&self, kind: &str, patch: &Value) -> Result<Value> {
        self.kubectl.patch(kind, self.ns, NAME, patch)
    }

    /// Whether the object exists and is not being deleted.
    fn has(&self, kind: &str, name: &str) -> Result<bool> {
        Ok(self
            .kubectl
            .find(kind, self.ns, name)?
            .is_some_and(|found| found["metadata"]["deletionTimestamp"].is_null()))
    }

    fn cache_uid(&self) -> Result<String> {
        anyhow::ensure!(self.has(kind::CLAIM, CACHE)?, "the cache is gone or going");
        Ok(uid_of(&self.kubectl.get(kind::CLAIM, self.ns, CACHE)?).to_owned())
    }

    fn api_key(&self) -> Result<String> {
        self.kubectl.secret(self.ns, "chat-api-key", "api-key")
    }

    /// The one pod that is not being deleted.
    fn pod(&self) -> Result<Value> {
        let mut pods = self.kubectl.list(kind::POD, self.ns)?;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        anyhow::ensure!(pods.len() == 1, "expected one pod, found {}", pods.len());
        pods.pop().context("no pod")
    }
}

fn shared_lifecycle(cx: &Context) -> Result<()> {
    let ns = cx.namespace.as_str();
    // On a user's own cluster this has to be a model that really loads.
    let model = std::env::var("HARMONY_TEST_MODEL").unwrap_or("Qwen/Qwen3-0.6B".into());
    let config = |length: u32, more: &str| {
        let arguments = format!("max_model_len = {length}\nreasoning_parser = \"qwen3\"\n{more}");
        resource(NAME, ns, &arguments).replace(MODEL, &model)
    };
    let serves = |kubectl: &Kubectl, length: u32| -> Result<()> {
        let deployment = kubectl.get(kind::DEPLOYMENT, ns, NAME)?;
        assert_eq!(text(&container(&deployment)["args"][0]), model);
        assert!(
            has_arg(&deployment, &format!("--max-model-len={length}")),
            "{deployment}"
        );
        assert_eq!(
            deployment["status"]["observedGeneration"],
            deployment["metadata"]["generation"]
        );
        for count in ["replicas", "updatedReplicas", "readyReplicas"] {
            assert_eq!(deployment["status"][count], 1, "{count} of {deployment}");
        }
        assert_eq!(
            kubectl.get(kind::CLAIM, ns, CACHE)?["status"]["phase"],
            "Bound"
        );
        assert_eq!(
            kubectl.get(kind::SERVICE, ns, NAME)?["spec"]["ports"][0]["port"],
            8000
        );
        Ok(())
    };
    let more = r#"
        tool_call_parser = "hermes"
        extra_args       = ["--enforce-eager"]
        env              = { VLLM_LOGGING_LEVEL = "INFO" }
        labels           = { team = "research" }
        annotations      = { "example.com/contact" = "ops" }
        require_api_key  = true
        toleration {
          key      = "dedicated"
          operator = "Exists"
        }
        resources {
          cpu_request  = "500m"
          memory_limit = "16Gi"
        }"#;
    Lifecycle {
        address: ADDRESS,
        created: config(4096, ""),
        updated: config(2048, more),
        drift: &|kubectl| {
            kubectl
                .patch(
                    kind::DEPLOYMENT,
                    ns,
                    NAME,
                    &json!({ "spec": { "replicas": 0 } }),
                )
                .map(drop)
        },
        check_created: &|kubectl| serves(kubectl, 4096),
        check_updated: &|kubectl| serves(kubectl, 2048),
    }
    .run_anywhere(cx)
}
