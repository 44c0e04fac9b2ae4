//! What every source of the sandbox deploys: a ConfigMap with the Application's name, and more by its revision.
//!
//! | A revision with | Adds |
//! |---|---|
//! | `degraded` | A Deployment that misses its progress deadline |
//! | `unpullable` | A Deployment whose image cannot be pulled |
//! | `suspended` | A Deployment that is paused |
//! | `hooked` | A pre-delete and a post-delete hook, which make the ConfigMaps `pre-delete` and `post-delete` |

use serde_json::{Value, json};

use crate::sandbox::Pods;
use crate::sandbox::stand_in::{set_pods, workload};

/// The real Git repository has these. The stand-in takes any revision.
pub const TAGS: [&str; 6] = [
    "v1",
    "v2-degraded",
    "v2-unpullable",
    "v2-suspended",
    "v2-hooked",
    "v3",
];
/// The real Helm repository and registry have these.
pub const CHART_VERSIONS: [&str; 2] = ["1.0.0", "1.2.0"];
pub const HOOK: &str = "argocd.argoproj.io/hook";

/// `replicas` and `tag` are the Helm values `replicas` and `image.tag`. The objects have no namespace.
pub fn objects(name: &str, revision: &str, replicas: &str, tag: &str) -> Vec<Value> {
    let data = json!({ "revision": revision, "replicas": replicas, "tag": tag });
    let mut objects = vec![
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": data }),
    ];
    let mut deployment = workload("Deployment", "", "shop", json!({}));
    deployment["metadata"] = json!({ "name": "shop" });
    if revision.contains("degraded") {
        deployment["spec"]["progressDeadlineSeconds"] = 1.into();
        set_pods(&mut deployment, Pods::NeverReady);
        objects.push(deployment);
    } else if revision.contains("unpullable") {
        set_pods(&mut deployment, Pods::ImagePull);
        objects.push(deployment);
    } else if revision.contains("suspended") {
        deployment["spec"]["paused"] = true.into();
        objects.push(deployment);
    } else if revision.contains("hooked") {
        objects.extend([("pre-delete", "PreDelete"), ("post-delete", "PostDelete")].map(|(name, phase)| {
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name, "annotations": { HOOK: phase } } })
        }));
    }
    objects
}
