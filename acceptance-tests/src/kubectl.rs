//! What a person would do with kubectl, on plain JSON so that no model is shared with the provider.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Resource};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};

use crate::{Task, block_on, items, lock, text};

/// Common kinds, written `apiVersion/Kind`. Any other kind can be written the same way.
#[allow(missing_docs)]
pub mod kind {
    pub const APPLICATION: &str = "argoproj.io/v1alpha1/Application";
    pub const ARGOCD: &str = "argoproj.io/v1beta1/ArgoCD";
    pub const AUTOSCALER: &str = "autoscaling/v2/HorizontalPodAutoscaler";
    pub const CATALOG: &str = "operators.coreos.com/v1alpha1/CatalogSource";
    pub const CERTIFICATE: &str = "cert-manager.io/v1/Certificate";
    pub const CLAIM: &str = "v1/PersistentVolumeClaim";
    pub const CONFIG_MAP: &str = "v1/ConfigMap";
    pub const CRD: &str = "apiextensions.k8s.io/v1/CustomResourceDefinition";
    pub const CSV: &str = "operators.coreos.com/v1alpha1/ClusterServiceVersion";
    pub const DAEMON_SET: &str = "apps/v1/DaemonSet";
    pub const DEPLOYMENT: &str = "apps/v1/Deployment";
    pub const DISRUPTION_BUDGET: &str = "policy/v1/PodDisruptionBudget";
    pub const GATEWAY: &str = "gateway.networking.k8s.io/v1/Gateway";
    pub const HTTP_ROUTE: &str = "gateway.networking.k8s.io/v1/HTTPRoute";
    pub const INGRESS: &str = "networking.k8s.io/v1/Ingress";
    pub const INGRESS_CLASS: &str = "networking.k8s.io/v1/IngressClass";
    pub const INGRESS_CONTROLLER: &str = "operator.openshift.io/v1/IngressController";
    pub const INSTALL_PLAN: &str = "operators.coreos.com/v1alpha1/InstallPlan";
    pub const JOB: &str = "batch/v1/Job";
    pub const NAMESPACE: &str = "v1/Namespace";
    pub const NETWORK_POLICY: &str = "nmstate.io/v1/NodeNetworkConfigurationPolicy";
    pub const NETWORK_STATE: &str = "nmstate.io/v1beta1/NodeNetworkState";
    pub const NMSTATE: &str = "nmstate.io/v1/NMState";
    pub const NODE: &str = "v1/Node";
    pub const OPERATOR_GROUP: &str = "operators.coreos.com/v1/OperatorGroup";
    pub const POD: &str = "v1/Pod";
    pub const POD_NETWORK_POLICY: &str = "networking.k8s.io/v1/NetworkPolicy";
    pub const OBJECT_STORE: &str = "barmancloud.cnpg.io/v1/ObjectStore";
    pub const POSTGRES: &str = "postgresql.cnpg.io/v1/Cluster";
    pub const PROXY: &str = "config.openshift.io/v1/Proxy";
    pub const ROUTE: &str = "route.openshift.io/v1/Route";
    pub const SECRET: &str = "v1/Secret";
    pub const SERVICE: &str = "v1/Service";
    pub const STATEFUL_SET: &str = "apps/v1/StatefulSet";
    pub const SUBSCRIPTION: &str = "operators.coreos.com/v1alpha1/Subscription";
    pub const TLS_ROUTE: &str = "gateway.networking.k8s.io/v1/TLSRoute";
    pub const VOLUME: &str = "v1/PersistentVolume";
}

