//! Credentials for a sandbox cluster, and identities with fewer rights than its administrator.

use std::path::PathBuf;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use super::Cluster;
use crate::kubectl::{Kubectl, path};
use crate::{eventually, quoted, text};

const RBAC: &str = "rbac.authorization.k8s.io";
pub(crate) const EXEC_API: &str = "client.authentication.k8s.io/v1";

/// One user's way into one cluster.
#[derive(Clone)]
pub struct Access {
    /// The context's name.
    pub name: String,
    /// The API server's URL.
    pub server: String,
    /// The certificate authority, as PEM.
    pub authority: String,
    /// The bearer token.
    pub token: Option<String>,
    /// A file that holds an `ExecCredential`. If there is one, a plugin prints it, and `token` is not used.
    pub credential_file: Option<PathBuf>,
}

impl Access {
    /// For a user who has a token.
    pub fn new(name: &str, server: &str, authority: &str, token: &str) -> Self {
        let [name, server, authority, token] = [name, server, authority, token].map(str::to_owned);
        Self {
            name,
            server,
            authority,
            token: Some(token),
            credential_file: None,
        }
    }

    fn user(&self) -> Value {
        match (&self.credential_file, &self.token) {
            (Some(file), _) => {
                json!({ "exec": { "apiVersion": EXEC_API, "command": "cat", "args": [file], "interactiveMode": "Never" } })
            }
            (None, Some(token)) => json!({ "token": token }),
            (None, None) => json!({}),
        }
    }

    /// A self-contained kubeconfig with a context for each; the first is current.
    pub fn kubeconfig(all: &[&Self]) -> Result<String> {
        let each = |key: &str, body: fn(&Self) -> Value| -> Value {
            all.iter()
                .map(|access| json!({ "name": access.name, key: body(access) }))
                .collect()
        };
        let cluster = |access: &Self| json!({ "server": access.server, "certificate-authority-data": BASE64_STANDARD.encode(&access.authority) });
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": all.first().map(|access| &access.name),
            "clusters": each("cluster", cluster),
            "users": each("user", Self::user),
            "contexts": each("context", |access| json!({ "cluster": access.name, "user": access.name })),
        });
        Ok(serde_json::to_string_pretty(&config)?)
    }

    /// A client for this user.
    pub fn kubectl(&self) -> Result<Kubectl> {
        Kubectl::connect(Kubeconfig::from_yaml(&Self::kubeconfig(&[self])?)?)
    }

    /// The arguments of a provider's `kubernetes` block for this user.
    pub fn hcl(&self) -> String {
        let [host, authority, token] = [
            &self.server,
            &self.authority,
            self.token.as_deref().unwrap_or_default(),
        ]
        .map(quoted);
        let user = match &self.credential_file {
            Some(file) => format!(
                "exec {{\napi_version = {EXEC_API:?}\ncommand = \"cat\"\nargs = [{file:?}]\n}}"
            ),
            None => format!("token = {token}"),
        };
        format!("host = {host}\ncluster_ca_certificate = {authority}\n{user}\n")
    }
}

impl Cluster {
    /// A user who may do anything inside `namespace`, which is created, and nothing outside it.
    pub fn tenant(&self, namespace: &str) -> Result<Access> {
        // A Role's wildcard would also cover the Namespace object, which a tenant may only read.
        let groups = [
            "apps",
            "networking.k8s.io",
            "route.openshift.io",
            "gateway.networking.k8s.io",
            "events.k8s.io",
            "postgresql.cnpg.io",
            "rbac.authorization.k8s.io",
        ];
        let core = [
            "configmaps",
            "events",
            "persistentvolumeclaims",
            "pods",
            "pods/log",
            "secrets",
            "serviceaccounts",
            "services",
        ];
        let rules = json!([
            { "apiGroups": groups, "resources": ["*"], "verbs": ["*"] },
            { "apiGroups": [""], "resources": core, "verbs": ["*"] },
            { "apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"] },
        ]);
        self.user(namespace, "tenant", "Role", &rules)
    }

    /// A user who may read everything and write nothing. Its account lives in `namespace`.
    pub fn reader(&self, namespace: &str) -> Result<Access> {
        let rules =
            json!([{ "apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"] }]);
        self.user(namespace, "reader", "ClusterRole", &rules)
    }

    /// A service account of `namespace` with a `Role` or `ClusterRole` of these rules, which must let it list pods.
    pub fn user(
        &self,
        namespace: &str,
        name: &str,
        role_kind: &str,
        rules: &Value,
    ) -> Result<Access> {
        self.kubectl.namespace(namespace)?;
        let account = json!({ "name": name, "namespace": namespace });
        self.kubectl
            .apply(&json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": account }))?;
        let role = if role_kind == "Role" {
            account
        } else {
            json!({ "name": format!("{namespace}-{name}") })
        };
        let version = format!("{RBAC}/v1");
        self.kubectl.apply(
            &json!({ "apiVersion": version, "kind": role_kind, "metadata": role, "rules": rules }),
        )?;
        self.kubectl.apply(&json!({
            "apiVersion": version, "kind": format!("{role_kind}Binding"), "metadata": role,
            "roleRef": { "apiGroup": RBAC, "kind": role_kind, "name": role["name"] },
            "subjects": [{ "kind": "ServiceAccount", "name": name, "namespace": namespace }],
        }))?;
        let request =
            json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {} });
        let token = format!("{}/token", path("v1/ServiceAccount", namespace, name));
        let issued = self
            .kubectl
            .request("POST", &token, "application/json", &request)?;
        let access = Access {
            token: Some(text(&issued["status"]["token"]).to_owned()),
            ..self.admin.clone()
        };
        let kubectl = access.kubectl()?;
        eventually("the role to take effect", || {
            Ok(kubectl.list("v1/Pod", namespace).ok())
        })?;
        Ok(access)
    }
}
