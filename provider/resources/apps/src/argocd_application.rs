//! `harmony_argocd_application`.

mod decide;
mod pods;
mod spec;
mod status;
mod steps;

pub use spec::Application;

use harmony_engine::objects::yaml;
use harmony_engine::types::OnDestroy;
use harmony_engine::{
    Args, Change, Definition, Goal, Identity, Import, Inputs, Phase, Rendered, Report,
    ResourceType, Run, Step, imported,
};
use harmony_kubernetes::backend::{Address, Advice, Desired, Kubernetes, Live, Objects, OnCluster};
use harmony_kubernetes::wait::Cause;
use harmony_kubernetes::{Kind, Object};
use harmony_workload::put;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use spec::Outputs;
use status::ApplicationStatus;
use steps::Status;
use tfplugin::{Diagnostic, async_trait};

pub(crate) const APPLICATION: Kind = Kind {
    api_version: "argoproj.io/v1alpha1",
    name: "Application",
};
/// With it, deleting the Application deletes what it deployed. It may have a suffix such as `/background`.
const FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";
const IN_CLUSTER: &str = "https://kubernetes.default.svc";
const CREATE_NAMESPACE: &str = "CreateNamespace=true";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    /// The Application's namespace, which is Argo CD's own unless the arguments name one.
    namespace: Option<String>,
}

fn advice() -> Vec<Advice> {
    let failed = |argument, text| Advice::new(Cause::Failed, argument, text);
    vec![
        Advice::new(Cause::NotServed, "name", steps::NO_ARGO),
        failed(
            "repo_url",
            "Check the repository, its credentials in Argo CD, and `revision`.",
        )
        .if_it_mentions("ComparisonError"),
        failed(
            "project",
            "Check that the project allows this source and destination.",
        )
        .if_it_mentions("InvalidSpecError"),
        failed(
            "sync",
            "Set `prune = true` in `sync`, or delete those by hand.",
        )
        .if_it_mentions(decide::NEEDS_PRUNING),
        failed(
            "revision",
            "The Application stays in place. Correct the source and apply again, or go back to the last `revision`.",
        ),
    ]
}

fn mask(application: &mut Json, mask: &mut dyn FnMut(&mut Json)) {
    for values in ["/spec/source/helm/values", "/spec/source/helm/valuesObject"] {
        application
            .pointer_mut(values)
            .filter(|values| !values.is_null())
            .into_iter()
            .for_each(&mut *mask);
    }
    let parameters = application
        .pointer_mut("/spec/source/helm/parameters")
        .and_then(Json::as_array_mut)
        .into_iter()
        .flatten();
    parameters
        .filter_map(|parameter| parameter.get_mut("value"))
        .for_each(mask);
}

fn removes_workloads(application: &Json) -> bool {
    application
        .items("/metadata/finalizers")
        .iter()
        .any(|finalizer| finalizer.text("").starts_with(FINALIZER))
}

fn application(live: &Live) -> &Json {
    live.of(APPLICATION).next().unwrap_or(&Json::Null)
}

impl Application {
    fn source(&self) -> Json {
        let mut helm = json!({});
        put(&mut helm, "releaseName", &self.release_name);
        put(&mut helm, "valueFiles", &self.value_files);
        if let Some(values) = self.values.as_ref().filter(|values| !values.is_empty()) {
            // Argo CD ignores the text where there is an object.
            (helm["values"], helm["valuesObject"]) = (json!(values), Json::Null);
        }
        put(
            &mut helm,
            "parameters",
            self.parameters
                .iter()
                .map(|(name, value)| json!({"name": name, "value": value}))
                .collect::<Json>(),
        );
        // Argo CD takes a chart's registry without its scheme.
        let url = self.repo_url.to_string();
        let url = match url.strip_prefix("oci://") {
            Some(registry) if self.chart.is_some() => registry,
            _ => &url,
        };
        let revision = self
            .revision
            .as_ref()
            .map_or_else(|| "HEAD".to_owned(), ToString::to_string);
        let mut source = json!({"repoURL": url, "path": self.path, "chart": self.chart, "targetRevision": revision});
        put(&mut source, "helm", helm);
        source
    }

    fn sync_options(&self) -> Vec<&str> {
        self.sync
            .create_namespace
            .then_some(CREATE_NAMESPACE)
            .into_iter()
            .chain(self.sync.options.iter().map(String::as_str))
            .collect()
    }
}

impl Application {
    /// The arguments that render these objects.
    fn arguments(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let reference = APPLICATION.named(&address.namespace, &address.name);
        let application = live.needed(&reference)?;
        let (spec, source, policy) = (
            &application["spec"],
            application.at("/spec/source"),
            application.at("/spec/syncPolicy"),
        );
        if source.is_null() || !spec["sources"].is_null() {
            return Err(Diagnostic::error(
                format!("Cannot import {reference}"),
                "It has several sources. Import it as harmony_manifest.",
            ));
        }
        let (own, options): (Vec<_>, Vec<_>) = policy
            .items("/syncOptions")
            .iter()
            .partition(|option| *option == CREATE_NAMESPACE);
        let values = source
            .pointer("/helm/valuesObject")
            .map_or_else(|| source.at("/helm/values").clone(), |it| yaml(it).into());
        imported(&json!({
            "name": address.name, "namespace": address.namespace, "project": spec["project"],
            "repo_url": source["repoURL"], "path": source["path"], "chart": source["chart"],
            "revision": source["targetRevision"].as_str().filter(|revision| !["", "HEAD"].contains(revision)),
            "values": values, "value_files": source.at("/helm/valueFiles"), "release_name": source.at("/helm/releaseName"),
            "parameters": source.items("/helm/parameters").iter().map(|it| (it.text("/name"), it.text("/value"))).collect::<Json>(),
            "destination_namespace": spec.at("/destination/namespace"), "destination_name": spec.at("/destination/name"),
            "destination_server": spec.at("/destination/server").as_str().filter(|server| *server != IN_CLUSTER),
            "on_destroy": if removes_workloads(application) { "remove" } else { "keep" },
            "sync": {
                "automated": policy["automated"].is_object() && policy["automated"]["enabled"] != false,
                "prune": policy["automated"]["prune"] == true || !application.annotation(spec::PRUNE).is_empty(),
                "self_heal": policy["automated"]["selfHeal"], "create_namespace": !own.is_empty(), "options": options,
                "retries": policy["retry"].is_object().then(|| policy.count("/retry/limit").clamp(0, 100)),
            },
        }))
    }

