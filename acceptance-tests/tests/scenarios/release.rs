//! The archives of `make dist`.

use std::fs;
use std::process::{Command, Stdio};

use acceptance_tests::kubectl::kind;
use acceptance_tests::process::{Scratch, repository, tool};
use acceptance_tests::providers::{Providers, SOURCE, platform};
use acceptance_tests::{Context, Running, Scenario, block, scenarios};
use anyhow::Result;

pub fn all() -> Vec<Scenario> {
    scenarios![a_signed_archive_installs_from_a_mirror_and_applies: both]
}

fn a_signed_archive_installs_from_a_mirror_and_applies(cx: &Context) -> Result<()> {
    let (scratch, version) = (Scratch::new()?, env!("CARGO_PKG_VERSION"));
    let (dir, stem) = (
        scratch.path(),
        format!("terraform-provider-harmony_{version}"),
    );
    let run = |program: &std::path::Path, args: &[&str]| {
        let mut command = Command::new(program);
        command
            .args(args)
            .current_dir(dir)
            .env("GNUPGHOME", dir)
            .env("GPG_KEY", "test")
            .stdin(Stdio::null());
        Running::start(program.display().to_string(), command)?
            .wait()?
            .succeeded()
    };
    let (gpg, binary) = (
        tool("gpg")?,
        Providers::shared()?.installed[0].1.display().to_string(),
    );
    run(
        &gpg,
        &[
            "--batch",
            "--passphrase=",
            "--quick-generate-key",
            "test",
            "rsa2048",
            "sign",
        ],
    )?;
    run(
        &repository().join("scripts/dist.sh"),
        &[".", &format!("{}={binary}", platform())],
    )?;

    let (sums, archive) = (
        format!("{stem}_SHA256SUMS"),
        format!("{stem}_{}.zip", platform()),
    );
    run(&gpg, &["--verify", &format!("{sums}.sig"), &sums])?;
    run(&tool("sha256sum")?, &["--check", &sums])?.says(&[
        &format!("{archive}: OK"),
        &format!("{stem}_manifest.json: OK"),
    ])?;
    let manifest: serde_json::Value =
        serde_json::from_slice(&fs::read(dir.join(format!("{stem}_manifest.json")))?)?;
    assert_eq!(manifest["metadata"]["protocol_versions"][0], "6.0");

    let (east, packed) = (cx.east()?, dir.join(format!("mirror/{SOURCE}/harmony")));
    fs::create_dir_all(&packed)?;
    fs::rename(dir.join(&archive), packed.join(&archive))?;
    let ws = cx
        .workspace_on(&east.admin)?
        .with_mirrors(&[dir.join("mirror")])?;
    let arguments = format!(
        r#"name = "chat";namespace = "{}";model = "example/chat";gpus = 0"#,
        cx.namespace
    );
    ws.write(block("harmony_vllm_deployment.chat", &arguments))?
        .run(&["init"])?
        .says(&[&format!("harmony v{version}")])?;
    ws.apply()?;
    assert_eq!(
        east.kubectl.get(kind::DEPLOYMENT, &cx.namespace, "chat")?["status"]["readyReplicas"],
        1
    );
    Ok(())
}
