//! NMState's own check of a desired state.

use std::fs;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use crate::items;
use crate::process::tool;

/// Why `nmstatectl gc` refuses to make NetworkManager's files of this state; `None` if it makes them.
pub fn refusal(desired_state: &Value) -> Result<Option<String>> {
    // `gc` sees no machine, so the port whose address a bond copies must be in the file.
    let mut state = desired_state.clone();
    if let Some(port) = desired_state["interfaces"][0].get("copy-mac-from") {
        let port = json!({ "name": port, "type": "ethernet", "state": "up", "mac-address": "02:00:00:00:00:02" });
        state["interfaces"] = items(&state["interfaces"]).cloned().chain([port]).collect();
    }
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, state.to_string())?;
    let output = Command::new(tool("nmstatectl")?)
        .args(["gc", "-q"])
        .arg(file.path())
        .output()?;
    Ok((!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned()))
}