    fn address(&self, facts: &Facts) -> Address {
        let namespace = self
            .namespace
            .as_ref()
            .map(ToString::to_string)
            .or_else(|| facts.namespace.clone());
        Address::new(namespace.unwrap_or_default(), &self.name)
    }
}

#[async_trait]
impl Definition for Application {
    const TYPE: ResourceType = ResourceType::new(
        "harmony_argocd_application",
        include_str!("argocd_application/manual.md"),
    )
    .never_tainted();
    type Placement = OnCluster;
    type Facts = Facts;
    type Status = Status;
    type Outputs = Outputs;

    fn identity(&self, facts: &Facts) -> Identity {
        Identity::new(self.address(facts))
    }

    async fn discover(
        &self,
        cluster: &Kubernetes,
        facts: &mut Facts,
        goal: Goal,
    ) -> Result<(), Diagnostic> {
        facts.namespace = match goal {
            Goal::Import => self.namespace.as_ref().map(ToString::to_string),
            _ => Some(
                self.find_namespace(&cluster.session)
                    .await
                    .map_err(|error| error.advised(&advice()))?,
            ),
        };
        Ok(())
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        let live = application(run.live());
        match run.phase() {
            Phase::BeforeWrite => {
                run.status.earlier_sync = ApplicationStatus::of(live).finished_sync()
            }
            Phase::BeforeDelete if self.asks_argo_to_remove(live) => {
                let found = crate::argocd::find(
                    &run.site().backend()?.session,
                    Some(live.text("/metadata/namespace")),
                )
                .await?;
                run.status.is_argo_down = found.forbidden.is_none()
                    && !found.instances.iter().any(|instance| instance.is_ready);
            }
            _ => {}
        }
        Ok(())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        if change.prior.is_none() && self.namespace.is_none() {
            change.defer("id");
        }
        if change.update().is_some_and(|update| {
            update.prior.address(update.facts).namespace == self.address(update.facts).namespace
        }) {
            change.keep_in_place("namespace");
        }
        Ok(())
    }

    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let (sync, address) = (&self.sync, self.address(inputs.facts));
        // Argo CD drops what is false, and a policy that is empty.
        let automated = json!({"prune": sync.prune.then_some(true), "selfHeal": sync.self_heal.then_some(true), "enabled": null});
        let mut policy = json!({"automated": sync.automated.then_some(automated), "retry": {"limit": sync.retries}});
        put(&mut policy, "syncOptions", self.sync_options());
        let server = self
            .destination_server
            .as_ref()
            .map_or(IN_CLUSTER.to_owned(), ToString::to_string);
        let destination = json!({
            "namespace": self.destination_namespace, "name": self.destination_name, "server": self.destination_name.is_none().then_some(server),
        });
        let spec = json!({"project": self.project, "source": self.source(), "sources": null, "destination": destination, "syncPolicy": policy});
        let mut metadata = json!({});
        put(
            &mut metadata,
            "annotations",
            (sync.prune && !sync.automated).then(|| json!({spec::PRUNE: "true"})),
        );
        let body = json!({"metadata": metadata, "spec": spec});
        let application = Desired::new(
            APPLICATION.named(&address.namespace, &address.name),
            "name",
            body,
        );
        Objects {
            mask,
            advice: advice(),
            ..Objects::single_stage(vec![application], Vec::new())
        }
        .into()
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        Ok(run.first_pending(self.steps(run)?))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let application = application(run.live());
        let status = ApplicationStatus::of(application);
        let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let refusal = decide::refusal(application);
        let outputs = Outputs {
            ready: refusal.is_none()
                && status.sync.status == "Synced"
                && status.health.status == "Healthy"
                && status.is_about(application),
            sync_status: text(&status.sync.status),
            health_status: text(&status.health.status),
            synced_revision: text(&status.sync.revision),
        };
        let removes = removes_workloads(application);
        let note = format!(
            "Deleting it would {} its workloads.",
            if removes { "remove" } else { "keep" }
        );
        let has_drifted = removes != (self.on_destroy == OnDestroy::Remove);
        Report {
            drift: Vec::from_iter(has_drifted.then_some(note)),
            warnings: Vec::from_iter(refusal.map(|refusal| {
                Diagnostic::warning(
                    format!("Argo CD does not sync Application {}", self.name),
                    refusal,
                )
            })),
            ..outputs.into()
        }
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        let application = edited.of(APPLICATION).next()?;
        let address = Address::new(application.text("/metadata/namespace"), application.name());
        Self::arguments(&address, edited).ok()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        harmony_kubernetes::backend::import::read(
            import,
            vec![APPLICATION.named(&address.namespace, &address.name)],
            |live| Self::arguments(address, live),
        )
        .await
    }
}
