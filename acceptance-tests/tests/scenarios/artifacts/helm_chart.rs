//! `harmony_helm_chart`, with the real Helm.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        shared_lifecycle: both,
        a_version_that_helm_pushed_counts_by_its_files,
        each_wrong_chart_is_named,
    ]
}

fn helm(ws: &Workspace, arguments: &[&str]) -> Result<acceptance_tests::Run> {
    let login = ["--plain-http", "--username", USER, "--password", PASSWORD];
    ws.helm(&[arguments, &login].concat())
}

fn shared_lifecycle(cx: &Context) -> Result<()> {
    let registry = &Registry::start()?;
    let workspace = || cx.workspace()?.on_registry(registry);
    let (ws, second) = (workspace()?, workspace()?);
    let location = format!("oci://{}/charts/shop", registry.host);
    ws.write(chart(registry, "1.0.0", "hello"))?;
    assert_eq!(ws.plan()?.change(CHART)["after"]["version"], "1.0.0");
    ws.run(&["apply", Plan::FILE])?;
    let digest = ws.resource(CHART)?["digest"].take();
    helm(&ws, &["template", &location, "--version=1.0.0"])?.says(&["a: hello", text(&digest)])?;
    ws.expect_no_changes()?;

    ws.write(chart(registry, "1.0.0", "other"))?
        .fails(&["plan"])?
        .complains(&["exists with other content"])?;
    second
        .write(chart(registry, "1.0.0", "other"))?
        .fails(&["apply"])?
        .complains(&["exists with other content", "templates/a.yaml"])?;
    second.write(chart(registry, "1.0.0", "hello"))?.apply()?;
    second.destroy()?;
    assert_eq!(registry.tags("charts/shop"), json!({ "1.0.0": digest }));

    registry.empty("charts/shop")?;
    ws.write(chart(registry, "1.0.0", "hello"))?
        .apply()?
        .says(&["1 added"])?;
    assert_eq!(ws.resource(CHART)?["digest"], digest);

    let updated = chart(registry, "1.1.0+a", "again");
    ws.write(&updated)?.apply()?.says(&["1 changed"])?;
    helm(&ws, &["template", &location, "--version=1.1.0+a"])?.says(&["a: again"])?;
    released::keep(&ws, CHART, &updated)?;
    expect_import(&ws, &workspace()?, CHART, &location)?;
    ws.destroy()?;
    assert_eq!(registry.digests("charts/shop").len(), 2);
    Ok(())
}

fn a_version_that_helm_pushed_counts_by_its_files(cx: &Context) -> Result<()> {
    let registry = &Registry::start()?;
    let ws = cx.workspace()?.on_registry(registry)?;
    let repository = format!("oci://{}/charts", registry.host);
    let push = |values: &str| {
        ws.file(
            "pushed/Chart.yaml",
            "# A shop\nversion: 1.0.0\nname: shop\napiVersion: v2\nappVersion: 1.5\n",
        )?;
        ws.file("pushed/values.yaml", values)?;
        ws.helm(&["package", "pushed"])?;
        helm(&ws, &["push", "shop-1.0.0.tgz", &repository])
    };
    push("a: 1\n")?;
    let pushed = registry.tags("charts/shop");
    let files = r#"{ "Chart.yaml" = file("pushed/Chart.yaml"), "values.yaml" = "a: 1\n" }"#;
    ws.write(block(
        CHART,
        &format!("files = {files};repository = {repository:?}"),
    ))?
    .apply()?;
    assert_eq!(ws.resource(CHART)?["digest"], pushed["1.0.0"]);
    assert_eq!(registry.tags("charts/shop"), pushed);

    push("a: 2\n")?;
    ws.fails(&["plan"])?
        .complains(&["exists with other content", "values.yaml"])?;
    Ok(())
}

fn each_wrong_chart_is_named(cx: &Context) -> Result<()> {
    let case = |repository: &str, description: &str, path: &str| {
        format!(
            r#"repository = "{repository}";files = {{ "{path}" = "{{apiVersion: v2, {description}}}" }}"#
        )
    };
    let (repository, description) = ("oci://r.test/charts", "name: a, version: 1.0.0");
    let cases = [
        (
            case("https://r.test", description, "Chart.yaml"),
            "give oci://",
        ),
        (
            case(repository, description, "shop/Chart.yaml"),
            "needs a Chart.yaml",
        ),
        (
            case(repository, description, "../Chart.yaml"),
            "within the chart",
        ),
        (case(repository, "name: a", "Chart.yaml"), "no `version`"),
        (
            case(repository, "name: a, version: 1.5", "Chart.yaml"),
            "three numbers",
        ),
        (case(repository, "name: [", "Chart.yaml"), "not YAML"),
    ];
    cx.workspace()?.expect_invalid("harmony_helm_chart", &cases)
}
