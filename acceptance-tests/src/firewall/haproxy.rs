//! The staging file, the live file and the real HAProxy processes, handled as the plugin's scripts handle them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::config::Config;
use super::confine::confine;
use super::haproxy_routing::{SSL_DIR, certificate_files};
use super::network::Network;
use super::{Service, certificate_diff, haproxy_conf, soon};
use crate::process::{Group, tool};

const LIVE: &str = "haproxy.conf";
const STAGING: &str = "haproxy.conf.staging";

struct Process {
    child: Child,
    socket: PathBuf,
    /// The certificate files that it has loaded.
    certificates: Vec<(String, String)>,
}

impl Process {
    fn alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    fn ask(&self, command: &str) -> Result<String> {
        let (mut stream, mut table) = (UnixStream::connect(&self.socket)?, String::new());
        stream.write_all(format!("{command}\n").as_bytes())?;
        stream.read_to_string(&mut table)?;
        Ok(table)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Haproxy {
    dir: PathBuf,
    program: PathBuf,
    current: Option<Process>,
    /// Those that a graceful reload left to finish their connections, or to reach `hard-stop-after`.
    finishing: Vec<Process>,
    /// The certificate files as last written, by name.
    certificates: Vec<(String, String)>,
    starts: usize,
    group: Group,
}

impl Haproxy {
    /// `authority` stands for the system's authorities in checks that verify.
    pub fn new(dir: &Path, authority: &str) -> Result<Self> {
        fs::write(dir.join("authorities.pem"), authority)?;
        let (program, group) = (tool("haproxy")?, Group::new()?);
        Ok(Self {
            dir: dir.to_owned(),
            program,
            current: None,
            finishing: Vec::new(),
            certificates: Vec::new(),
            starts: 0,
            group,
        })
    }

    pub fn live(&self) -> String {
        fs::read_to_string(self.dir.join(LIVE)).unwrap_or_default()
    }

    pub fn staged(&self) -> String {
        fs::read_to_string(self.dir.join(STAGING)).unwrap_or_default()
    }

    /// Certificates have no staging: their files are rewritten at once, and served from the next reload.
    pub fn stage(&mut self, config: &Config) -> Result<()> {
        let ssl = self.dir.join("ssl");
        fs::create_dir_all(&ssl)?;
        self.certificates = certificate_files(config);
        for (name, text) in &self.certificates {
            fs::write(ssl.join(name), text.replace(SSL_DIR, "ssl/"))?;
        }
        Ok(fs::write(
            self.dir.join(STAGING),
            haproxy_conf::render(&config[Service::Haproxy]),
        )?)
    }

    pub fn certificate_lists(&self) -> String {
        let lists = self
            .certificates
            .iter()
            .filter(|(name, _)| name.ends_with(".certlist"));
        lists.map(|(_, text)| text.as_str()).collect()
    }

    /// Nothing while no process runs.
    pub fn certificate_diff(&mut self, config: &Config) -> Option<Vec<Value>> {
        let process = self.current.as_mut()?;
        process
            .alive()
            .then(|| certificate_diff::rows(config, &process.certificates))
    }

    /// `show info`. While no process answers the action returns null, which upstream sends as an empty body.
    pub fn info(&self) -> Value {
        let info = self
            .current
            .as_ref()
            .and_then(|process| process.ask("show info").ok());
        info.map_or(Value::from(""), |info| {
            let pairs = info.lines().filter_map(|line| line.split_once(':'));
            pairs.map(|(key, value)| (key, value.trim())).collect()
        })
    }

    /// Whether the staging file passes, and what HAProxy says about it.
    pub fn test(&self, network: &Network) -> Result<(bool, String)> {
        fs::write(
            self.dir.join("tested.conf"),
            confine(&self.staged(), network, "tested.socket").text,
        )?;
        let output = self.command().args(["-c", "-f", "tested.conf"]).output()?;
        // The firewall's HAProxy is silent on success, and does ask a resolver.
        let said = String::from_utf8_lossy(&[output.stderr, output.stdout].concat())
            .replace("Configuration file is valid\n", "")
            .replace(
                "no method found to resolve address",
                "could not resolve address",
            )
            .replace("tested.conf", &format!("/usr/local/etc/{STAGING}"));
        Ok((output.status.success(), said))
    }

    pub fn diff(&self) -> Result<String> {
        let output = Command::new("diff")
            .args(["-Naur", LIVE, STAGING])
            .current_dir(&self.dir)
            .env("TZ", "UTC")
            .output();
        let diff = String::from_utf8(output.context("cannot run diff")?.stdout)?;
        Ok(diff.replacen("--- ", "--- /usr/local/etc/", 1).replacen(
            "\n+++ ",
            "\n+++ /usr/local/etc/",
            1,
        ))
    }

    pub fn running(&mut self) -> bool {
        self.current.as_mut().is_some_and(Process::alive)
    }

    pub fn stop(&mut self) {
        self.current = None;
        self.finishing.clear();
    }

    pub fn reconfigure(&mut self, config: &Config, network: &Network, web_gui: bool) -> Result<()> {
        let model = &config[Service::Haproxy];
        self.stage(config)?;
        if !model.enabled() {
            self.stop();
            return Ok(());
        }
        if self.test(network)?.0 {
            fs::copy(self.dir.join(STAGING), self.dir.join(LIVE))?;
        }
        let graceful = model.settings.on("general.gracefulStop");
        let next = self.start(network, web_gui)?;
        if next.is_some() {
            self.retire(graceful || model.settings.on("general.seamlessReload"))?;
            self.current = next;
        } else if self.running() {
            // A failed reload is followed by a restart, which gives up the process that still worked.
            self.retire(graceful)?;
            self.current = self.start(network, web_gui)?;
        }
        Ok(())
    }

    fn retire(&mut self, gracefully: bool) -> Result<()> {
        self.finishing.retain_mut(Process::alive);
        if gracefully
            && self.running()
            && let Some(old) = self.current.take()
        {
            kill(Pid::from_raw(old.child.id().cast_signed()), Signal::SIGUSR1)?;
            soon("the old HAProxy to stop listening", || {
                Ok(UnixStream::connect(&old.socket).is_err().then_some(()))
            })?;
            self.finishing.push(old);
        }
        self.current = None;
        Ok(())
    }

    /// A process on the live file, unless it cannot start.
    fn start(&mut self, network: &Network, web_gui: bool) -> Result<Option<Process>> {
        self.starts += 1;
        let (live, socket) = (self.live(), format!("{}.socket", self.starts));
        let confined = confine(&live, network, &socket);
        let taken = web_gui && confined.ports.iter().any(|port| [80, 443].contains(port));
        if live.is_empty() || confined.foreign_bind || taken {
            return Ok(None);
        }
        fs::write(self.dir.join("running.conf"), confined.text)?;
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.dir.join("haproxy.log"))?;
        let mut command = self.command();
        let child = self.group.spawn(
            command
                .args(["-db", "-f", "running.conf"])
                .stdout(log.try_clone()?)
                .stderr(log),
        )?;
        let mut process = Process {
            child,
            socket: self.dir.join(socket),
            certificates: self.certificates.clone(),
        };
        ensure!(
            process.socket.as_os_str().len() < 104,
            "TMPDIR is too long for HAProxy's socket"
        );
        let started = soon("HAProxy to start", || {
            Ok(if process.alive() {
                process.ask("show stat").is_ok().then_some(true)
            } else {
                Some(false)
            })
        })?;
        Ok(started.then_some(process))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command
            .current_dir(&self.dir)
            .env_clear()
            .stdin(Stdio::null());
        command
    }

    pub fn server_states(&self) -> Result<BTreeMap<String, String>> {
        let table = self
            .current
            .as_ref()
            .context("HAProxy is not running")?
            .ask("show stat")?;
        let state = |line: &str| match line.split(',').collect::<Vec<_>>()[..] {
            [_, "svname" | "FRONTEND" | "BACKEND", ..] => None,
            [backend, server, ref rest @ ..] => {
                Some((format!("{backend}/{server}"), (*rest.get(15)?).to_owned()))
            }
            _ => None,
        };
        Ok(table.lines().filter_map(state).collect())
    }
}
