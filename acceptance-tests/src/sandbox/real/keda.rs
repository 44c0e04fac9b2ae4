//! KEDA's operator, its webhook, and the metrics adapter through which the real HorizontalPodAutoscaler controller asks it.

use anyhow::Result;

use super::Programs;
use crate::eventually;
use crate::sandbox::crds::{self, Crd};
use crate::sandbox::keda::GROUP;
use crate::sandbox::webhook::Webhook;

const VARIABLES: &[(&str, &str)] = &[
    ("WATCH_NAMESPACE", ""),
    ("KEDA_CLUSTER_OBJECT_NAMESPACE", "keda"),
];

const WEBHOOK: Webhook = Webhook {
    is_mutating: false,
    group: GROUP,
    plural: "scaledobjects",
    operations: &["CREATE", "UPDATE"],
    label: None,
};

const API_SERVICE: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: keda}}
---
apiVersion: v1
kind: Service
metadata: {namespace: keda, name: adapter}
spec: {type: ExternalName, externalName: localhost}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.external.metrics.k8s.io}
spec:
  group: external.metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {namespace: keda, name: adapter, port: 6443}
";

pub fn start(programs: &mut Programs) -> Result<()> {
    let kubectl = programs.kubectl.clone();
    // The operator runs the controllers of these kinds too, and ends if they are missing.
    let kinds = [
        Crd::namespaced(GROUP, "ScaledJob", "scaledjobs"),
        Crd::global(
            GROUP,
            "ClusterTriggerAuthentication",
            "clustertriggerauthentications",
        ),
        Crd::namespaced("eventing.keda.sh", "CloudEventSource", "cloudeventsources"),
        Crd::global(
            "eventing.keda.sh",
            "ClusterCloudEventSource",
            "clustercloudeventsources",
        ),
    ];
    crds::install_schemaless(&kubectl, "v1alpha1", &kinds)?;
    let certificates = programs.write_certificates("keda-tls")?;
    let common = [
        "--cert-dir=keda-tls",
        "--metrics-bind-address=0",
        "--health-probe-bind-address=0",
    ];
    programs.start(
        "keda",
        &[
            &common[..],
            &["--metrics-service-bind-address=127.0.0.1:9666"],
        ]
        .concat(),
        VARIABLES,
    )?;
    programs.start(
        "keda-admission-webhooks",
        &[&common[..], &["--port=9445"]].concat(),
        VARIABLES,
    )?;
    programs.await_listener("127.0.0.1:9666")?;
    let adapter = [
        "--cert-dir=keda-tls",
        "--tls-cert-file=keda-tls/tls.crt",
        "--tls-private-key-file=keda-tls/tls.key",
        "--lister-kubeconfig=kubeconfig",
        "--authentication-kubeconfig=kubeconfig",
        "--authorization-kubeconfig=kubeconfig",
        "--metrics-service-address=127.0.0.1:9666",
        "--bind-address=127.0.0.1",
        "--secure-port=6443",
        "--port=0",
    ];
    programs.start("keda-adapter", &adapter, VARIABLES)?;
    programs.await_listener("127.0.0.1:9445")?;
    programs.await_listener("127.0.0.1:6443")?;

    WEBHOOK.register(
        &kubectl,
        "https://127.0.0.1:9445/validate-keda-sh-v1alpha1-scaledobject",
        &certificates,
    )?;
    kubectl.apply_yaml(API_SERVICE)?;
    eventually("KEDA's metrics adapter", || {
        programs.check()?;
        Ok(kubectl
            .raw("/apis/external.metrics.k8s.io/v1beta1")
            .ok()
            .map(drop))
    })
}
