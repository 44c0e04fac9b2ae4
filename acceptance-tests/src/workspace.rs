//! A folder of HCL and the real CLI that runs in it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::lock;
use crate::process::{Scratch, tool};
use crate::providers::{Providers, SOURCE};
use crate::run::{Run, Running};
use crate::sandbox::Access;

/// One of the two CLIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cli {
    /// OpenTofu.
    Tofu,
    /// Terraform.
    Terraform,
}

impl Cli {
    /// The executable's name.
    pub fn program(self) -> &'static str {
        match self {
            Self::Tofu => "tofu",
            Self::Terraform => "terraform",
        }
    }
}

/// Any text as an HCL string literal.
pub fn quoted(text: &str) -> String {
    Value::from(text)
        .to_string()
        .replace("${", "$${")
        .replace("%{", "%%{")
}

/// The resource or data source `TYPE.NAME`, with a body in which `;` breaks a line.
pub fn block(address: &str, body: &str) -> String {
    let (keyword, address) = address
        .strip_prefix("data.")
        .map_or(("resource", address), |rest| ("data", rest));
    format!(
        "{keyword} \"{}\" {{\n{}\n}}\n",
        address.replace('.', "\" \""),
        body.replace(';', "\n")
    )
}

/// A root module with its own state, `HOME` and environment. The providers are declared and need no `init`.
pub struct Workspace {
    cli: Cli,
    env: Mutex<BTreeMap<String, OsString>>,
    scratch: Scratch,
}

impl Workspace {
    /// An empty workspace that knows no cluster.
    pub fn new(cli: Cli) -> Result<Self> {
        let scratch = Scratch::new()?;
        let root = scratch.path().to_owned();
        for dir in ["home", "module", "tmp"] {
            fs::create_dir(root.join(dir))?;
        }

        let workspace = Self {
            cli,
            env: Mutex::default(),
            scratch,
        }
        .env("PATH", env::var_os("PATH").unwrap_or_default())
        .env("HOME", root.join("home"))
        .env("TMPDIR", root.join("tmp"))
        .env("TF_CLI_CONFIG_FILE", root.join("cli.tfrc"))
        .env("CHECKPOINT_DISABLE", "1")
        // It would ask the real hub. Its scenarios turn it on, with a hub of their own.
        .env("HARMONY_FIT_CHECK", "off")
        .env("TF_IN_AUTOMATION", "1")
        .env("TF_INPUT", "0");
        workspace.use_providers(Providers::shared()?)?;
        workspace.require(&["harmony"])?;
        Ok(workspace)
    }

    /// Declares exactly these providers, `harmony` or `probe`, in `versions.tf`. A new workspace has `harmony`.
    pub fn require(&self, providers: &[&str]) -> Result<()> {
        let lines: String = providers
            .iter()
            .map(|name| format!("    {name} = {{ source = \"{SOURCE}/{name}\" }}\n"))
            .collect();
        self.file(
            "versions.tf",
            format!("terraform {{\n  required_providers {{\n{lines}  }}\n}}\n"),
        )
        .map(drop)
    }

    /// Sets an environment variable for every run.
    pub fn env(self, name: &str, value: impl Into<OsString>) -> Self {
        self.set_env(name, value);
        self
    }

    /// Sets an environment variable for the runs to come.
    pub fn set_env(&self, name: &str, value: impl Into<OsString>) {
        lock(&self.env).insert(name.to_owned(), value.into());
    }

    /// Has the runs to come use these providers.
    pub fn use_providers(&self, providers: &Providers) -> Result<()> {
        Ok(fs::write(
            self.scratch.path().join("cli.tfrc"),
            providers.offline_config(),
        )?)
    }

