//! One run of a CLI, and what can be asked of its result.

use std::fmt;
use std::fs;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::process::Group;

/// A run that takes longer is taken to hang.
const LIMIT: Duration = Duration::from_secs(1800);

/// What the provider reports when it has caught a panic.
const PANIC: &str = "Internal error in the provider";

/// A CLI that has not finished. Dropping it kills the CLI and its providers.
pub struct Running {
    title: String,
    child: Child,
    group: Group,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    started: Instant,
    allows_panics: bool,
}

impl Running {
    /// Starts `command` in a process group of its own and records its output.
    pub fn start(title: String, mut command: Command) -> Result<Self> {
        let (group, stdout, stderr) = (Group::new()?, NamedTempFile::new()?, NamedTempFile::new()?);
        let child = group.spawn(command.stdout(stdout.reopen()?).stderr(stderr.reopen()?))?;
        Ok(Self {
            title,
            child,
            group,
            stdout,
            stderr,
            started: Instant::now(),
            allows_panics: false,
        })
    }

    /// Lets the run report a panic of the provider, which otherwise fails the scenario.
    pub fn allowing_panics(self) -> Self {
        Self {
            allows_panics: true,
            ..self
        }
    }

    /// Presses Ctrl-C: the providers get the signal too.
    pub fn interrupt(&self) -> Result<()> {
        self.group.signal(Signal::SIGINT)
    }

    /// Presses Ctrl-C, after which the CLI must report an error. The limit is below any timeout of the provider's that could
    /// end the run instead, and measures nothing: the benchmark does.
    pub fn interrupted(self) -> Result<Run> {
        let pressed = Instant::now();
        self.interrupt()?;
        let run = self.wait()?;
        ensure!(
            pressed.elapsed() < Duration::from_secs(15),
            "Ctrl-C took {:?}: {run}",
            pressed.elapsed()
        );
        run.failed()
    }

    /// Kills the CLI and its providers at once.
    pub fn kill(self) -> Result<Run> {
        self.group.signal(Signal::SIGKILL)?;
        self.wait()
    }

