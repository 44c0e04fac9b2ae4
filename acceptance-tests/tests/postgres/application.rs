//! A pod that knows a database only from a connection Secret, and reads that once, at its start.

use acceptance_tests::random_hex;
use anyhow::Result;
use serde_json::json;

use crate::images::{NEWER_POSTGRES, postgres_image};
use crate::sites::Site;

pub struct Application<'a> {
    site: &'a Site,
    namespace: String,
    pod: String,
}

impl<'a> Application<'a> {
    /// Its URI is the value of `key` in `secret`. It verifies the server if the Secret has a CA.
    pub fn start(site: &'a Site, namespace: &str, secret: &str, key: &str) -> Result<Self> {
        let pod = format!("application-{}", random_hex(2)?);
        let environment = json!([
            {"name": "DATABASE_URL", "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}},
            {"name": "PGSSLROOTCERT", "value": "/connection/ca.crt"},
        ]);
        let container = json!({
            "name": "application", "image": postgres_image(NEWER_POSTGRES), "command": ["sleep", "inf"], "env": environment,
            "volumeMounts": [{"name": "connection", "mountPath": "/connection"}],
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        });
        let spec = json!({
            "containers": [container], "volumes": [{"name": "connection", "secret": {"secretName": secret}}],
            "securityContext": {"runAsNonRoot": true, "runAsUser": 26, "seccompProfile": {"type": "RuntimeDefault"}},
            "terminationGracePeriodSeconds": 0,
        });
        let metadata = json!({"name": pod, "namespace": namespace});
        site.node.apply(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
        )?;
        site.kubectl(
            namespace,
            &["wait", "--for=condition=Ready", "--timeout=2m", "pod", &pod],
        )?;
        Ok(Self {
            site,
            namespace: namespace.to_owned(),
            pod,
        })
    }

    /// Runs a statement over a new connection, with no second attempt.
    pub fn query(&self, statement: &str) -> Result<String> {
        let psql = r#"psql -qAtX --no-password --command "$0" "$DATABASE_URL""#;
        let answer = self.site.kubectl(
            &self.namespace,
            &["exec", &self.pod, "--", "sh", "-c", psql, statement],
        )?;
        Ok(answer.trim().to_owned())
    }
}

impl Drop for Application<'_> {
    fn drop(&mut self) {
        self.site
            .kubectl(&self.namespace, &["delete", "pod", &self.pod])
            .ok();
    }
}
