//! `harmony_olm_catalog_source`.

mod ready;

pub(super) use ready::Serving;

use super::status::CatalogStatus;
use super::{CATALOG, NO_OLM};
use harmony_engine::types::{Span, Word};
use harmony_engine::{
    Args, Definition, Identity, Import, Inputs, Rendered, Report, ResourceType, Run, imported,
};
use harmony_kubernetes::backend::{Address, Advice, Desired, Kubernetes, Live, Objects, OnCluster};
use harmony_kubernetes::types::{DnsLabel, Labels, ObjectName, Quantity, ServiceName};
use harmony_kubernetes::wait::Cause;
use harmony_kubernetes::{Object, ObjectRef};
use harmony_workload::pod::{Toleration, plausible_bytes};
use harmony_workload::put;
use serde_json::json;
use tfplugin::{Choice, Diagnostic, Model, async_trait};

/// A catalog of operators for the Operator Lifecycle Manager. Apply waits until it answers.
#[derive(Model)]
pub struct CatalogSource {
    /// What `source` of `harmony_olm_operator` calls it.
    #[tf(replace)]
    name: ServiceName,
    /// Only catalogs in OLM's global namespace serve every namespace. That is `olm` outside OKD.
    #[tf(default = "openshift-marketplace", replace)]
    namespace: DnsLabel,
    /// The catalog's image.
    image: Word,
    /// Secrets in the namespace with the credentials for the catalog's and its bundles' registries.
    image_pull_secrets: Vec<ObjectName>,
    /// Its name in the console.
    display_name: Option<String>,
    /// Its publisher in the console.
    publisher: Option<String>,
    /// Dependencies come from the catalog with the highest.
    priority: Option<i64>,
    /// How often the image's tag is pulled again. Default: never.
    poll_interval: Option<Span>,
    #[tf(block)]
    grpc_pod_config: PodConfig,
}

/// The pod that serves the catalog.
#[derive(Model)]
#[tf(rule = usable_target(memory_target))]
struct PodConfig {
    /// Its memory request, and the size that its garbage collector aims for. It is no limit.
    memory_target: Option<Quantity>,
    /// Labels that its node must have.
    node_selector: Labels,
    /// Its priority class.
    priority_class_name: Option<ObjectName>,
    /// `legacy` is for old images that must run as root. Default: by the namespace's Pod Security level.
    security_context_config: Option<Security>,
    #[tf(block)]
    toleration: Vec<Toleration>,
    #[tf(block)]
    extract_content: Option<Extract>,
}

/// Serves the image's files with the cluster's own server, for an image that has none.
#[derive(Model)]
struct Extract {
    /// The folder with the catalog.
    #[tf(default = "/configs")]
    catalog_dir: String,
    /// The folder with its cache.
    cache_dir: Option<String>,
}

#[derive(Choice)]
enum Security {
    Restricted,
    Legacy,
}

fn usable_target(target: &Option<Quantity>) -> Result<(), Diagnostic> {
    target
        .iter()
        .try_for_each(|target| plausible_bytes("memory_target", target))
}

#[derive(Model)]
pub struct Outputs {
    /// Whether OLM was connected to it at the last refresh.
    ready: bool,
}

fn catalog_of(address: &Address) -> ObjectRef {
    CATALOG.named(&address.namespace, &address.name)
}

fn advice() -> Vec<Advice> {
    vec![
        Advice::new(Cause::NotServed, "name", NO_OLM),
        Advice::new(
            Cause::ImagePull,
            "image",
            "Check `image`. A private registry needs `image_pull_secrets`.",
        ),
        Advice::new(
            Cause::Unschedulable,
            "grpc_pod_config",
            "Change `node_selector` or `memory_target`, or add a `toleration`.",
        ),
        Advice::new(
            Cause::CrashLoop,
            "image",
            "An image without a server needs `extract_content` in `grpc_pod_config`.",
        ),
    ]
}

impl CatalogSource {
    fn address(&self) -> Address {
        Address::new(&self.namespace, &self.name)
    }

    /// The arguments that render these objects.
    fn arguments(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let spec = &live.needed(&catalog_of(address))?["spec"];
        let pod = &spec["grpcPodConfig"];
        let extract = pod
            .get("extractContent")
            .map(|it| json!({"catalog_dir": it["catalogDir"], "cache_dir": it["cacheDir"]}));
        imported(&json!({
            "name": address.name, "namespace": address.namespace, "image": spec["image"], "image_pull_secrets": spec["secrets"],
            "display_name": spec["displayName"], "publisher": spec["publisher"], "priority": spec["priority"],
            "poll_interval": spec.at("/updateStrategy/registryPoll/interval"),
            "grpc_pod_config": {
                "memory_target": pod["memoryTarget"], "node_selector": pod["nodeSelector"],
                "priority_class_name": pod["priorityClassName"], "security_context_config": pod["securityContextConfig"],
                "toleration": Toleration::import(pod), "extract_content": extract,
            },
        }))
    }
}

#[async_trait]
impl Definition for CatalogSource {
    const TYPE: ResourceType = ResourceType::new(
        "harmony_olm_catalog_source",
        include_str!("catalog/manual.md"),
    );
    type Placement = OnCluster;
    type Facts = ();
    type Status = ();
    type Outputs = Outputs;

    fn identity(&self, _: &Self::Facts) -> Identity {
        Identity::new(self.address())
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let (config, mut pod) = (&self.grpc_pod_config, json!({}));
        put(&mut pod, "memoryTarget", &config.memory_target);
        put(&mut pod, "nodeSelector", &config.node_selector);
        put(&mut pod, "priorityClassName", &config.priority_class_name);
        put(
            &mut pod,
            "securityContextConfig",
            config
                .security_context_config
                .as_ref()
                .map(Security::as_str),
        );
        put(
            &mut pod,
            "tolerations",
            Toleration::render(&config.toleration),
        );
        let extract = config.extract_content.as_ref();
        put(
            &mut pod,
            "extractContent",
            extract.map(|it| json!({"catalogDir": it.catalog_dir, "cacheDir": it.cache_dir})),
        );
        let mut spec = json!({"sourceType": "grpc", "image": self.image, "address": null});
        put(&mut spec, "grpcPodConfig", pod);
        put(&mut spec, "secrets", &self.image_pull_secrets);
        put(&mut spec, "displayName", &self.display_name);
        put(&mut spec, "publisher", &self.publisher);
        put(&mut spec, "priority", self.priority);
        put(
            &mut spec,
            "updateStrategy",
            self.poll_interval
                .map(|span| json!({"registryPoll": {"interval": span.to_string()}})),
        );
        let reference = catalog_of(&self.address());
        let ready = Box::new(Serving::new(reference.clone()));
        let catalog = Desired::new(reference, "image", json!({"spec": spec}));
        Objects {
            advice: advice(),
            ..Objects::single_stage(vec![catalog], vec![ready])
        }
        .into()
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let catalog = catalog_of(&self.address());
        let status = CatalogStatus::of(run.live().get(&catalog));
        let failure = status.failure();
        let ready = status.is_connected() && failure.is_none();
        let warning = failure
            .map(|failure| Diagnostic::warning(format!("OLM cannot read {catalog}"), failure));
        Report {
            warnings: Vec::from_iter(warning),
            ..Outputs { ready }.into()
        }
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        Self::arguments(&self.address(), edited).ok()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        harmony_kubernetes::backend::import::read(import, vec![catalog_of(address)], |live| {
            Self::arguments(address, live)
        })
        .await
    }
}