    /// The CLI's process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The process ids of the providers that the CLI runs now.
    pub fn providers(&self) -> Vec<i32> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id()))
            .into_iter()
            .flatten()
            .flatten();
        let children: String = threads
            .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        children
            .split_whitespace()
            .filter_map(|id| id.parse().ok())
            .collect()
    }

    /// Kills the providers, and lets the CLI end by itself.
    pub fn kill_providers(self) -> Result<Run> {
        let providers = self.providers();
        ensure!(!providers.is_empty(), "no provider runs");
        providers
            .into_iter()
            .try_for_each(|id| kill(Pid::from_raw(id), Signal::SIGKILL))?;
        self.wait()
    }

    /// Waits until `seen` gives something. Fails with the CLI's output if that ends first.
    pub fn until<T>(
        &mut self,
        what: &str,
        mut seen: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        crate::eventually(what, || match self.finished()? {
            Some(run) => bail!("ended before {what}: {run}"),
            None => seen(),
        })
    }

    /// The result, if the CLI has ended.
    pub fn finished(&mut self) -> Result<Option<Run>> {
        self.child
            .try_wait()?
            .map(|status| self.result(status.code()))
            .transpose()
    }

    /// Waits for the end.
    pub fn wait(mut self) -> Result<Run> {
        while self.started.elapsed() < LIMIT {
            if let Some(run) = self.finished()? {
                return Ok(run);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        bail!("still running after {LIMIT:?}: {}", self.result(None)?)
    }

    fn result(&self, code: Option<i32>) -> Result<Run> {
        let read = |file| fs::read(file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let (stdout, stderr) = (read(&self.stdout)?, read(&self.stderr)?);
        let run = Run {
            title: self.title.clone(),
            code,
            stdout,
            stderr,
            took: self.started.elapsed(),
        };
        // An assertion and not an error, because a scenario that retries a run discards its errors.
        assert!(
            self.allows_panics || !run.contains(PANIC),
            "the provider panicked in {run}"
        );
        Ok(run)
    }
}

/// A finished run.
#[derive(Debug)]
pub struct Run {
    title: String,
    /// The exit code; none after a signal.
    pub code: Option<i32>,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
    /// From start to end.
    pub took: Duration,
}

impl Run {
    /// Fails unless the exit code is 0.
    pub fn succeeded(self) -> Result<Self> {
        ensure!(self.code == Some(0), "expected success: {self}");
        Ok(self)
    }

    /// Fails unless the CLI reported an error, and one that is not a crash or a breach of the protocol.
    pub fn failed(self) -> Result<Self> {
        ensure!(self.code == Some(1), "expected an error: {self}");
        self.omits(&["Plugin did not respond", "bug in the provider"])?;
        Ok(self)
    }

    /// Whether the output holds `phrase`, however the CLI wrapped or aligned it.
    pub fn contains(&self, phrase: &str) -> bool {
        [&self.stdout, &self.stderr]
            .into_iter()
            .any(|text| flat(text).contains(&flat(phrase)))
    }

    /// Fails unless the output holds every phrase.
    pub fn says(&self, phrases: &[&str]) -> Result<&Self> {
        for phrase in phrases {
            ensure!(self.contains(phrase), "expected {phrase:?} from {self}");
        }
        Ok(self)
    }

    /// Fails unless the errors hold every phrase. The plan that comes before them, which repeats the configuration,
    /// does not count.
    pub fn complains(&self, phrases: &[&str]) -> Result<&Self> {
        for phrase in phrases {
            ensure!(
                flat(&self.stderr).contains(&flat(phrase)),
                "expected {phrase:?} in the errors of {self}"
            );
        }
        Ok(self)
    }

    /// Fails unless the errors hold at least one of the phrases.
    pub fn complains_of_any(&self, phrases: &[&str]) -> Result<&Self> {
        let is_there = |phrase: &&str| flat(&self.stderr).contains(&flat(phrase));
        ensure!(
            phrases.iter().any(is_there),
            "expected one of {phrases:?} in the errors of {self}"
        );
        Ok(self)
    }

    /// Fails unless one warning of a run with `-json` has all of these words, in any case.
    pub fn warns(&self, words: &[&str]) -> Result<&Self> {
        let has_all = |found: &Diagnostic| {
            let said = flat(&format!("{} {}", found.summary, found.detail)).to_lowercase();
            !found.is_error && words.iter().all(|word| said.contains(&word.to_lowercase()))
        };
        let diagnostics = self.diagnostics();
        ensure!(
            diagnostics.iter().any(has_all),
            "no warning of `{}` has {words:?}: {diagnostics:#?}",
            self.title
        );
        Ok(self)
    }

    /// Fails if the output holds any of the phrases.
    pub fn omits(&self, phrases: &[&str]) -> Result<&Self> {
        for phrase in phrases {
            ensure!(
                !self.contains(phrase),
                "did not expect {phrase:?} from {self}"
            );
        }
        Ok(self)
    }

    /// Standard output as one JSON value.
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("expected JSON from {self}"))
    }

    /// The diagnostics of a run with `-json`, without the notice about the harness's `dev_overrides`.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let messages = serde_json::Deserializer::from_str(&self.stdout)
            .into_iter::<Value>()
            .map_while(Result::ok);
        let all = messages.flat_map(|m| {
            crate::items(&m["diagnostics"])
                .chain(m.get("diagnostic"))
                .cloned()
                .collect::<Vec<_>>()
        });
        all.map(|found| Diagnostic {
            is_error: found["severity"] == "error",
            summary: crate::text(&found["summary"]).to_owned(),
            detail: crate::text(&found["detail"]).to_owned(),
            block: crate::text(&found["snippet"]["context"]).to_owned(),
            code: crate::text(&found["snippet"]["code"]).to_owned(),
        })
        .filter(|diagnostic| !diagnostic.summary.contains("development overrides"))
        .collect()
    }
}

fn flat(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "`{}` (exit code {:?}, {:.1?})\n{}{}",
            self.title, self.code, self.took, self.stdout, self.stderr
        )
    }
}

/// An error or a warning.
#[derive(Debug)]
pub struct Diagnostic {
    /// False for a warning.
    pub is_error: bool,
    /// The first line.
    pub summary: String,
    /// The rest.
    pub detail: String,
    /// The block that it points into, such as `resource "a" "b"`.
    pub block: String,
    /// The source line that it points at.
    pub code: String,
}
