//! LeaderWorkerSet's controller, with its webhooks.

use std::fs;

use anyhow::Result;

use super::Programs;
use crate::sandbox::crds::{self, Crd};
use crate::sandbox::lws::{CRD, pod_webhook};
use crate::sandbox::webhook::Webhook;

const ADDRESS: &str = "127.0.0.1:9444";

const CONFIGURATION: &str = "
apiVersion: config.lws.x-k8s.io/v1alpha1
kind: Configuration
leaderElection: {leaderElect: false}
internalCertManagement: {enable: false}
webhook: {host: 127.0.0.1, port: 9444, certDir: lws-tls}
metrics: {bindAddress: '0'}
health: {healthProbeBindAddress: '0'}
";

pub fn start(programs: &mut Programs) -> Result<()> {
    // The same program runs the controller of these kinds, and ends if they are missing.
    let group = "disaggregatedset.x-k8s.io";
    let kinds = [
        Crd::namespaced(group, "DisaggregatedSet", "disaggregatedsets"),
        Crd::namespaced(
            group,
            "DisaggregatedSetRoleScaler",
            "disaggregatedsetrolescalers",
        ),
    ];
    crds::install_schemaless(&programs.kubectl, "v1", &kinds)?;
    let certificates = programs.write_certificates("lws-tls")?;
    fs::write(programs.path("lws.yaml"), CONFIGURATION)?;
    programs.start(
        "lws",
        &["--config=lws.yaml", "--metrics-bind-address=0"],
        &[],
    )?;
    programs.await_listener(ADDRESS)?;

    let of_sets = |is_mutating| Webhook {
        is_mutating,
        group: CRD.group,
        plural: CRD.plural,
        operations: &["CREATE", "UPDATE"],
        label: None,
    };
    for (webhook, path) in [
        (
            of_sets(true),
            "mutate-leaderworkerset-x-k8s-io-v1-leaderworkerset",
        ),
        (
            of_sets(false),
            "validate-leaderworkerset-x-k8s-io-v1-leaderworkerset",
        ),
        (pod_webhook::WEBHOOK, "mutate--v1-pod"),
    ] {
        webhook.register(
            &programs.kubectl,
            &format!("https://{ADDRESS}/{path}"),
            &certificates,
        )?;
    }
    Ok(())
}
