//! `harmony_node_health`: the DaemonSet of `provider/node-health`.

use harmony_engine::types::Word;
use harmony_engine::{
    Args, Change, Definition, Goal, Identity, Import, Inputs, Phase, Rendered, Report,
    ResourceType, Run, Step, imported,
};
use harmony_kubernetes::backend::{
    Address, Advice, Desired, Kubernetes, Live, Objects, OnCluster, Served, Stage,
};
use harmony_kubernetes::types::{DnsLabel, Labels, ObjectName};
use harmony_kubernetes::wait::{Cause, Fleet, PodCounts};
use harmony_kubernetes::{Object, ObjectRef, fields, kinds};
use harmony_workload::pod::{self, http_probe};
use harmony_workload::{SCC_GROUP, assigns_user, put, rbac};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use std::time::Duration;
use tfplugin::{Diagnostic, Model, async_trait};

/// The highest that a class can have which is not the system's.
const PRIORITY: u32 = 1_000_000_000;
const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";
/// The field managers with which OKD sets that label, now and in earlier releases.
const LABEL_SYNCERS: [&str; 2] = [
    "pod-security-admission-label-synchronization-controller",
    "cluster-policy-controller",
];
/// What a load balancer asks.
pub const CHECK: &str = "/health?check=okd_router_1936,node_ready";

/// A small server on every node that tells a load balancer whether to send traffic there.
///
/// It is what `ingress_check = "node_health"` of `harmony_okd_loadbalancer` asks.
#[derive(Model)]
pub struct NodeHealth {
    /// The name of the DaemonSet.
    #[tf(default = "node-health", replace)]
    name: DnsLabel,
    /// It is created if missing, and never deleted. Keep it for this alone, since its pods may use the host's network.
    #[tf(default = "harmony-node-health", replace)]
    namespace: DnsLabel,
    /// An image built from `provider/node-health/Containerfile`.
    image: Word,
    /// Secrets with the credentials for the image's registry.
    image_pull_secrets: Vec<ObjectName>,
    /// The port on each node. `harmony_okd_loadbalancer` asks only the default.
    #[tf(default = 25001, range = 1024..=65535)]
    port: u16,
    /// Labels that a node must have. Default: every node, whatever its taints.
    node_selector: Labels,
}

#[derive(Model)]
pub struct Outputs {
    /// The path that checks both the router and the node.
    #[tf(follows())]
    path: String,
    /// Whether it ran on every node at the last refresh.
    ready: bool,
}

struct Names {
    account: ObjectRef,
    role: ObjectRef,
    binding: ObjectRef,
    scc_binding: ObjectRef,
    priority: ObjectRef,
    daemons: ObjectRef,
}

impl Names {
    fn at(Address { namespace, name }: &Address) -> Self {
        let global = format!("harmony.{namespace}.{name}");
        Self {
            account: kinds::SERVICE_ACCOUNT.named(namespace, name),
            role: kinds::CLUSTER_ROLE.named("", &global),
            binding: kinds::CLUSTER_ROLE_BINDING.named("", &global),
            scc_binding: kinds::ROLE_BINDING.named(namespace, format!("{name}-hostnetwork")),
            priority: kinds::PRIORITY_CLASS.named("", global),
            daemons: kinds::DAEMON_SET.named(namespace, name),
        }
    }
}

