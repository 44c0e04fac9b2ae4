//! Running buildah, podman or docker. No shell sees an argument.

use super::context::{CONTAINERFILE, CONTEXT, unusable};
use super::{Image, archive, stopped};
use harmony_transport::Limits;
use harmony_transport::redact::Secrets;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use tfplugin::{Choice, Diagnostic};
use tokio::process::{Child, Command};

const LOG: &str = "log";
const IMAGE_ID: &str = "image-id";
const SHOWN_LINES: usize = 30;
/// How long a builder may tidy up after Ctrl-C.
const STOP_GRACE: Duration = Duration::from_secs(1);

#[derive(Choice, Clone, Copy, PartialEq)]
pub enum Tool {
    Buildah,
    Podman,
    Docker,
}

pub struct Builder {
    tool: Tool,
    program: PathBuf,
}

impl Builder {
    pub fn find(chosen: Option<Tool>) -> Result<Self, Diagnostic> {
        let all = [Tool::Buildah, Tool::Podman, Tool::Docker].into_iter();
        let mut wanted = all.filter(|tool| chosen.is_none_or(|it| it == *tool));
        let found = wanted.find_map(|tool| Some((tool, which::which(tool.as_str()).ok()?)));
        found
            .map(|(tool, program)| Self { tool, program })
            .ok_or_else(|| {
                let names = chosen.map_or("buildah, podman or docker", |tool| tool.as_str());
                let detail = "Install it on the machine that applies. A plan needs none.";
                Diagnostic::error(format!("There is no {names} on PATH"), detail).at("builder")
            })
    }

    /// Builds the copies in `work`, and saves the image there.
    pub async fn build(
        &self,
        image: &Image,
        work: &Path,
        labels: &[String],
        uses_cache: bool,
        limits: Limits<'_>,
    ) -> Result<(), Diagnostic> {
        tracing::info!("building {} with {}", image.repository, self.tool.as_str());
        let mut build = Command::new(&self.program);
        build
            .arg("build")
            .arg("--file")
            .arg(work.join(CONTAINERFILE));
        build.arg("--iidfile").arg(work.join(IMAGE_ID));
        // The other two keep a cache of layers anyway.
        build.args((self.tool == Tool::Buildah).then_some("--layers"));
        build.args((!uses_cache).then_some("--no-cache"));
        build.args(image.target.iter().map(|it| format!("--target={it}")));
        build.args(image.platform.iter().map(|it| format!("--platform={it}")));
        build.args(labels.iter().map(|it| format!("--label={it}")));
        let arguments = image.build_args.iter();
        build.args(arguments.map(|(name, value)| format!("--build-arg={name}={value}")));
        // Anyone on the machine can read a command line, and only this user its environment.
        let secrets = Secrets::default();
        for (index, (name, value)) in image.build_secrets_wo.iter().flatten().enumerate() {
            let variable = format!("HARMONY_BUILD_SECRET_{index}");
            build.arg(format!("--secret=id={name},env={variable}"));
            // Before version 23, Docker mounts secrets only with this set.
            build
                .env(variable, value.expose())
                .env("DOCKER_BUILDKIT", "1");
            let lines = value.expose().lines().map(str::trim);
            lines.chain([value.expose()]).for_each(|it| secrets.add(it));
        }
        build.arg(work.join(CONTEXT));
        let failed = format!("The build of {} has failed", image.repository);
        self.run(build, work, &failed, &secrets, limits).await?;

        let id = fs::read_to_string(work.join(IMAGE_ID)).map_err(unusable(&work.join(IMAGE_ID)))?;
        let mut save = Command::new(&self.program);
        match self.tool {
            Tool::Buildah => {
                save.args(["push", id.trim(), &format!("oci-archive:{}", archive::FILE)])
            }
            Tool::Podman => save.args([
                "save",
                "--format=oci-archive",
                "--output",
                archive::FILE,
                id.trim(),
            ]),
            Tool::Docker => save.args(["save", "--output", archive::FILE, id.trim()]),
        };
        // A ':' in the path of the archive would end it.
        save.current_dir(work);
        let failed = format!("Cannot get the image from {}", self.tool.as_str());
        self.run(save, work, &failed, &secrets, limits).await
    }

    /// `failed` is the summary of the error, which has the end of the log.
    async fn run(
        &self,
        mut command: Command,
        work: &Path,
        failed: &str,
        secrets: &Secrets,
        limits: Limits<'_>,
    ) -> Result<(), Diagnostic> {
        let file = work.join(LOG);
        let log = File::create(&file).map_err(unusable(&file))?;
        let errors = log.try_clone().map_err(unusable(&file))?;
        command.stdin(Stdio::null()).stdout(log).stderr(errors);
        #[cfg(unix)]
        command.process_group(0);
        let child = command.kill_on_drop(true).spawn();
        let mut child = child.map_err(unusable(&self.program))?;
        let error = match limits.run(child.wait()).await {
            Ok(status) => match status.map_err(unusable(&self.program))? {
                status if status.success() => return Ok(()),
                status => Diagnostic::error(
                    failed,
                    format!("{} ended with {status}.", self.tool.as_str()),
                )
                .at("context"),
            },
            Err(why) => {
                terminate(&child);
                let _ = tokio::time::timeout(STOP_GRACE, child.wait()).await;
                stopped(why)
            }
        };
        let log = secrets.mask(&String::from_utf8_lossy(
            &fs::read(&file).unwrap_or_default(),
        ));
        Err(error.note(format!("The end of its log:\n{}", last_lines(&log))))
    }
}

/// Asks the builder, and what it has started, to end.
#[cfg(unix)]
fn terminate(child: &Child) {
    use nix::sys::signal::{Signal, killpg};
    if let Some(id) = child.id().and_then(|id| id.try_into().ok()) {
        let _ = killpg(nix::unistd::Pid::from_raw(id), Signal::SIGTERM);
    }
}

#[cfg(not(unix))]
fn terminate(_: &Child) {}

/// They are indented, so that the CLI does not wrap them.
fn last_lines(log: &str) -> String {
    let lines = log.split(['\n', '\r']).filter(|it| !it.trim().is_empty());
    let shown = |line: &str| format!("  {:.300}", line.replace(char::is_control, " "));
    let mut last: Vec<_> = lines.rev().take(SHOWN_LINES).map(shown).collect();
    last.reverse();
    last.join("\n")
}
