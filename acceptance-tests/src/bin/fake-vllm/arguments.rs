//! The command line: a part of vLLM's flags, read as its parser reads them.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

const SWITCHES: &[&str] = &[
    "--enable-auto-tool-choice",
    "--enforce-eager",
    "--language-model-only",
    "--trust-remote-code",
];
const OPTIONS: &[&str] = &[
    "--chat-template",
    "--dtype",
    "--gpu-memory-utilization",
    "--hf-overrides",
    "--kv-cache-dtype",
    "--max-model-len",
    "--max-num-seqs",
    "--port",
    "--reasoning-parser",
    "--response-role",
    "--revision",
    "--served-model-name",
    "--tensor-parallel-size",
    "--tool-call-parser",
];

pub struct Arguments {
    pub model: String,
    pub served_model_name: String,
    pub port: u16,
}

impl Arguments {
    pub fn parse(mut words: impl Iterator<Item = String>) -> Result<Self> {
        let mut model = None;
        let mut flags = HashMap::new();
        while let Some(word) = words.next() {
            if !word.starts_with('-') && model.is_none() {
                model = Some(word);
                continue;
            }
            let (name, attached) = word
                .split_once('=')
                .map_or((&*word, None), |(name, value)| (name, Some(value)));
            let name = name.replace('_', "-");
            let value = match attached {
                None if SWITCHES.contains(&&*name) => String::new(),
                _ if !OPTIONS.contains(&&*name) => bail!("unrecognized arguments: {word}"),
                Some(value) => value.to_owned(),
                None => words
                    .next()
                    .with_context(|| format!("argument {name}: expected one argument"))?,
            };
            flags.insert(name, value);
        }
        ensure!(
            flags.contains_key("--tool-call-parser")
                || !flags.contains_key("--enable-auto-tool-choice"),
            "--enable-auto-tool-choice requires --tool-call-parser"
        );
        let model = model.context("no model given")?;
        Ok(Self {
            served_model_name: flags
                .remove("--served-model-name")
                .unwrap_or_else(|| model.clone()),
            port: flags
                .get("--port")
                .map_or(Ok(8000), |port| port.parse())
                .context("argument --port: not a number")?,
            model,
        })
    }
}
