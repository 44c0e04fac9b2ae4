//! The plugin's objects.

use super::certificates::{CERTIFICATE, Certificates, KEY};
use super::{BackupPlugin, Facts, PLUGIN};
use crate::connection::masked_secret;
use crate::health::SCHEDULING_GRACE;
use crate::names::OBJECT_STORE;
use harmony_kubernetes::backend::{Desired, Objects};
use harmony_kubernetes::wait::{HasCondition, Rollout};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use harmony_workload::pod::{self, Toleration};
use harmony_workload::{assigns_user, put, rbac};
use serde_json::{Value as Json, json};

/// Of the Service and the Deployment. The operator expects it in the plugin's certificate.
pub const NAME: &str = "barman-cloud";
/// Its value is [`NAME`], also where the plugin was installed from its own manifest.
pub const APP_LABEL: &str = "app";
pub const SIDECAR_IMAGE: &str = "SIDECAR_IMAGE";
const GROUP: &str = "barmancloud.cnpg.io";
const PORT: u16 = 9090;
/// The user of the plugin's image.
const USER: u32 = 65532;

pub struct Names {
    account: ObjectRef,
    role: ObjectRef,
    binding: ObjectRef,
    /// Lets a namespace's administrators and readers use ObjectStores.
    edit_role: ObjectRef,
    view_role: ObjectRef,
    pub server_tls: ObjectRef,
    pub client_tls: ObjectRef,
    service: ObjectRef,
    pub deployment: ObjectRef,
    definition: ObjectRef,
}

impl Names {
    pub fn within(namespace: &str) -> Self {
        let global = format!("harmony.{NAME}");
        Self {
            account: kinds::SERVICE_ACCOUNT.named(namespace, NAME),
            role: kinds::CLUSTER_ROLE.named("", &global),
            binding: kinds::CLUSTER_ROLE_BINDING.named("", &global),
            edit_role: kinds::CLUSTER_ROLE.named("", format!("{global}.edit")),
            view_role: kinds::CLUSTER_ROLE.named("", format!("{global}.view")),
            server_tls: kinds::SECRET.named(namespace, format!("{NAME}-server-tls")),
            client_tls: kinds::SECRET.named(namespace, format!("{NAME}-client-tls")),
            service: kinds::SERVICE.named(namespace, NAME),
            deployment: kinds::DEPLOYMENT.named(namespace, NAME),
            definition: kinds::CRD.named("", format!("objectstores.{GROUP}")),
        }
    }
}

/// The object that a query looks for.
pub fn anchor() -> ObjectRef {
    Names::within("").role
}

pub fn sidecar_image(deployment: &Json) -> Option<&str> {
    deployment.item(
        "/spec/template/spec/containers/0/env",
        "name",
        SIDECAR_IMAGE,
    )["value"]
        .as_str()
}

pub fn objects(plugin: &BackupPlugin, facts: &Facts, certificates: &Certificates) -> Objects {
    let names = plugin.names(facts);
    let tls = |reference: &ObjectRef, data: &Json| {
        let mut secret = masked_secret(reference.clone(), "namespace", KEY, data.clone());
        secret.body["type"] = "kubernetes.io/tls".into();
        secret
    };
    let deployment = deployment(plugin, facts, &names);
    let rollout = Rollout::new(names.deployment.clone(), &deployment.body, SCHEDULING_GRACE);
    let established = HasCondition::new(names.definition.clone(), "Established");
    let mut objects = permissions(&names);
    objects.extend([
        tls(&names.server_tls, &certificates.server),
        tls(&names.client_tls, &certificates.client),
        service(&names),
        deployment,
        // It comes last: a database of the same apply waits for this kind, and then for the Deployment.
        definition(&names),
    ]);
    Objects {
        advice: pod::advice(),
        ..Objects::single_stage(objects, vec![Box::new(rollout), Box::new(established)])
    }
}