/// An object's name.
pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// An object's namespace; empty if it is cluster-scoped.
pub fn namespace_of(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

/// An object's UID.
pub fn uid_of(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

fn resource(kind: &str) -> ApiResource {
    let mut parts = kind.rsplitn(3, '/');
    let mut next = || parts.next().unwrap_or_default();
    let (kind, version, group) = (next(), next(), next());
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

/// The API path of an object. An empty namespace means none, and an empty name the collection.
pub fn path(kind: &str, namespace: &str, name: &str) -> String {
    let collection =
        DynamicObject::url_path(&resource(kind), Some(namespace).filter(|n| !n.is_empty()));
    if name.is_empty() {
        collection
    } else {
        format!("{collection}/{name}")
    }
}

fn path_of(object: &Value, name: &str) -> String {
    path(
        &format!("{}/{}", text(&object["apiVersion"]), text(&object["kind"])),
        namespace_of(object),
        name,
    )
}

fn absent_as_none(result: Result<Value>) -> Result<Option<Value>> {
    match result {
        Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// A blocking client. Cluster-scoped objects have the namespace `""`.
#[derive(Clone)]
pub struct Kubectl(pub(crate) kube::Client);

impl Kubectl {
    pub(crate) fn connect(kubeconfig: Kubeconfig) -> Result<Self> {
        block_on(async {
            let mut config =
                kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
                    .await?;
            config.default_retry = false;
            if config.cluster_url.host() == Some("127.0.0.1") {
                config.proxy_url = None;
            }
            Ok(Self(config.try_into()?))
        })
    }

    /// Any request. A body that is not JSON comes back as a string.
    pub fn request(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Value> {
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into_bytes()
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content_type)
            .body(body)?;
        let answer =
            block_on(self.0.request_text(request)).with_context(|| format!("{method} {path}"))?;
        Ok(serde_json::from_str(&answer).unwrap_or(Value::String(answer)))
    }

    /// `kubectl get --raw`.
    pub fn raw(&self, path: &str) -> Result<Value> {
        self.request("GET", path, "application/json", &Value::Null)
    }

    /// An object that must exist.
    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Result<Value> {
        self.raw(&path(kind, namespace, name))
    }

    /// An object that may not exist.
    pub fn find(&self, kind: &str, namespace: &str, name: &str) -> Result<Option<Value>> {
        absent_as_none(self.get(kind, namespace, name))
    }

    /// The UID of an object that must exist and not be terminating.
    pub fn live_uid(&self, kind: &str, namespace: &str, name: &str) -> Result<String> {
        let object = self.get(kind, namespace, name)?;
        ensure!(
            object["metadata"]["deletionTimestamp"].is_null(),
            "{kind} {name} is being deleted"
        );
        Ok(uid_of(&object).to_owned())
    }

    /// Waits until an object exists and satisfies `holds`.
    pub fn until(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        let mut last = Value::Null;
        let found = crate::eventually(&path(kind, namespace, name), || {
            last = self.find(kind, namespace, name)?.unwrap_or_default();
            Ok((!last.is_null() && holds(&last)).then(|| last.take()))
        });
        found.with_context(|| format!("last seen: {last}"))
    }

    /// Waits until an object no longer exists.
    pub fn await_gone(&self, kind: &str, namespace: &str, name: &str) -> Result<()> {
        crate::eventually(
            &format!("the end of {}", path(kind, namespace, name)),
            || Ok(self.find(kind, namespace, name)?.is_none().then_some(())),
        )
    }

    /// The objects of a kind.
    pub fn list(&self, kind: &str, namespace: &str) -> Result<Vec<Value>> {
        Ok(items(&self.get(kind, namespace, "")?["items"])
            .cloned()
            .collect())
    }

    /// `kubectl create`.
    pub fn create(&self, object: &Value) -> Result<Value> {
        self.request(
            "POST",
            &format!("{}?fieldManager=kubectl-create", path_of(object, "")),
            "application/json",
            object,
        )
    }

    /// `kubectl apply --server-side --force-conflicts`; a `status` is written too.
    pub fn apply(&self, object: &Value) -> Result<Value> {
        let path = format!(
            "{}?fieldManager=kubectl&force=true",
            path_of(object, name_of(object))
        );
        let applied = self.request("PATCH", &path, "application/apply-patch+yaml", object)?;
        object
            .get("status")
            .map_or(Ok(applied), |status| self.set_status(object, status))
    }

    /// Applies every document of a YAML text.
    pub fn apply_yaml(&self, yaml: &str) -> Result<()> {
        serde_saphyr::from_multiple::<Value>(yaml)?
            .iter()
            .try_for_each(|object| self.apply(object).map(drop))
    }

    /// An edit by hand: a JSON patch if `patch` is an array, otherwise a merge patch.
    pub fn patch(&self, kind: &str, namespace: &str, name: &str, patch: &Value) -> Result<Value> {
        let content_type = if patch.is_array() {
            "application/json-patch+json"
        } else {
            "application/merge-patch+json"
        };
        self.request(
            "PATCH",
            &format!("{}?fieldManager=kubectl-edit", path(kind, namespace, name)),
            content_type,
            patch,
        )
    }

    /// Merges into an object's status, unless another object has taken its name since it was read.
    pub fn set_status(&self, object: &Value, status: &Value) -> Result<Value> {
        let mut patch = json!({ "status": status });
        if !uid_of(object).is_empty() {
            patch["metadata"] = json!({ "uid": uid_of(object) });
        }
        let path = format!(
            "{}/status?fieldManager=sandbox",
            path_of(object, name_of(object))
        );
        self.request("PATCH", &path, "application/merge-patch+json", &patch)
    }

    /// Deletes an object, or with an empty name all of a kind, and does not wait. An absent one is no error.
    pub fn delete(&self, kind: &str, namespace: &str, name: &str) -> Result<()> {
        absent_as_none(self.request(
            "DELETE",
            &path(kind, namespace, name),
            "application/json",
            &Value::Null,
        ))
        .map(drop)
    }

    /// Makes sure that a namespace exists.
    pub fn namespace(&self, name: &str) -> Result<()> {
        self.apply(
            &json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } }),
        )
        .map(drop)
    }

    /// The decoded value of a Secret's key.
    pub fn secret(&self, namespace: &str, name: &str, key: &str) -> Result<String> {
        let secret = self.get(kind::SECRET, namespace, name)?;
        let encoded = secret["data"][key]
            .as_str()
            .with_context(|| format!("Secret {name} has no key {key}"))?;
        Ok(String::from_utf8(BASE64_STANDARD.decode(encoded)?)?)
    }

    /// Follows every object of a kind.
    pub fn watch(&self, kind: &str) -> Watched {
        let resource = resource(kind);
        let api = Api::<DynamicObject>::all_with(self.0.clone(), &resource);
        let objects = Arc::new(Mutex::new(BTreeMap::new()));
        let shared = objects.clone();
        let task = Task::spawn(async move {
            let key = |object: &DynamicObject| {
                (
                    object.metadata.namespace.clone().unwrap_or_default(),
                    object.metadata.name.clone().unwrap_or_default(),
                )
            };
            let entry = |object: DynamicObject| {
                let mut value = json!(object);
                // Items of a list do not say what they are.
                value["apiVersion"] = resource.api_version.as_str().into();
                value["kind"] = resource.kind.as_str().into();
                (key(&object), Arc::new(value))
            };
            let mut listed = BTreeMap::new();
            let mut events = watcher(api, watcher::Config::default())
                .default_backoff()
                .boxed();
            while let Some(event) = events.next().await {
                match event {
                    Ok(watcher::Event::Init) => listed.clear(),
                    Ok(watcher::Event::InitApply(object)) => listed.extend([entry(object)]),
                    Ok(watcher::Event::InitDone) => *lock(&shared) = std::mem::take(&mut listed),
                    Ok(watcher::Event::Apply(object)) => lock(&shared).extend([entry(object)]),
                    Ok(watcher::Event::Delete(object)) => drop(lock(&shared).remove(&key(&object))),
                    Err(_retried) => {}
                }
            }
        });
        Watched {
            objects,
            _task: task,
        }
    }
}

type ByName = BTreeMap<(String, String), Arc<Value>>;

/// A cache that a watch keeps current.
pub struct Watched {
    objects: Arc<Mutex<ByName>>,
    _task: Task,
}

impl Watched {
    /// Every object, by namespace and name.
    pub fn all(&self) -> Vec<Arc<Value>> {
        lock(&self.objects).values().cloned().collect()
    }

    /// One object.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<Value>> {
        lock(&self.objects)
            .get(&(namespace.to_owned(), name.to_owned()))
            .cloned()
    }
}
