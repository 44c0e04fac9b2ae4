//! A real single-node cluster, with a kubelet and containerd, in namespaces of its own. It needs root.
//!
//! `node.sh` builds and removes it. The script holds the reading end of a pipe from this process and cleans up when the
//! pipe closes, so a panic, Ctrl-C and `SIGKILL` leave no more behind than [`Drop`] does.

mod image;
mod network;
mod object_store;
mod router;
mod storage;

use std::env;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

pub use self::image::{GATEWAY_IMAGE, Image, installed};
pub use self::network::Network;
pub use self::object_store::ObjectStore;
pub use self::router::start_router;
use crate::process::tools_dir;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/node.sh");

/// An image that every node has.
pub const BUSYBOX: &str = "localhost/busybox:1";

/// A running node. Its API is reachable only from threads that [`enter`](Self::enter) its network.
pub struct Node {
    number: u8,
    dir: PathBuf,
    network: Network,
    script: Child,
}

impl Node {
    /// Starts a node and waits until it is Ready. The error says what this machine lacks, if that is the cause.
    pub fn start() -> Result<Self> {
        // Networks are private, so addresses have to differ only among the nodes of one process.
        static NEXT: AtomicU8 = AtomicU8::new(1);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let dir = tempfile::Builder::new()
            .prefix("harmony-node-")
            .tempdir()?
            .keep();
        let mut script = script("run", &dir)
            .arg(number.to_string())
            .process_group(0) // out of Ctrl-C's reach
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot run bash")?;
        let mut init = String::new();
        BufReader::new(script.stdout.take().context("no pipe from node.sh")?)
            .read_line(&mut init)?;
        if init.is_empty() {
            bail!(
                "{}",
                String::from_utf8_lossy(&script.wait_with_output()?.stderr).trim()
            );
        }
        let network =
            Network::of_node(number, File::open(format!("/proc/{}/ns/net", init.trim()))?);
        Ok(Self {
            number,
            dir,
            network,
            script,
        })
    }

    /// Moves the calling thread, and whatever it starts from now on, into the node's network, which has no route out.
    pub fn enter(&self) -> Result<()> {
        self.network.enter()
    }

    /// The node's network, to link it with others.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// The pods of every node resolve any name under this domain to this node.
    pub fn domain(&self) -> String {
        format!("{}.test", self.name())
    }

    /// The name of the Node object.
    pub fn name(&self) -> String {
        format!("node{}", self.number)
    }

    /// A folder that is removed with the node. Its `log/` has each component's output.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// An administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    /// A program to run on the node. It ends with the node at the latest.
    pub fn command(&self, program: &str) -> Command {
        let mut command = script("exec", &self.dir);
        command.arg(program);
        command
    }

    /// Runs kubectl on the node and returns its standard output.
    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        run(self.command("kubectl").args(arguments), "")
    }

    /// Applies a manifest in YAML or JSON.
    pub fn apply(&self, manifest: impl ToString) -> Result<()> {
        let apply = [
            "kubectl",
            "apply",
            "--server-side",
            "--validate=false",
            "--filename=-",
        ];
        run(script("exec", &self.dir).args(apply), &manifest.to_string()).map(drop)
    }

    /// The value of one key of a Secret.
    pub fn secret(&self, namespace: &str, name: &str, key: &str) -> Result<String> {
        let template = format!("--template={{{{index .data {key:?} | base64decode}}}}");
        self.kubectl(&["get", "secret", name, "--namespace", namespace, &template])
    }

    /// Makes an image available to the node's pods under `name`.
    pub fn import(&self, name: &str, image: &Image) -> Result<()> {
        let mut import = script("image", &self.dir);
        import.arg(name).arg(image.root()).arg(image.config());
        run(&mut import, "").map(drop)
    }

    /// Advertises GPUs under a name such as `nvidia.com/gpu`, which the scheduler counts. Pods get no device.
    pub fn set_gpus(&self, resource: &str, count: u32) -> Result<()> {
        let gpus = json!({resource: count.to_string()});
        let patch = json!({"status": {"capacity": gpus, "allocatable": gpus}}).to_string();
        self.kubectl(&[
            "patch",
            "node",
            &self.name(),
            "--subresource=status",
            "--type=merge",
            "--patch",
            &patch,
        ])?;
        Ok(())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        drop(self.script.stdin.take());
        if let Some(mut complaints) = self.script.stderr.take() {
            std::io::copy(&mut complaints, &mut std::io::stderr()).ok();
        }
        self.script.wait().ok();
    }
}

fn script(action: &str, dir: &Path) -> Command {
    let mut path = tools_dir().into_os_string();
    path.push(":");
    path.push(env::var_os("PATH").unwrap_or_default());
    let mut command = Command::new("bash");
    command
        .args([SCRIPT, action])
        .arg(dir)
        .env_clear()
        .env("PATH", path);
    command
}

/// Runs a command, which must succeed, on `input` and returns its standard output.
pub fn run(command: &mut Command, input: &str) -> Result<String> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let written = child
        .stdin
        .take()
        .context("no pipe to the command")?
        .write_all(input.as_bytes());
    let output = child.wait_with_output()?;
    let arguments: Vec<_> = command.get_args().collect();
    ensure!(
        output.status.success(),
        "{arguments:?} failed:\n{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    written?;
    Ok(String::from_utf8(output.stdout)?)
}