impl NodeHealth {
    fn daemons(&self, names: &Names, facts: &Facts) -> Desired {
        let labels = json!({"app.kubernetes.io/name": "node-health", "app.kubernetes.io/instance": self.name});
        let container = json!({
            "name": "node-health", "image": self.image, "command": null, "args": null,
            "env": [
                {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
                pod::variable("PORT", &self.port.to_string()),
            ],
            "ports": [{"name": "http", "containerPort": self.port, "hostPort": self.port}],
            // A restart must not depend on the API server, and a rollout must.
            "livenessProbe": http_probe("/livez", 10, 3),
            "readinessProbe": http_probe("/readyz", 2, 3),
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "64Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
        });
        let mut security =
            json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
        put(
            &mut security,
            "runAsUser",
            (!assigns_user(facts.okd.is_some(), &self.namespace)).then_some(65532),
        );
        let mut spec = json!({
            "hostNetwork": true, "serviceAccountName": names.account.name, "priorityClassName": names.priority.name,
            "tolerations": [{"operator": "Exists"}], "securityContext": security, "containers": [container],
        });
        put(&mut spec, "nodeSelector", &self.node_selector);
        put(
            &mut spec,
            "imagePullSecrets",
            pod::pull_secrets(&self.image_pull_secrets),
        );
        let spec = json!({
            "selector": {"matchLabels": labels},
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        });
        Desired::new(names.daemons.clone(), "image", json!({"spec": spec}))
    }

    fn own_namespace(&self) -> ObjectRef {
        kinds::NAMESPACE.named("", self.namespace.to_string())
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    /// Whether the cluster has OKD's security context constraints.
    #[serde(rename = "security.openshift.io")]
    okd: Option<Served>,
}

/// Whether OKD keeps the namespace's Pod Security level in line with the constraints that its accounts may use, and so
/// raises it once ours may use the host's network.
fn is_level_synced(namespace: &Json) -> bool {
    let label = format!("f:{POD_SECURITY}");
    let is_okds = |entry: &Json| {
        LABEL_SYNCERS.contains(&entry.text("/manager"))
            && entry
                .at("/fieldsV1/f:metadata/f:labels")
                .get(&label)
                .is_some()
    };
    match namespace.label("security.openshift.io/scc.podSecurityLabelSync") {
        "true" => true,
        "false" => false,
        _ => fields::managers(namespace).iter().any(is_okds),
    }
}

fn parts(address: &Address) -> Vec<ObjectRef> {
    let Names {
        account,
        role,
        binding,
        scc_binding,
        priority,
        daemons,
    } = Names::at(address);
    vec![
        daemons,
        account,
        role,
        binding,
        scc_binding,
        priority,
        kinds::NAMESPACE.named("", &address.namespace),
    ]
}

impl NodeHealth {
    fn address(&self) -> Address {
        Address::new(&self.namespace, &self.name)
    }

    /// The arguments that render these objects.
    fn arguments(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let pod = live
            .needed(&Names::at(address).daemons)?
            .at("/spec/template/spec");
        imported(&json!({
            "name": address.name, "namespace": address.namespace, "image": pod.at("/containers/0/image"),
            "image_pull_secrets": pod::import_pull_secrets(pod), "port": pod.at("/containers/0/ports/0/containerPort"),
            "node_selector": pod["nodeSelector"],
        }))
    }

    fn refuse_restricted_namespace(&self, live: &Live) -> Result<(), Diagnostic> {
        let namespace: &Json = live.get(&self.own_namespace());
        let (level, ours) = (
            namespace.label(POD_SECURITY),
            fields::applied(namespace).at("/f:metadata/f:labels"),
        );
        let is_new = !live.has(&Names::at(&self.address()).daemons);
        if matches!(level, "" | "privileged")
            || !is_new
            || ours.get(format!("f:{POD_SECURITY}")).is_some()
            || is_level_synced(namespace)
        {
            return Ok(());
        }
        let detail = format!(
            "It enforces the Pod Security level {level:?}, and the host's network needs \"privileged\". Lifting that would \
             lift it for every pod there. Choose a namespace for this alone."
        );
        Err(Diagnostic::error(
            format!("{} forbids the host's network", self.own_namespace()),
            detail,
        )
        .at("namespace"))
    }
}

#[async_trait]
impl Definition for NodeHealth {
    const TYPE: ResourceType =
        ResourceType::new("harmony_node_health", include_str!("node_health/manual.md"));
    type Placement = OnCluster;
    type Facts = Facts;
    type Status = ();
    type Outputs = Outputs;

    fn identity(&self, _: &Self::Facts) -> Identity {
        Identity::new(self.address())
    }

    async fn discover(
        &self,
        cluster: &Kubernetes,
        facts: &mut Facts,
        _: Goal,
    ) -> Result<(), Diagnostic> {
        facts.okd = cluster.served(SCC_GROUP).await?;
        Ok(())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        change.set("path", &CHECK.to_owned());
        Ok(())
    }

    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let facts = inputs.facts;
        let names = Names::at(&self.address());
        let rules =
            json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"]}]);
        // OKD derives the namespace's Pod Security level from the constraints that its accounts may use.
        let host_network = if facts.okd.is_some() {
            let constraint = kinds::CLUSTER_ROLE.named("", "system:openshift:scc:hostnetwork-v2");
            rbac::binding(
                names.scc_binding.clone(),
                "name",
                &constraint,
                &names.account,
            )
        } else {
            Desired::new(
                self.own_namespace(),
                "namespace",
                json!({"metadata": {"labels": {POD_SECURITY: "privileged"}}}),
            )
            .shared()
        };
        let access = vec![
            Desired::new(names.account.clone(), "name", json!({})),
            host_network,
            Desired::new(names.role.clone(), "name", json!({"rules": rules})),
            rbac::binding(names.binding.clone(), "name", &names.role, &names.account),
            Desired::new(
                names.priority.clone(),
                "name",
                json!({"value": PRIORITY, "globalDefault": null}),
            ),
        ];
        let daemons = self.daemons(&names, facts);
        let ready = Box::new(Fleet::new(
            names.daemons,
            &daemons.body,
            Duration::from_secs(15),
        ));
        let stages = vec![
            Stage {
                objects: access,
                ready: Vec::new(),
            },
            Stage {
                objects: vec![daemons],
                ready: vec![ready],
            },
        ];
        let port = |cause| {
            Advice::new(
                cause,
                "port",
                format!("Check that port {} is free on that node.", self.port),
            )
        };
        let advice = vec![
            Advice::new(
                Cause::ImagePull,
                "image",
                "Check `image`. A private registry needs `image_pull_secrets`.",
            ),
            port(Cause::Unschedulable),
            port(Cause::CrashLoop),
        ];
        Objects {
            advice,
            ..Objects::new(stages)
        }
        .into()
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        let daemons = Names::at(&self.address()).daemons;
        match run.phase() {
            Phase::BeforeWrite => self.refuse_restricted_namespace(run.live())?,
            // A balancer that checks a port which no node serves takes all ingress down.
            Phase::AfterWrite
                if run.wait() && PodCounts::of(run.live().get(&daemons)).wanted == 0 =>
            {
                return Err(Diagnostic::error(
                    format!("No node runs {daemons}"),
                    "No node has all these labels.",
                )
                .at("node_selector"));
            }
            _ => {}
        }
        Ok(run.first_pending([]))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let live = run.live();
        let daemons = live.get(&Names::at(&self.address()).daemons);
        Outputs {
            path: CHECK.to_owned(),
            ready: Fleet::is_complete(daemons, 0) && PodCounts::of(daemons).ready > 0,
        }
        .into()
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        Self::arguments(&self.address(), edited).ok()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        harmony_kubernetes::backend::import::read(import, parts(address), |live| {
            Self::arguments(address, live)
        })
        .await
    }
}
