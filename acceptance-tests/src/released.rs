//! What releases have promised: the schema, and a stored state of every resource.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::Workspace;
use crate::process::repository;

/// The folder that holds them.
pub fn folder() -> PathBuf {
    repository().join("acceptance-tests/released")
}

/// Whether this run is `make snapshots`, which adds what is missing and changes nothing else.
pub fn is_recording() -> bool {
    std::env::var_os("HARMONY_RECORD").is_some()
}

/// While recording, stores the workspace's resource, unless its type has a state of that format version already.
pub fn keep(workspace: &Workspace, address: &str, config: &str) -> Result<()> {
    if !is_recording() {
        return Ok(());
    }
    let instance = workspace
        .instances(address)?
        .pop()
        .context("nothing to store")?;
    let (kind, name) = address.split_once('.').context("an address is TYPE.NAME")?;
    let file = folder().join(format!("{kind}.v{}.json", instance["schema_version"]));
    // A write-only key is not needed again, and has no place in the repository.
    let config =
        regex_lite::Regex::new(r#""-----BEGIN PRIVATE KEY[^"]*""#)?.replace_all(config, "null");
    let stored: Value = json!({ "type": kind, "name": name, "config": config.lines().collect::<Vec<_>>(), "instance": instance });
    if !file.exists() {
        fs::write(file, format!("{stored:#}\n"))?;
    }
    Ok(())
}
