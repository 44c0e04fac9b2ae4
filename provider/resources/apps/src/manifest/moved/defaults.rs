//! The values that hashicorp/kubernetes writes unasked, or that the API server fills in for it.
//!
//! The old provider manages these as it does the user's own. Taking one of the user's for a default
//! is harmless, since the field then stays as it is.

use harmony_kubernetes::{Object, image_tag};
use serde_json::{Map, Value as Json};

/// Fields, with their defaults as JSON.
type Fields = &'static [(&'static str, &'static str)];

/// By the names of the fields that they can be in.
#[rustfmt::skip]
const DEFAULTS: &[(&[&str], Fields)] = &[
    (&[""], &[
        ("allowVolumeExpansion", "true"),
        ("automountServiceAccountToken", "true"),
        ("immutable", "false"),
        ("preemptionPolicy", r#""PreemptLowerPriority""#),
        ("reclaimPolicy", r#""Delete""#),
        ("type", r#""Opaque""#),
        ("volumeBindingMode", r#""Immediate""#),
    ]),
    // Of a pod.
    (&["spec"], &[
        ("automountServiceAccountToken", "true"),
        ("dnsPolicy", r#""ClusterFirst""#),
        ("enableServiceLinks", "true"),
        ("restartPolicy", r#""Always""#),
        ("schedulerName", r#""default-scheduler""#),
        ("shareProcessNamespace", "false"),
        ("terminationGracePeriodSeconds", "30"),
    ]),
    // Of a workload or its autoscaler.
    (&["spec"], &[
        ("backoffLimit", "6"),
        ("completionMode", r#""NonIndexed""#),
        ("completions", "1"),
        ("concurrencyPolicy", r#""Allow""#),
        ("failedJobsHistoryLimit", "1"),
        ("manualSelector", "false"),
        ("minReplicas", "1"),
        ("parallelism", "1"),
        ("podManagementPolicy", r#""OrderedReady""#),
        ("podReplacementPolicy", r#""TerminatingOrFailed""#),
        ("progressDeadlineSeconds", "600"),
        ("replicas", "1"),
        ("revisionHistoryLimit", "0"),
        ("revisionHistoryLimit", "10"),
        ("successfulJobsHistoryLimit", "3"),
        ("suspend", "false"),
    ]),
    // Of a Service, a claim or a volume. A reclaim policy is left to show, since it decides about data.
    (&["spec"], &[
        ("allocateLoadBalancerNodePorts", "true"),
        ("externalTrafficPolicy", r#""Cluster""#),
        ("internalTrafficPolicy", r#""Cluster""#),
        ("sessionAffinity", r#""None""#),
        ("type", r#""ClusterIP""#),
        ("volumeMode", r#""Filesystem""#),
    ]),
    (&["containers", "initContainers"], &[
        ("terminationMessagePath", r#""/dev/termination-log""#),
        ("terminationMessagePolicy", r#""File""#),
    ]),
    (&["securityContext"], &[
        ("allowPrivilegeEscalation", "true"),
        ("privileged", "false"),
        ("readOnlyRootFilesystem", "false"),
        ("runAsNonRoot", "false"),
    ]),
    (&["livenessProbe", "readinessProbe", "startupProbe"], &[
        ("failureThreshold", "3"),
        ("periodSeconds", "10"),
        ("successThreshold", "1"),
        ("timeoutSeconds", "1"),
    ]),
    (&["httpGet"], &[("path", r#""/""#), ("scheme", r#""HTTP""#)]),
    (&["grpc"], &[("service", r#""""#)]),
    (&["ports"], &[("protocol", r#""TCP""#)]),
    (&["volumeMounts"], &[("mountPropagation", r#""None""#)]),
    (&["configMap", "configMapKeyRef", "configMapRef", "secret", "secretKeyRef", "secretRef"], &[("optional", "false")]),
    (&["configMap", "downwardAPI", "projected", "secret"], &[("defaultMode", "420")]),
    (&["serviceAccountToken"], &[("expirationSeconds", "3600")]),
    (&["csi"], &[("fsType", r#""""#), ("readOnly", "false")]),
    (&["emptyDir"], &[("sizeLimit", r#""0""#)]),
    (&["hostPath"], &[("type", r#""""#)]),
    (&["fieldRef"], &[("apiVersion", r#""v1""#)]),
    (&["resourceFieldRef"], &[("divisor", r#""0""#), ("divisor", r#""1""#)]),
    (&["tolerations"], &[("operator", r#""Equal""#)]),
    (&["strategy", "updateStrategy"], &[("type", r#""RollingUpdate""#)]),
    (&["persistentVolumeClaimRetentionPolicy"], &[("whenDeleted", r#""Retain""#), ("whenScaled", r#""Retain""#)]),
    (&["volumeClaimTemplates"], &[
        ("apiVersion", r#""v1""#),
        ("kind", r#""PersistentVolumeClaim""#),
        ("status", r#"{"phase":"Pending"}"#),
    ]),
    (&["strategy"], &[("rollingUpdate", r#"{"maxSurge":"25%","maxUnavailable":"25%"}"#)]),
    (&["updateStrategy"], &[
        ("rollingUpdate", r#"{"maxSurge":0,"maxUnavailable":1}"#),
        ("rollingUpdate", r#"{"partition":0}"#),
    ]),
    (&["behavior"], &[
        ("scaleDown", r#"{"policies":[{"periodSeconds":15,"type":"Percent","value":100}],"selectPolicy":"Max"}"#),
        (
            "scaleUp",
            r#"{"selectPolicy":"Max","stabilizationWindowSeconds":0,"policies":[
                {"periodSeconds":15,"type":"Pods","value":4},{"periodSeconds":15,"type":"Percent","value":100}]}"#,
        ),
    ]),
    (&["metadata"], &[("namespace", r#""default""#)]),
];

/// These say nothing when they are empty, unlike an `emptyDir` or a `podSelector`.
const BLANK_IF_EMPTY: [&str; 9] = [
    "annotations",
    "behavior",
    "labels",
    "metadata",
    "persistentVolumeClaimRetentionPolicy",
    "resources",
    "securityContext",
    "strategy",
    "updateStrategy",
];

/// The value of the field `name`, without defaults.
pub fn stripped(name: &str, value: &Json) -> Json {
    let mut value = value.clone();
    strip(name, &mut value);
    value
}

/// Removes the defaults from the value of the field `name`, which is empty for a whole object.
pub fn strip(name: &str, value: &mut Json) {
    match value {
        Json::Array(elements) => elements.iter_mut().for_each(|element| strip(name, element)),
        Json::Object(members) => {
            for field in derived(name, members) {
                members.remove(field);
            }
            members.retain(|field, member| {
                let was_default = is_default(name, field, member);
                strip(field, member);
                let is_empty = member.as_object().is_some_and(Map::is_empty);
                !(was_default
                    || member.is_null()
                    || is_empty && BLANK_IF_EMPTY.contains(&field.as_str()))
            });
        }
        _ => {}
    }
}

fn is_default(parent: &str, field: &str, value: &Json) -> bool {
    let rows = DEFAULTS
        .iter()
        .filter(|(parents, _)| parents.contains(&parent));
    rows.flat_map(|(_, defaults)| *defaults)
        .any(|(name, default)| {
            *name == field && serde_json::from_str::<Json>(default).is_ok_and(|it| it == *value)
        })
}

/// The fields that have a default which follows from the others.
fn derived(parent: &str, members: &Map<String, Json>) -> Vec<&'static str> {
    let get = |field: &str| members.get(field).unwrap_or(&Json::Null);
    let candidates: Vec<(_, Json)> = match parent {
        "containers" | "initContainers" => {
            let image = get("image").text("");
            let is_latest = image_tag(image).map_or(!image.contains('@'), |tag| tag == "latest");
            vec![(
                "imagePullPolicy",
                if is_latest { "Always" } else { "IfNotPresent" }.into(),
            )]
        }
        "ports" => vec![("targetPort", get("port").clone())],
        "spec" => vec![("serviceAccount", get("serviceAccountName").clone())],
        "labels" => vec![(
            "kubernetes.io/metadata.name",
            get("kubernetes.io/metadata.name").clone(),
        )],
        // Only a ServiceAccount has a namespace.
        "subjects" if *get("kind") != "ServiceAccount" => {
            vec![
                ("namespace", "default".into()),
                ("apiGroup", "rbac.authorization.k8s.io".into()),
            ]
        }
        _ => Vec::new(),
    };
    let defaults = candidates
        .into_iter()
        .filter(|(field, default)| get(field) == default);
    defaults.map(|(field, _)| field).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_users_own_values_and_keys_stay() {
        let chosen = json!({
            "data": {"type": "Opaque", "optional": "false"},
            "subjects": [{"kind": "ServiceAccount", "name": "web", "namespace": "default"}],
            "spec": {
                "shareProcessNamespace": true,
                "podSelector": {},
                "containers": [{"image": "web:1", "imagePullPolicy": "Always"}],
            },
        });
        assert_eq!(stripped("", &chosen), chosen);
    }
}
