//! Valid objects, drawn from a seed.

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

struct Generator(StdRng);

impl Generator {
    /// `fixed`, with about half of the `optional` fields, each with one of its values.
    fn fields(&mut self, mut fixed: Value, optional: Value) -> Value {
        for (name, values) in optional.as_object().into_iter().flatten() {
            let value = values.as_array().and_then(|all| all.choose(&mut self.0));
            if let Some(value) = value.filter(|_| self.0.random()) {
                fixed[name] = value.clone();
            }
        }
        fixed
    }

    /// At least one of the elements, in any order.
    fn some(&mut self, elements: Value) -> Value {
        let mut elements = elements.as_array().cloned().unwrap_or_default();
        elements.shuffle(&mut self.0);
        elements.truncate(self.0.random_range(1..=elements.len()));
        elements.into()
    }

    fn container(&mut self, name: &str) -> Value {
        let env = self.some(json!([
            { "name": "A", "value": "" }, { "name": "B", "value": "$(A)" }, { "name": "C" },
            { "name": "D", "valueFrom": { "secretKeyRef": { "name": "s", "key": "k" } } },
            { "name": "E", "valueFrom": { "resourceFieldRef": { "resource": "limits.cpu" } } },
        ]));
        let ports = self.some(json!([
            { "containerPort": 80, "hostPort": 0 }, { "containerPort": 80, "protocol": "UDP" },
            { "containerPort": 81, "name": name, "protocol": "TCP" },
        ]));
        let amounts =
            json!({ "cpu": [1, 0.25, "1500m", "1000m"], "memory": ["0.5Gi", "1e6", 1048576] });
        let requests = self.fields(json!({}), amounts);
        let timing = json!({ "initialDelaySeconds": [0, 5], "periodSeconds": [0, 3] });
        let probe = self.fields(json!({ "tcpSocket": { "port": 80 } }), timing);
        let optional = json!({
            "env": [env, []], "ports": [ports], "resources": [{}, { "requests": requests }], "readinessProbe": [probe],
            "command": [[], ["a", ""]], "workingDir": ["", "/"], "stdin": [false, true], "terminationMessagePath": [""],
            "securityContext": [{}, { "runAsUser": 0, "capabilities": { "drop": ["ALL"], "add": [] } }],
        });
        self.fields(
            json!({ "name": name, "image": "example.test/a:1" }),
            optional,
        )
    }

    fn deployment(&mut self) -> Value {
        let containers = json!([self.container("a"), self.container("b")]);
        let containers = self.some(containers);
        let volumes = self.some(json!([
            { "name": "a" }, { "name": "b", "emptyDir": { "sizeLimit": "2048Mi" } }, { "name": "c", "secret": { "secretName": "s" } },
            { "name": "d", "projected": { "sources": [{ "serviceAccountToken": { "path": "t" } }] } },
        ]));
        let optional = json!({
            "volumes": [volumes], "restartPolicy": ["", "Always"], "schedulerName": [""], "nodeSelector": [{}, { "a": "" }],
            "tolerations": [[], [{ "operator": "Exists", "effect": "" }]], "affinity": [{}, { "nodeAffinity": {} }],
            "hostAliases": [[{ "ip": "192.0.2.1", "hostnames": ["a", "b"] }]], "terminationGracePeriodSeconds": [0, 30],
        });
        let (pod, labels) = (
            self.fields(json!({ "containers": containers }), optional),
            json!({ "app": "a" }),
        );
        let fixed = json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
        let optional = json!({
            "replicas": [0, 2], "paused": [false],
            "strategy": [{ "type": "Recreate" }, { "rollingUpdate": { "maxSurge": "10%" } }, { "type": "" }],
        });
        json!({ "apiVersion": "apps/v1", "kind": "Deployment", "spec": self.fields(fixed, optional) })
    }

    fn service(&mut self) -> Value {
        let ports = self.some(json!([
            { "name": "a", "port": 80 }, { "name": "b", "port": 80, "protocol": "UDP", "targetPort": "b" },
            { "name": "c", "port": 81, "targetPort": 0, "protocol": "" },
        ]));
        let optional = json!({ "selector": [{}, { "app": "a" }], "type": ["", "ClusterIP"], "sessionAffinity": ["", "ClientIP"], "externalIPs": [[]] });
        let fixed = json!({ "ports": ports, "clusterIP": "None" });
        json!({ "apiVersion": "v1", "kind": "Service", "spec": self.fields(fixed, optional) })
    }

    fn thing(&mut self) -> Value {
        let routes = self.some(json!([{ "host": "a" }, { "host": "a", "port": 81, "weight": 0 }, { "host": "<b>", "weight": 2 }]));
        let free = json!({ "a": [null, {}, [], "", 0, false], "b": [[{ "name": "a" }, { "name": "a" }], { "c": { "d": null } }, 0.1] });
        let optional = json!({
            "routes": [routes, []], "tags": [self.some(json!(["a", "b", "c"])), []], "values": [self.fields(json!({}), free)],
            "selector": [{}, { "a": "" }], "mode": ["", "plain"], "ratio": [0, 0.5],
        });
        json!({ "apiVersion": "example.test/v1", "kind": "Thing", "spec": self.fields(json!({}), optional) })
    }
}

/// `count` objects, in turn a Deployment, a Service and a custom object.
pub fn objects(seed: u64, count: usize) -> Vec<Value> {
    let mut generator = Generator(StdRng::seed_from_u64(seed));
    let kinds = [Generator::deployment, Generator::service, Generator::thing];
    let object = |index: usize| {
        let mut object = kinds[index % kinds.len()](&mut generator);
        object["metadata"] = json!({ "name": format!("drawn-{index}") });
        object
    };
    (0..count).map(object).collect()
}
