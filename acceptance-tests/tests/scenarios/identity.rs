//! Resource identity and list resources. OpenTofu 1.11 has neither, so these run Terraform. The shared
//! scenario of each resource covers its query and its import by identity.

use acceptance_tests::kubectl::kind;
use acceptance_tests::sandbox::Access;
use acceptance_tests::{Cli, Context, Scenario, Workspace, block, quoted, scenarios, text};
use anyhow::Result;
use serde_json::{Value, json};

const ADDRESS: &str = "harmony_manifest.it";

pub fn all() -> Vec<Scenario> {
    scenarios![
        under_terraform_an_identity_follows_its_resource,
        under_terraform_a_query_keeps_to_its_filters,
        under_terraform_a_name_with_a_comma_or_a_space_imports_by_identity_and_by_id,
    ]
}

/// A manifest with one ConfigMap.
fn manifest(address: &str, cluster: &str, namespace: &str, name: &str) -> String {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    let content = quoted(&object.to_string());
    block(
        address,
        &format!("cluster = {cluster:?};namespace = {namespace:?};content = {content}"),
    )
}

fn under_terraform_an_identity_follows_its_resource(cx: &Context) -> Result<()> {
    let (east, ns) = (cx.east()?, cx.namespace.as_str());
    let ws = Workspace::new(Cli::Terraform)?;
    let expect = |cluster: &str, name: &str| -> Result<()> {
        let identity = json!({"cluster": cluster, "api_version": "v1", "kind": "ConfigMap", "namespace": ns, "name": name});
        assert_eq!(ws.instances(ADDRESS)?[0]["identity"], identity);
        Ok(())
    };
    ws.connect(&[&east.admin])?;
    ws.write(manifest(ADDRESS, "east", ns, "a"))?.apply()?;
    expect("east", "a")?;

    // As an older release or OpenTofu left it.
    let mut state = ws.state()?;
    let instance = state["resources"][0]["instances"][0].as_object_mut();
    instance.and_then(|instance| instance.remove("identity"));
    ws.file("terraform.tfstate", state.to_string())?;
    ws.run(&["apply", "-refresh-only"])?;
    expect("east", "a")?;

    let renamed = Access {
        name: "main".into(),
        ..east.admin.clone()
    };
    ws.connect(&[&renamed])?;
    ws.write(manifest(ADDRESS, "main", ns, "b"))?
        .apply()?
        .says(&["0 added, 1 changed, 0 destroyed"])?;
    expect("main", "b")?;

    ws.connect_with_lost(&[&renamed], &["main"])?;
    ws.apply()?.says(&["was not refreshed"])?;
    expect("main", "b")?;
    ws.connect(&[&renamed])?;

    ws.run(&["taint", ADDRESS])?;
    ws.apply()?.says(&["1 added, 0 changed, 1 destroyed"])?;
    east.kubectl.delete(kind::CONFIG_MAP, ns, "b")?;
    ws.apply()?.says(&["1 added, 0 changed, 0 destroyed"])?;
    expect("main", "b")?;

    let import = "import {\nto = harmony_webapp.it\nidentity = { namespace = \"east/shop\", name = \"web\" }\n}\n";
    ws.write(import)?
        .fails(&["plan", "-generate-config-out=web.tf"])?
        .complains(&["Invalid identity", "east/shop"])
        .map(drop)
}

fn under_terraform_a_query_keeps_to_its_filters(cx: &Context) -> Result<()> {
    let (east, west, ns) = (cx.east()?, cx.west()?, cx.namespace.as_str());
    let ws = Workspace::new(Cli::Terraform)?;
    ws.connect(&[&east.admin, &west.admin])?;
    let places = [("east", "a"), ("east", "b"), ("west", "c")];
    let manifests = places
        .map(|(cluster, name)| manifest(&format!("harmony_manifest.{name}"), cluster, ns, name));
    ws.write(manifests.concat())?.apply()?;
    let found = |limit: u8, cluster: &str, warning: &[&str]| -> Result<Vec<String>> {
        let body =
            format!("limit = {limit}\nconfig {{\nnamespace = {ns:?}\ncluster = {cluster}\n}}");
        let query = ws.query("harmony_manifest", &body)?;
        if !warning.is_empty() {
            query.run.warns(warning)?;
        }
        let place = |result: &Value| {
            ["cluster", "name"]
                .map(|it| text(&result["identity"][it]))
                .join("/")
        };
        Ok(query.results.iter().map(place).collect())
    };
    assert_eq!(found(2, "null", &["3 results"])?, ["east/a", "east/b"]);
    assert_eq!(found(9, "\"west\"", &[])?, ["west/c"]);

    ws.connect_with_lost(&[&east.tenant(ns)?, &west.admin], &["west"])?;
    assert_eq!(found(9, "null", &["marked lost"])?, ["east/a", "east/b"]);
    ws.file(
        "main.tfquery.hcl",
        "list \"harmony_webapp\" \"all\" {\nprovider = harmony\n}\n",
    )?;
    ws.fails(&["query"])?
        .complains(&["forbidden", "set it in the list's `config`"])
        .map(drop)
}

fn under_terraform_a_name_with_a_comma_or_a_space_imports_by_identity_and_by_id(
    cx: &Context,
) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let workspace = |extra: &str| -> Result<Workspace> {
        let role = |name| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}});
        let content = quoted(&format!("{}\n---\n{}", role("a,b "), role("c,d")));
        let ws = Workspace::new(Cli::Terraform)?;
        ws.connect(&[&west.admin])?;
        ws.write(block(ADDRESS, &format!("namespace = {ns:?};content = {content}")) + extra)?;
        Ok(ws)
    };
    workspace("")?.apply()?;
    let (version, role) = ("rbac.authorization.k8s.io/v1", "Role");
    for target in [
        format!(
            r#"identity = {{ api_version = {version:?}, kind = {role:?}, namespace = {ns:?}, name = "a,b " }}"#
        ),
        format!(r#"id = "{version}/{role}/{ns}/a,b ""#),
    ] {
        let ws = workspace(&format!("import {{\nto = {ADDRESS}\n{target}\n}}\n"))?;
        ws.apply()?.says(&["1 imported"])?;
        let objects = ws.resource(ADDRESS)?["objects"].clone();
        for name in ["a,b ", "c,d"] {
            assert!(objects[format!("{version}/{role}/{ns}/{name}")].is_string());
        }
    }
    Ok(())
}
