//! The folders under `examples/`.

use std::fs;
use std::path::{Path, PathBuf};

use acceptance_tests::process::{built, repository};
use acceptance_tests::{Context, Running, Scenario, scenarios};
use anyhow::{Context as _, Result};

pub fn all() -> Vec<Scenario> {
    scenarios![the_demo_runs_in_a_sandbox_of_its_own, every_example_validates: both]
}

/// The `.tf` files of each folder that has any.
fn modules(dir: &Path) -> Result<Vec<Vec<PathBuf>>> {
    let (mut files, mut found) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() && !path.ends_with(".terraform") {
            found.extend(modules(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "tf") {
            files.push(path);
        }
    }
    found.extend(Some(files).filter(|files| !files.is_empty()));
    Ok(found)
}

fn every_example_validates(cx: &Context) -> Result<()> {
    let modules = modules(&repository().join("examples"))?;
    assert!(!modules.is_empty());
    for files in modules {
        // OpenTofu has no actions.
        if cx.cli == acceptance_tests::Cli::Tofu
            && files.iter().any(|file| file.ends_with("action.tf"))
        {
            continue;
        }
        let ws = cx.workspace()?;
        for file in &files {
            let hcl = fs::read_to_string(file)?;
            if hcl.contains("required_providers") {
                ws.file("versions.tf", "")?;
            }
            ws.file(
                &format!("example-{}", file.file_name().unwrap_or_default().display()),
                hcl,
            )?;
        }
        ws.validate().with_context(|| format!("{files:?}"))?;
    }
    Ok(())
}

/// This is also the one scenario that installs the provider with `init`, as users do.
fn the_demo_runs_in_a_sandbox_of_its_own(cx: &Context) -> Result<()> {
    let ws = cx.workspace()?;
    let mut demo = std::process::Command::new(built("sandbox")?);
    demo.arg("exec")
        .arg(repository().join("scripts/demo.sh"))
        .env("HOME", ws.home())
        .stdin(std::process::Stdio::null());
    let run = Running::start("make demo".into(), demo)?
        .wait()?
        .succeeded()?;
    run.says(&[
        "https://qwen-llm.apps.east.example.test/v1",
        "ready = true",
        "is answered by wk",
        "replicas = 0 -> 1",
        "No changes",
        "2 destroyed",
    ])
    .map(drop)
}
