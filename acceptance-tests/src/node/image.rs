//! Images for a node, put together from this machine's files, since the node can reach no registry.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::run;
use crate::process::{Scratch, repository, tool};

/// The image that `harmony_llm_gateway` runs, for which [`Image::gateway`] stands in.
pub const GATEWAY_IMAGE: &str = "docker.io/library/haproxy:3.0.25";

/// Defines `copy_libraries FILE...`, which copies those of the system's libraries that the files load.
const PRELUDE: &str = r#"
    set -euo pipefail
    umask 022
    copy_libraries() { ldd "$@" | grep -oE '\s/(usr/)?lib[^ ]*' | sort -u | xargs cp -L --parents -t .; }"#;

const PROGRAM_FILES: &str = r#"
    install "$1" entrypoint
    copy_libraries "$1""#;

/// `scripts/tools.sh` links the system's HAProxy if that is new enough, and otherwise unpacks Debian's.
const GATEWAY_FILES: &str = r#"
    mkdir -p etc usr/local/bin
    if [[ -L $1 ]]; then
        cp "$1" usr/local/bin/haproxy
        copy_libraries "$1"
    else
        unpacked=${1%/bin/*}/haproxy-trixie
        cp "$unpacked/usr/sbin/haproxy" usr/local/bin
        cp -a "$unpacked"/usr/lib* usr
        ln -s usr/lib* .
    fi
    echo haproxy:x:99:99::/var/lib/haproxy:/bin/false >etc/passwd"#;

/// The files and settings of an image. The import adds busybox.
pub struct Image {
    root: Scratch,
    environment: Vec<String>,
    config: Value,
}

impl Image {
    /// An image of the files that a bash script makes in its working folder. The script gets `source` as `$1`, and may call
    /// `copy_libraries FILE...`.
    pub fn build(script: &str, source: &Path) -> Result<Self> {
        let root = Scratch::new()?;
        let mut bash = Command::new("bash");
        bash.args(["-c", &format!("{PRELUDE}\n{script}"), "image"])
            .arg(source)
            .current_dir(root.path());
        run(&mut bash, "")?;
        Ok(Self {
            root,
            environment: vec!["PATH=/usr/local/bin:/usr/bin:/bin".to_owned()],
            config: json!({}),
        })
    }

    /// An image with `program` as its entrypoint, at `/entrypoint`.
    pub fn of_program(program: &Path) -> Result<Self> {
        Ok(Self::build(PROGRAM_FILES, program)?.entrypoint(&["/entrypoint"]))
    }

    /// Debian's HAProxy 3.0, with the user and the stop signal of the official image.
    pub fn gateway() -> Result<Self> {
        let mut image = Self::build(GATEWAY_FILES, &tool("haproxy-gateway")?)?;
        image.config = json!({"User": "haproxy", "StopSignal": "SIGUSR1"});
        Ok(image)
    }

    /// Sets the entrypoint.
    pub fn entrypoint(mut self, words: &[&str]) -> Self {
        self.config["Entrypoint"] = words.into();
        self
    }

    /// Adds an environment variable.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push(format!("{name}={value}"));
        self
    }

    /// Puts a link to the program `target` on `PATH`.
    pub fn link(self, name: &str, target: &str) -> Result<Self> {
        let programs = self.root().join("usr/local/bin");
        fs::create_dir_all(&programs)?;
        std::os::unix::fs::symlink(target, programs.join(name))?;
        Ok(self)
    }

    /// The folder with its files.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub(super) fn config(&self) -> String {
        let mut config = self.config.clone();
        config["Env"] = self.environment.as_slice().into();
        config.to_string()
    }
}

/// The real path of a package that a script has installed into `.tools`. Some programs have that path compiled in.
pub fn installed(package: &str, version: &str) -> Result<PathBuf> {
    let tools = repository().join(".tools").canonicalize()?;
    let prefix = tools.join(format!("{package}-{version}"));
    ensure!(
        prefix.is_dir(),
        "{package} {version} is not installed: run the tests through `make`"
    );
    Ok(prefix)
}