    /// Has `init` install providers from these filesystem mirrors and nowhere else, as users' CLIs would.
    pub fn with_mirrors(self, mirrors: &[PathBuf]) -> Result<Self> {
        let mirrors: String = mirrors
            .iter()
            .map(|path| format!("filesystem_mirror {{ path = {path:?} }}\n"))
            .collect();
        fs::write(
            self.scratch.path().join("cli.tfrc"),
            format!("provider_installation {{\n{mirrors}}}\n"),
        )?;
        Ok(self)
    }

    /// Records the trace log of every run, for [`Self::log`].
    pub fn traced(self) -> Self {
        self.trace(true);
        self
    }

    /// Starts or stops that recording.
    pub fn trace(&self, on: bool) {
        self.set_env("TF_LOG", if on { "trace" } else { "off" });
        self.set_env("TF_LOG_PATH", self.scratch.path().join("trace.log"));
    }

    /// What a [`Self::traced`] workspace has logged.
    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.scratch.path().join("trace.log"))?).into_owned())
    }

    /// Everything that a [`Self::traced`] workspace with a saved plan keeps, by where it was found.
    pub fn records(&self) -> Result<Vec<(&'static str, String)>> {
        let plan = unzipped(&fs::read(self.dir().join(Plan::FILE))?);
        ensure!(
            plan.contains("required_providers"),
            "the saved plan was not unpacked"
        );
        let state = self.state()?;
        let instances = crate::items(&state["resources"])
            .flat_map(|resource| crate::items(&resource["instances"]));
        let private =
            instances.map(|instance| BASE64_STANDARD.decode(crate::text(&instance["private"])));
        let private =
            String::from_utf8_lossy(&private.collect::<Result<Vec<_>, _>>()?.concat()).into_owned();
        Ok(vec![
            ("the saved plan", plan),
            ("the state", state.to_string()),
            ("private state", private),
            ("the log", self.log()?),
        ])
    }

    /// Configures the provider with these clusters, each under its name and with the domain `NAME.example.test`.
    pub fn connect(&self, clusters: &[&Access]) -> Result<()> {
        self.connect_with_lost(clusters, &[])
    }

    /// As [`Self::connect`], with `lost = true` on the clusters of these names.
    pub fn connect_with_lost(&self, clusters: &[&Access], lost: &[&str]) -> Result<()> {
        let block = |access: &&Access| {
            let name = &access.name;
            let lost = if lost.contains(&name.as_str()) {
                "lost = true\n"
            } else {
                ""
            };
            format!(
                "kubernetes {{\nname = \"{name}\"\npublic_domain = \"{name}.example.test\"\n{lost}{}}}\n",
                access.hcl()
            )
        };
        let blocks: String = clusters.iter().map(block).collect();
        self.file(
            "provider.tf",
            format!("provider \"harmony\" {{\n{blocks}}}\n"),
        )
        .map(drop)
    }

    /// The CLI that it runs.
    pub fn cli(&self) -> Cli {
        self.cli
    }

    /// The module's folder.
    pub fn dir(&self) -> PathBuf {
        self.scratch.path().join("module")
    }

    /// The CLI's `HOME`.
    pub fn home(&self) -> PathBuf {
        self.scratch.path().join("home")
    }

    /// Writes a file in the module and returns its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.dir().join(name);
        fs::create_dir_all(path.parent().context("a file needs a name")?)?;
        fs::write(&path, content)?;
        Ok(path)
    }

    /// Replaces `main.tf`.
    pub fn write(&self, hcl: impl AsRef<str>) -> Result<&Self> {
        self.file("main.tf", hcl.as_ref())?;
        Ok(self)
    }

    /// The CLI, without colour or questions.
    pub fn command(&self, args: &[&str]) -> Result<Command> {
        let (verb, rest) = args.split_first().context("no subcommand")?;
        let flags: &[&str] = match *verb {
            "apply" | "destroy" => &["-no-color", "-auto-approve"],
            "import" | "init" | "output" | "plan" | "query" | "refresh" | "show" | "test"
            | "validate" => &["-no-color"],
            _ => &[],
        };
        let mut command = self.tool(self.cli.program())?;
        command.arg(verb).args(flags).args(rest);
        Ok(command)
    }

    /// Another tool, in the same folder and with the same environment.
    pub fn tool(&self, name: &str) -> Result<Command> {
        let mut command = Command::new(tool(name)?);
        command
            .current_dir(self.dir())
            .env_clear()
            .envs(&*lock(&self.env))
            .stdin(Stdio::null());
        Ok(command)
    }

    /// Runs Helm, which must succeed.
    pub fn helm(&self, args: &[&str]) -> Result<Run> {
        let mut helm = self.tool("helm")?;
        helm.args(args);
        Running::start(format!("helm {args:?}"), helm)?
            .wait()?
            .succeeded()
    }

    /// Fails unless importing `id` with a generated configuration changes nothing.
    pub fn expect_clean_import(&self, address: &str, id: &str) -> Result<()> {
        self.write(format!(
            "import {{\n  to = {address}\n  id = {}\n}}\n",
            quoted(id)
        ))?
        .run(&["plan", "-generate-config-out=generated.tf"])?;
        self.apply()?
            .says(&["1 imported, 0 added, 0 changed, 0 destroyed"])?;
        self.expect_no_changes().map(drop)
    }

    /// Starts the CLI.
    pub fn spawn(&self, args: &[&str]) -> Result<Running> {
        Running::start(self.title(args), self.command(args)?)
    }

    fn title(&self, args: &[&str]) -> String {
        format!("{} {}", self.cli.program(), args.join(" "))
    }

    /// Runs the CLI once with `HARMONY_ADOPT_EXISTING=true`, whatever comes of it.
    pub fn adopting(&self, args: &[&str]) -> Result<Run> {
        let mut command = self.command(args)?;
        command.env("HARMONY_ADOPT_EXISTING", "true");
        let title = format!("HARMONY_ADOPT_EXISTING=true {}", self.title(args));
        Running::start(title, command)?.wait()
    }

    /// Runs the CLI, whatever comes of it.
    pub fn attempt(&self, args: &[&str]) -> Result<Run> {
        self.spawn(args)?.wait()
    }

    /// Runs the CLI, which must succeed.
    pub fn run(&self, args: &[&str]) -> Result<Run> {
        self.attempt(args)?.succeeded()
    }

    /// Runs the CLI, which must report an error.
    pub fn fails(&self, args: &[&str]) -> Result<Run> {
        self.attempt(args)?.failed()
    }

    /// Runs `body` while the module has a test file with one empty `run` block, which applies the configuration in a
    /// state of its own and then destroys it. `variables` are the lines of the file's `variables` block.
    pub fn with_test<T>(&self, variables: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let content = format!("variables {{\n{variables}\n}}\nrun \"smoke\" {{}}\n");
        let file = self.file("smoke.tftest.hcl", content)?;
        let result = body();
        fs::remove_file(file)?;
        result
    }

    /// A successful `validate`.
    pub fn validate(&self) -> Result<Run> {
        self.run(&["validate"])
    }

    /// A successful `apply`.
    pub fn apply(&self) -> Result<Run> {
        self.run(&["apply"])
    }

    /// A successful `destroy`.
    pub fn destroy(&self) -> Result<Run> {
        self.run(&["destroy"])
    }

    /// A successful `plan`, saved as [`Plan::FILE`].
    pub fn plan(&self) -> Result<Plan> {
        let run = self.run(&["plan", "-out", Plan::FILE])?;
        Ok(Plan {
            run,
            json: self.run(&["show", "-json", Plan::FILE])?.json()?,
        })
    }

    /// Fails unless a plan is empty.
    pub fn expect_no_changes(&self) -> Result<Run> {
        let run = self.attempt(&["plan", "-detailed-exitcode"])?;
        ensure!(run.code == Some(0), "expected an empty plan: {run}");
        Ok(run)
    }

    /// The state file; null before there is one.
    pub fn state(&self) -> Result<Value> {
        match fs::read(self.dir().join("terraform.tfstate")) {
            Ok(bytes) if !bytes.is_empty() => Ok(serde_json::from_slice(&bytes)?),
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(Value::Null),
        }
    }

    /// The stored instances of `TYPE.NAME` or `data.TYPE.NAME`, each with `attributes` and, if tainted, `status`.
    pub fn instances(&self, address: &str) -> Result<Vec<Value>> {
        let (mode, address) = address
            .strip_prefix("data.")
            .map_or(("managed", address), |rest| ("data", rest));
        let (kind, name) = address.split_once('.').context("an address is TYPE.NAME")?;
        let state = self.state()?;
        let found = crate::items(&state["resources"])
            .find(|r| r["mode"] == mode && r["type"] == kind && r["name"] == name);
        Ok(found
            .map(|resource| crate::items(&resource["instances"]).cloned().collect())
            .unwrap_or_default())
    }

    /// The stored attributes of a resource or data source.
    pub fn resource(&self, address: &str) -> Result<Value> {
        let instance = self.instances(address)?.into_iter().next();
        Ok(
            instance.with_context(|| format!("{address} is not in the state"))?["attributes"]
                .take(),
        )
    }

    /// An attribute of the ephemeral resource `kind` for the resource at `address`. A provisioner is the one way for it to
    /// leave the CLI.
    pub fn ephemeral(&self, kind: &str, address: &str, attribute: &str) -> Result<String> {
        let reader = format!(
            r#"ephemeral "{kind}" "read" {{
                 id = {address}.id
               }}
               resource "terraform_data" "reader" {{
                 triggers_replace = timestamp()
                 provisioner "local-exec" {{
                   command     = "printf %s \"$VALUE\" >ephemeral"
                   environment = {{ VALUE = ephemeral.{kind}.read.{attribute} }}
                 }}
               }}"#
        );
        let file = self.file("reader.tf", reader)?;
        self.apply()?;
        fs::remove_file(file)?;
        Ok(fs::read_to_string(self.dir().join("ephemeral"))?)
    }

    /// The stored value of an output.
    pub fn output(&self, name: &str) -> Result<Value> {
        Ok(self.state()?["outputs"]
            .get(name)
            .with_context(|| format!("no output {name}"))?["value"]
            .clone())
    }
}

