//! The sandbox for people: `make sandbox`, `make sandbox-down` and `make demo`.

use std::fs::{self, DirBuilder, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, thread};

use acceptance_tests::firewall::Firewall;
use acceptance_tests::process::{Scratch, tools_dir};
use acceptance_tests::providers::Providers;
use acceptance_tests::sandbox::{Access, Cluster, Flavour};
use acceptance_tests::{block_on, eventually};
use anyhow::{Context, Result, anyhow, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};

const USAGE: &str = "usage: sandbox up DIR | down DIR | exec PROGRAM [ARGUMENT...]";

/// Everything that the sandbox writes in its folder. A user's own files there are left alone.
const FILES: [&str; 8] = [
    "env",
    "kubeconfig",
    "cli.tfrc",
    "providers",
    "east",
    "west",
    "log",
    "pid",
];

/// The nodes behind the firewall that play a router, and their places in its network.
const ROUTERS: [(&str, u8); 3] = [("wk0", 21), ("wk1", 22), ("wk2", 23)];

fn main() -> Result<ExitCode> {
    let args: Vec<String> = env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["up", dir] => up(&std::path::absolute(dir)?)?,
        ["down", dir] => down(Path::new(dir))?,
        ["serve", dir] => serve(Path::new(dir))?,
        ["exec", program, ref args @ ..] => return exec(program, args),
        _ => bail!(USAGE),
    }
    Ok(ExitCode::SUCCESS)
}

/// Starts both clusters and the firewall, and writes into `dir` what a shell needs to use them. `env` comes last.
fn start(dir: &Path) -> Result<([Cluster; 2], Firewall)> {
    let firewall = Firewall::start()?;
    for (name, host) in ROUTERS {
        for port in [80, 1936] {
            answer_with(name, TcpListener::bind(firewall.socket(host, port))?);
        }
    }
    fs::write(
        dir.join("cli.tfrc"),
        Providers::install(&dir.join("providers"))?.user_config(),
    )?;
    let west = thread::spawn(|| Cluster::start("west", Flavour::Gateway));
    let east = Cluster::start("east", Flavour::Okd)?;
    let mut west = west
        .join()
        .map_err(|_| anyhow!("starting west panicked"))??;
    // The sites of a database reach each other through Routes.
    west.install(Flavour::Routes)?;
    fs::write(
        dir.join("kubeconfig"),
        Access::kubeconfig(&[&east.admin, &west.admin])?,
    )?;
    symlink(east.logs(), dir.join("east"))?;
    symlink(west.logs(), dir.join("west"))?;
    let quote = |path: PathBuf| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    let mut exports = vec![
        format!("export PATH={}:\"$PATH\"", quote(tools_dir())),
        format!("export TF_CLI_CONFIG_FILE={}", quote(dir.join("cli.tfrc"))),
        format!("export KUBECONFIG={}", quote(dir.join("kubeconfig"))),
        "export CHECKPOINT_DISABLE=1".to_owned(),
        "# The fit check would contact the Hugging Face hub. Unset this to try it.".to_owned(),
        "export HARMONY_FIT_CHECK=off".to_owned(),
        "# These would outrank KUBECONFIG, and could lead to a real cluster.".to_owned(),
        "unset KUBE_CONFIG_PATH HARMONY_K8S_CONTEXT".to_owned(),
    ];
    exports.extend(
        firewall
            .env()
            .into_iter()
            .map(|(name, value)| format!("export {name}='{value}'")),
    );
    for (name, cluster) in [("EAST", &east), ("WEST", &west)] {
        exports.extend(
            cluster
                .router_port
                .map(|port| format!("export SANDBOX_{name}_HTTPS_PORT={port}")),
        );
    }
    exports.push("# The firewall's part of the loopback network, for binds and nodes.".to_owned());
    exports.push(format!(
        "export TF_VAR_firewall_network={}/24\n",
        firewall.address(0)
    ));
    fs::write(dir.join("env.new"), exports.join("\n"))?;
    fs::rename(dir.join("env.new"), dir.join("env"))?;
    Ok(([east, west], firewall))
}

/// Answers every HTTP request with `name`, for as long as this process lives.
fn answer_with(name: &'static str, listener: TcpListener) {
    let answer = move |mut stream: TcpStream| {
        BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .for_each(drop);
        write!(stream, "HTTP/1.0 200 OK\r\n\r\n{name}\n")
    };
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || answer(stream));
        }
    });
}

/// The server's process id. It holds a lock on the file, so a stale id is never believed.
fn running(dir: &Path) -> Option<Pid> {
    File::open(dir.join("pid")).ok()?.try_lock_shared().err()?;
    fs::read_to_string(dir.join("pid"))
        .ok()?
        .parse()
        .ok()
        .map(Pid::from_raw)
}

fn up(dir: &Path) -> Result<()> {
    if running(dir).is_none() {
        down(dir)?;
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let log = File::create(dir.join("log"))?;
        let mut command = Command::new(env::current_exe()?);
        command
            .arg("serve")
            .arg(dir)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let mut server = command.spawn()?;
        eventually("the sandbox", || match server.try_wait()? {
            Some(_) => bail!(
                "the sandbox did not start:\n{}",
                fs::read_to_string(dir.join("log"))?
            ),
            None => Ok(dir.join("env").exists().then_some(())),
        })?;
    }
    println!(
        "The sandbox is running, with the contexts east (like OKD) and west, and a firewall. To use it:\n"
    );
    println!("    . {}", dir.join("env").display());
    Ok(())
}

fn serve(dir: &Path) -> Result<()> {
    let pid = File::options()
        .create(true)
        .append(true)
        .open(dir.join("pid"))?;
    pid.try_lock()
        .context("another sandbox runs in this folder")?;
    fs::write(dir.join("pid"), std::process::id().to_string())?;
    // A handler for the hang-up lets the sandbox outlive its terminal.
    let (mut stop, _) = block_on(async {
        anyhow::Ok((
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ))
    })?;
    let _sandbox = start(dir)?;
    block_on(stop.recv());
    Ok(())
}

fn down(dir: &Path) -> Result<()> {
    if let Some(pid) = running(dir) {
        kill(pid, Signal::SIGTERM)?;
        eventually("the sandbox to stop", || {
            Ok(running(dir).is_none().then_some(()))
        })?;
    }
    for file in FILES.map(|name| dir.join(name)) {
        match file.symlink_metadata() {
            Ok(found) if found.is_dir() => fs::remove_dir_all(file)?,
            Ok(_) => fs::remove_file(file)?,
            Err(_) => {}
        }
    }
    let _ = fs::remove_dir(dir);
    Ok(())
}

/// Runs a program with a sandbox of its own, whose folder is also its `TMPDIR`.
fn exec(program: &str, args: &[&str]) -> Result<ExitCode> {
    let scratch = Scratch::new()?;
    let _sandbox = start(scratch.path())?;
    // From here on Ctrl-C is for the program, which needs the clusters while it winds down.
    let _interrupts = block_on(async { signal(SignalKind::interrupt()) })?;
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", r#". "$TMPDIR/env" && exec "$@""#, "sandbox", program])
        .args(args)
        .env("TMPDIR", scratch.path());
    Ok(if command.status()?.success() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
