//! Images and charts, with the real buildah, podman, Helm and docker-registry.

mod helm_chart;
mod image;
mod logins;

use acceptance_tests::registry::{PASSWORD, Registry, USER};
use acceptance_tests::{Context, Plan, Scenario, Workspace, block, released, scenarios, text};
use anyhow::Result;
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    let parts = [image::all(), helm_chart::all(), logins::all()];
    parts.into_iter().flatten().collect()
}

const CHART: &str = "harmony_helm_chart.shop";

/// A chart with one ConfigMap, which has `greeting`.
fn chart(registry: &Registry, version: &str, greeting: &str) -> String {
    let files = format!(
        r#"{{ "Chart.yaml" = "{{apiVersion: v2, name: shop, version: {version}}}"
           "templates/a.yaml" = "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}, data: {{a: {greeting}}}}}" }}"#
    );
    let repository = format!("oci://{}/charts", registry.host);
    block(
        CHART,
        &format!("files = {files};repository = {repository:?}"),
    )
}

/// Fails unless a second workspace imports the resource cleanly: OpenTofu by its id, and Terraform by what a query
/// of `repository` finds.
fn expect_import(
    first: &Workspace,
    second: &Workspace,
    address: &str,
    repository: &str,
) -> Result<()> {
    let id = first.resource(address)?["id"].take();
    if second.cli() == acceptance_tests::Cli::Tofu {
        return second.expect_clean_import(address, text(&id));
    }
    let filter = format!("config {{\nrepository = {repository:?}\n}}");
    second.write_queried_with(address, &json!({ "id": id }), &filter)?;
    second.apply()?.says(&["1 imported, 0 added, 0 changed"])?;
    second.expect_no_changes().map(drop)
}
