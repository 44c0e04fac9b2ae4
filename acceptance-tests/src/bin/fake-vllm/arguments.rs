//! The command line: a part of vLLM's flags, read as its parser reads them.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::Release;

const SWITCHES: &[&str] = &[
    "--enable-auto-tool-choice",
    "--enable-lora",
    "--enforce-eager",
    "--headless",
    "--language-model-only",
    "--trust-remote-code",
];
const OPTIONS: &[&str] = &[
    "--chat-template",
    "--dtype",
    "--gpu-memory-utilization",
    "--hf-overrides",
    "--host",
    "--kv-cache-dtype",
    "--load-format",
    "--master-addr",
    "--max-lora-rank",
    "--max-loras",
    "--max-model-len",
    "--max-num-seqs",
    "--nnodes",
    "--node-rank",
    "--pipeline-parallel-size",
    "--port",
    "--reasoning-parser",
    "--response-role",
    "--revision",
    "--runner",
    "--tensor-parallel-size",
    "--tool-call-parser",
];
/// Each takes the words up to the next flag, or only the one after its `=`.
const LISTS: &[&str] = &["--lora-modules", "--served-model-name"];
const SHUTDOWN_TIMEOUT: &str = "--shutdown-timeout";

pub struct Arguments {
    pub model: String,
    /// At least one. Answers and metrics carry the first.
    pub served_names: Vec<String>,
    pub adapters: Vec<String>,
    pub address: SocketAddr,
    pub max_num_seqs: usize,
    pub shutdown_timeout: Duration,
    pub is_headless: bool,
}

impl Arguments {
    pub fn parse(words: impl Iterator<Item = String>, release: Release) -> Result<Self> {
        let (model, flags) = split(words, release)?;
        ensure!(
            flags.has("--tool-call-parser") || !flags.has("--enable-auto-tool-choice"),
            "--enable-auto-tool-choice requires --tool-call-parser"
        );
        let mut served_names = flags.values("--served-model-name").to_vec();
        if served_names.is_empty() {
            served_names.push(model.clone());
        }
        let adapters = flags.values("--lora-modules").iter().map(|module| {
            let (name, _path) = module
                .split_once('=')
                .with_context(|| format!("Invalid JSON format for --lora-modules: {module}"))?;
            Ok(name.to_owned())
        });
        let adapters = adapters.collect::<Result<Vec<_>>>()?;
        ensure!(
            adapters.is_empty() || flags.has("--enable-lora"),
            "LoRA is not enabled. Use --enable-lora to enable LoRA."
        );
        Ok(Self {
            model,
            served_names,
            adapters,
            address: SocketAddr::new(
                flags.parsed("--host", IpAddr::from(Ipv4Addr::UNSPECIFIED))?,
                flags.parsed("--port", 8000)?,
            ),
            max_num_seqs: flags.parsed("--max-num-seqs", 1024)?,
            shutdown_timeout: Duration::from_secs(flags.parsed(SHUTDOWN_TIMEOUT, 0)?),
            is_headless: flags.has("--headless"),
        })
    }
}

/// Of a repeated flag, only the last counts.
struct Flags(HashMap<String, Vec<String>>);

impl Flags {
    fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    fn values(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    fn parsed<T: FromStr>(&self, name: &str, default: T) -> Result<T> {
        let Some(value) = self.values(name).first() else {
            return Ok(default);
        };
        let parsed = value.parse().ok();
        parsed.with_context(|| format!("argument {name}: invalid value: '{value}'"))
    }
}

fn split(words: impl Iterator<Item = String>, release: Release) -> Result<(String, Flags)> {
    let mut words = words.peekable();
    let (mut model, mut flags) = (None, HashMap::new());
    while let Some(word) = words.next() {
        if !word.starts_with('-') && model.is_none() {
            model = Some(word);
            continue;
        }
        let (name, attached) = word
            .split_once('=')
            .map_or((&*word, None), |(name, value)| (name, Some(value)));
        let name = name.replace('_', "-");
        if attached.is_none() && SWITCHES.contains(&&*name) {
            flags.insert(name, Vec::new());
            continue;
        }
        let most = match &*name {
            name if LISTS.contains(&name) => usize::MAX,
            name if OPTIONS.contains(&name) => 1,
            SHUTDOWN_TIMEOUT if release == Release::Current => 1,
            _ => bail!("unrecognized arguments: {word}"),
        };
        let values: Vec<_> = match attached {
            Some(value) => vec![value.to_owned()],
            None => std::iter::from_fn(|| words.next_if(|word| !word.starts_with("--")))
                .take(most)
                .collect(),
        };
        ensure!(!values.is_empty(), "argument {name}: expected one argument");
        flags.insert(name, values);
    }
    Ok((model.context("no model given")?, Flags(flags)))
}
