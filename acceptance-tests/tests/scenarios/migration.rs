//! Moving from hashicorp/kubernetes, as `docs/guides/migration.md` tells it.

use std::fs;

use acceptance_tests::kubectl::{kind, uid_of};
use acceptance_tests::process::repository;
use acceptance_tests::providers::{Providers, peer_mirror};
use acceptance_tests::{Context, Scenario, block, scenarios};
use anyhow::{Context as _, Result};

pub fn all() -> Vec<Scenario> {
    scenarios![objects_change_hands_and_their_pods_keep_running]
}

fn objects_change_hands_and_their_pods_keep_running(cx: &Context) -> Result<()> {
    let (east, ns) = (cx.east()?, cx.namespace.as_str());
    let ws = cx
        .workspace_on(&east.admin)?
        .with_mirrors(&[Providers::shared()?.mirror.clone(), peer_mirror()?])?;
    let example = |file: &str| -> Result<String> {
        let text = fs::read_to_string(
            repository()
                .join("acceptance-tests/tests/scenarios/migration")
                .join(file),
        )?;
        Ok(text.replace("shop", ns))
    };
    let identities = || -> Result<Vec<String>> {
        let all =
            [kind::DEPLOYMENT, kind::SERVICE, kind::POD].map(|kind| east.kubectl.list(kind, ns));
        Ok(all
            .into_iter()
            .collect::<Result<Vec<_>>>()?
            .iter()
            .flatten()
            .map(|it| uid_of(it).to_owned())
            .collect())
    };
    east.kubectl.namespace(ns)?;
    ws.file("versions.tf", example("versions.tf")?)?;
    ws.write(example("before.tf")?)?.run(&["init"])?;
    ws.apply()?;
    let before = identities()?;
    assert_eq!(before.len(), 3);

    let guide = fs::read_to_string(repository().join("docs/guides/migration.md"))?;
    let (_, section) = guide
        .split_once("## Several objects")
        .context("no section on import")?;
    let after: String = section
        .split("```terraform\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next())
        .collect();
    ws.write(after.replace("shop", ns))?
        .run(&["plan", "-generate-config-out=web.tf"])?;
    ws.apply()?
        .says(&["1 imported, 0 added, 0 changed, 0 destroyed"])?;
    ws.expect_no_changes()?;
    assert_eq!(identities()?, before);

    let mut console = ws.command(&["console"])?;
    let printed = console
        .stdin(fs::File::open(
            ws.file("question", "harmony_manifest.web.content\n")?,
        )?)
        .output()?
        .stdout;
    let printed = String::from_utf8(printed)?;
    let text = printed
        .split("EOT\n")
        .nth(1)
        .context("the console printed no EOT marks")?;
    ws.file("web.yaml", text.replace("web:1", "web:2"))?;
    ws.file(
        "web.tf",
        block(
            "harmony_manifest.web",
            &format!("namespace = {ns:?};content = file(\"web.yaml\")"),
        ),
    )?;
    ws.apply()?;
    let deployment = east.kubectl.get(kind::DEPLOYMENT, ns, "web")?;
    assert_eq!(
        deployment["spec"]["template"]["spec"]["containers"][0]["image"],
        "example.com/web:2"
    );
    Ok(())
}