/// The files of a saved plan, which is a zip archive, one after another.
fn unzipped(archive: &[u8]) -> String {
    let entry = |at: usize| {
        let header = archive[at..].strip_prefix(b"PK\x03\x04")?;
        let length = |at: usize| {
            Some(usize::from(u16::from_le_bytes([
                *header.get(at)?,
                *header.get(at + 1)?,
            ])))
        };
        miniz_oxide::inflate::decompress_to_vec(header.get(26 + length(22)? + length(24)?..)?).ok()
    };
    String::from_utf8_lossy(
        &(0..archive.len())
            .filter_map(entry)
            .flatten()
            .collect::<Vec<_>>(),
    )
    .into_owned()
}

/// A saved plan.
pub struct Plan {
    /// What the user saw.
    pub run: Run,
    /// The result of `show -json`.
    pub json: Value,
}

impl Plan {
    /// The plan's file in the workspace.
    pub const FILE: &str = "saved.tfplan";

    /// One resource's `change`: `actions`, `before`, `after` and `after_unknown`. Null if the plan lacks it.
    pub fn change(&self, address: &str) -> &Value {
        let found = crate::items(&self.json["resource_changes"])
            .find(|change| change["address"] == address);
        found.map_or(&Value::Null, |found| &found["change"])
    }

    /// Fails unless exactly these actions are planned for the resource, such as `["delete", "create"]`.
    pub fn expect(&self, address: &str, actions: &[&str]) -> Result<&Self> {
        ensure!(
            self.change(address)["actions"] == Value::from(actions),
            "expected {actions:?} of {address}: {}",
            self.run
        );
        Ok(self)
    }
}
