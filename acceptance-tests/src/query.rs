//! `terraform query`, which OpenTofu lacks.

use std::fs;

use anyhow::{Context as _, Result};
use serde_json::Value;

use crate::{Run, Skip, Workspace, text};

/// The first release of Terraform 1 that has list resources.
const FIRST_MINOR: u32 = 14;

/// What a query has printed.
pub struct Query {
    /// The command.
    pub run: Run,
    /// Each result's `identity` and `display_name`, and its generated `config` and `import_config`.
    pub results: Vec<Value>,
}

impl Workspace {
    /// A successful query for resources of the type `kind`. `body` is the rest of the `list` block.
    pub fn query(&self, kind: &str, body: &str) -> Result<Query> {
        let version = self.run(&["version", "-json"])?.json()?;
        let version = text(&version["terraform_version"]);
        if version
            .split('.')
            .nth(1)
            .and_then(|minor| minor.parse().ok())
            < Some(FIRST_MINOR)
        {
            return Err(Skip(format!(
                "needs Terraform 1.{FIRST_MINOR} for `query`, not {version}"
            ))
            .into());
        }
        let list = format!("list \"{kind}\" \"found\" {{\nprovider = harmony\n{body}\n}}\n");
        self.file("main.tfquery.hcl", list)?;
        let run = self.run(&["query", "-json", "-generate-config-out=found.tf"])?;
        // With no result there is no file.
        let _ = fs::remove_file(self.dir().join("found.tf"));
        let events = run
            .stdout
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let results = events.map(|mut event| event["list_resource_found"].take());
        Ok(Query {
            results: results.filter(Value::is_object).collect(),
            run,
        })
    }

    /// Writes what a query generates for the resource with this identity, under `address`.
    pub fn write_queried(&self, address: &str, identity: &Value) -> Result<()> {
        self.write_queried_with(address, identity, "limit = 1000")
    }

    /// The same, with `body` as the rest of the `list` block.
    pub fn write_queried_with(&self, address: &str, identity: &Value, body: &str) -> Result<()> {
        let (kind, name) = address.split_once('.').context("an address is TYPE.NAME")?;
        let Query { run, results } = self.query(kind, body)?;
        let index = results
            .iter()
            .position(|result| result["identity"] == *identity);
        let index =
            index.with_context(|| format!("no result has the identity {identity}: {run}"))?;
        let generated = ["config", "import_config"].map(|part| text(&results[index][part]));
        let hcl = generated
            .join("\n")
            .replace(&format!("found_{index}"), name);
        self.write(hcl + "\n").map(drop)
    }
}