fn permissions(names: &Names) -> Vec<Desired> {
    const READ: &[&str] = &["get", "list", "watch"];
    const WRITE: &[&str] = &["get", "list", "watch", "create", "update", "patch"];
    let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    // The plugin gives each Cluster a Role for its ObjectStores and their keys, and can grant only what it has itself.
    let rules = [
        rule("", &["secrets"], READ),
        rule(GROUP, &["objectstores"], READ),
        rule(GROUP, &["objectstores/status"], &["update"]),
        rule("postgresql.cnpg.io", &["backups"], READ),
        rule("postgresql.cnpg.io", &["clusters/finalizers"], &["update"]),
        rule(
            "rbac.authorization.k8s.io",
            &["roles", "rolebindings"],
            WRITE,
        ),
    ];
    let aggregated = |reference: &ObjectRef, into: &str, verbs: &[&str]| {
        let labels = json!({format!("rbac.authorization.k8s.io/aggregate-to-{into}"): "true"});
        let body = json!({"metadata": {"labels": labels}, "rules": [rule(GROUP, &["objectstores"], verbs)]});
        Desired::new(reference.clone(), "namespace", body)
    };
    vec![
        Desired::new(names.role.clone(), "namespace", json!({"rules": rules})),
        Desired::new(names.account.clone(), "namespace", json!({})),
        rbac::binding(
            names.binding.clone(),
            "namespace",
            &names.role,
            &names.account,
        ),
        aggregated(
            &names.edit_role,
            "edit",
            &["create", "update", "patch", "delete"],
        ),
        aggregated(&names.view_role, "view", READ),
    ]
}

/// The operator finds a plugin by the label and annotations of its Service.
fn service(names: &Names) -> Desired {
    let annotations = json!({
        "cnpg.io/pluginPort": PORT.to_string(),
        "cnpg.io/pluginServerSecret": names.server_tls.name,
        "cnpg.io/pluginClientSecret": names.client_tls.name,
    });
    let body = json!({
        "metadata": {"labels": {"cnpg.io/pluginName": PLUGIN}, "annotations": annotations},
        "spec": {"selector": {APP_LABEL: NAME}, "ports": [{"name": "grpc", "port": PORT, "protocol": "TCP"}]},
    });
    Desired::new(names.service.clone(), "namespace", body)
}

fn deployment(plugin: &BackupPlugin, facts: &Facts, names: &Names) -> Desired {
    let container = json!({
        "name": NAME, "image": plugin.image,
        "args": [
            "operator", format!("--server-address=:{PORT}"), format!("--server-cert=/server/{CERTIFICATE}"),
            format!("--server-key=/server/{KEY}"), format!("--client-cert=/client/{CERTIFICATE}"),
        ],
        "env": [pod::variable(SIDECAR_IMAGE, &plugin.sidecar_image.to_string())],
        "ports": [{"name": "grpc", "containerPort": PORT, "protocol": "TCP"}],
        "readinessProbe": {"tcpSocket": {"port": "grpc"}, "periodSeconds": 2},
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "server", "mountPath": "/server"}, {"name": "client", "mountPath": "/client"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    let mut security = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    let is_user_assigned = assigns_user(facts.okd.is_some(), &names.deployment.namespace);
    put(
        &mut security,
        "runAsUser",
        (!is_user_assigned).then_some(USER),
    );
    let client_certificate = json!([{"key": CERTIFICATE, "path": CERTIFICATE}]);
    let mut spec = json!({
        "serviceAccountName": names.account.name, "securityContext": security, "containers": [container],
        "volumes": [
            pod::volume("server", "secret", json!({"secretName": names.server_tls.name})),
            pod::volume("client", "secret", json!({"secretName": names.client_tls.name, "items": client_certificate})),
        ],
    });
    put(&mut spec, "nodeSelector", &plugin.node_selector);
    put(
        &mut spec,
        "tolerations",
        Toleration::render(&plugin.toleration),
    );
    put(
        &mut spec,
        "imagePullSecrets",
        pod::pull_secrets(&plugin.image_pull_secrets),
    );
    let labels = json!({APP_LABEL: NAME});
    // The old pod serves until the new one is ready, since no Cluster with backups is reconciled without one.
    let body = json!({
        "metadata": {"labels": labels},
        "spec": {
            "replicas": 1, "selector": {"matchLabels": labels},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
    });
    Desired::new(names.deployment.clone(), "image", body)
}

/// The schema takes any fields, so that it fits every version of the plugin.
fn definition(names: &Names) -> Desired {
    let any = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema =
        json!({"type": "object", "required": ["spec"], "properties": {"spec": any, "status": any}});
    let spec = json!({
        "group": GROUP, "scope": "Namespaced",
        "names": {"kind": OBJECT_STORE.name, "plural": "objectstores"},
        "versions": [{
            "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": schema},
        }],
    });
    Desired::new(names.definition.clone(), "namespace", json!({"spec": spec}))
}
