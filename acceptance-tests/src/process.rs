//! Programs, child processes and scratch folders that cannot outlive their owner.
//!
//! Each is guarded by a shell that reads a pipe from this process. The pipe closes however the process ends, SIGKILL
//! included, and the shell then cleans up.

use std::env;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.parent().unwrap_or(package)
}

/// The folder that `scripts/tools.sh` fills.
pub fn tools_dir() -> PathBuf {
    repository().join(".tools/bin")
}

/// Finds a tool among those that `make tools` chose, then on `PATH`, then where Debian keeps daemons.
pub fn tool(name: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = [tools_dir()]
        .into_iter()
        .chain(env::split_paths(&path))
        .chain(["/usr/sbin".into()]);
    let mut candidates = dirs.map(|dir| dir.join(name));
    candidates
        .find(|file| file.is_file())
        .with_context(|| format!("{name} is not installed: run `make tools`"))
}

/// Finds something that cargo built with the running program, such as `examples/probe`.
pub fn built(name: &str) -> Result<PathBuf> {
    let program = env::current_exe()?;
    let profile = program
        .ancestors()
        .skip(1)
        .find(|dir| !dir.ends_with("deps"))
        .context("no target folder")?;
    let file = profile.join(name);
    ensure!(
        file.is_file(),
        "{} is not built: run `make build`",
        file.display()
    );
    Ok(file)
}

fn guard(script: &str, argument: &Path) -> Result<Child> {
    Command::new("/bin/sh")
        .args([
            "-c",
            &format!("trap '' INT HUP TERM; read -r _; {script}"),
            "guard",
        ])
        .arg(argument)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .context("cannot start /bin/sh")
}

/// A process group that is killed when this value is dropped or its owner dies.
pub struct Group(Child);

impl Group {
    /// An empty group.
    pub fn new() -> Result<Self> {
        guard("kill -s KILL 0", Path::new("")).map(Self)
    }

    /// Starts `command` in the group.
    pub fn spawn(&self, command: &mut Command) -> Result<Child> {
        command
            .process_group(self.id().as_raw())
            .spawn()
            .with_context(|| format!("cannot start {:?}", command.get_program()))
    }

    /// Signals every member, as a terminal does.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(killpg(self.id(), signal)?)
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.signal(Signal::SIGKILL);
        let _ = self.0.wait();
    }
}

/// A background program that writes to a log file and stops when dropped.
pub struct Daemon {
    child: Child,
    log: PathBuf,
    _group: Group,
}

impl Daemon {
    /// Starts the tool `name` in `dir` with an empty environment; its output goes to `dir/name.log`.
    pub fn start(name: &str, dir: &Path, args: &[impl AsRef<str>]) -> Result<Self> {
        Self::start_with(name, dir, args, &[])
    }

    /// The same, with these environment variables.
    pub fn start_with(
        name: &str,
        dir: &Path,
        args: &[impl AsRef<str>],
        variables: &[(&str, &str)],
    ) -> Result<Self> {
        Self::start_program(&tool(name)?, dir, args, variables)
    }

    /// The same for a program that is no tool, such as one that cargo has [`built`].
    pub fn start_program(
        program: &Path,
        dir: &Path,
        args: &[impl AsRef<str>],
        variables: &[(&str, &str)],
    ) -> Result<Self> {
        let log = dir
            .join(program.file_name().context("no program")?)
            .with_extension("log");
        let output = File::options().create(true).append(true).open(&log)?;
        let mut command = Command::new(program);
        command
            .args(args.iter().map(AsRef::as_ref))
            .current_dir(dir);
        command
            .env_clear()
            .env("HOME", dir)
            .env("PATH", env::var_os("PATH").unwrap_or_default())
            .envs(variables.iter().copied());
        let group = Group::new()?;
        let child = group.spawn(
            command
                .stdin(Stdio::null())
                .stdout(output.try_clone()?)
                .stderr(output),
        )?;
        Ok(Self {
            child,
            log,
            _group: group,
        })
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(nix::sys::signal::kill(
            Pid::from_raw(self.id().try_into()?),
            signal,
        )?)
    }

    /// Fails with the end of the log if the program has exited.
    pub fn check(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else {
            return Ok(());
        };
        let log = std::fs::read_to_string(&self.log)?;
        let lines: Vec<_> = log.lines().collect();
        anyhow::bail!(
            "{} ends with {status}:\n{}",
            self.log.display(),
            lines[lines.len().saturating_sub(15)..].join("\n")
        )
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A private temporary folder that is removed when this value is dropped or its owner dies.
pub struct Scratch {
    dir: TempDir,
    guard: Child,
}

impl Scratch {
    /// An empty folder.
    pub fn new() -> Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let dir = tempfile::Builder::new()
            .prefix("harmony-")
            .permissions(private)
            .tempdir()?;
        // The pause lets the groups' guards kill whatever still writes here.
        let guard = guard(r#"sleep 1; rm -rf -- "$1""#, dir.path())?;
        Ok(Self { dir, guard })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.guard.kill();
        let _ = self.guard.wait();
    }
}
