//! Telling a full OKD cluster from MicroShift and plain Kubernetes, which lack its operators.

use harmony_kubernetes::backend::Kubernetes;
use tfplugin::Diagnostic;

/// Fails unless the cluster serves this API group. `subject` is what the resource would configure.
pub async fn require(cluster: &Kubernetes, group: &str, subject: &str) -> Result<(), Diagnostic> {
    if cluster.served(group).await?.is_some() {
        return Ok(());
    }
    let detail = format!("It does not serve {group}, so it has no {subject} to configure.");
    Err(Diagnostic::error("This is not a full OKD cluster", detail))
}
