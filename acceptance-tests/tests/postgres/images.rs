//! The files of the operator's and PostgreSQL's images, from what `scripts/tools.sh postgres` installs.

use std::path::{Path, PathBuf};
use std::process::Command;

use acceptance_tests::node::{Node, run};
use acceptance_tests::process::{Scratch, repository};
use anyhow::{Result, ensure};

pub const OPERATOR: &str = "1.30.0";
pub const POSTGRES: &str = "17.9";
pub const NEWER_POSTGRES: &str = "17.10";

/// The operator looks for `operator/manager_ARCH`, to copy it into each instance.
const OPERATOR_FILES: &str = r#"
    binary=operator/manager_$(dpkg --print-architecture)
    install -D "$1/manager" "$binary"
    ln -s "$binary" manager"#;

/// A conda prefix works only at the path where it was installed, and takes the C library from the system.
const POSTGRES_FILES: &str = r#"
    mkdir -p etc usr/local/bin var/lib/postgresql ".$1"
    cp -a "$1"/{bin,lib,share} ".$1"
    chmod -R a+rX ".$1"
    ln -s "$1"/bin/{postgres,initdb,psql,pg_*} usr/local/bin
    ldd "$1"/bin/{postgres,psql} | grep -oE '\s/(usr/)?lib[^ ]*' | sort -u | xargs cp -L --parents -t . /etc/os-release
    echo postgres:x:26:26::/var/lib/postgresql:/bin/sh >etc/passwd
    echo postgres:x:26: >etc/group"#;

pub fn postgres_image(version: &str) -> String {
    format!("localhost/postgresql:{version}")
}

pub fn psql() -> Result<PathBuf> {
    Ok(installed("postgresql", NEWER_POSTGRES)?.join("bin/psql"))
}

pub struct Images(Vec<(String, Scratch)>);

impl Images {
    pub fn build() -> Result<Self> {
        let operator = files(OPERATOR_FILES, &installed("cloudnative-pg", OPERATOR)?)?;
        let mut images = vec![(format!("localhost/cloudnative-pg:{OPERATOR}"), operator)];
        for version in [POSTGRES, NEWER_POSTGRES] {
            images.push((
                postgres_image(version),
                files(POSTGRES_FILES, &installed("postgresql", version)?)?,
            ));
        }
        Ok(Self(images))
    }

    pub fn import(&self, node: &Node) -> Result<()> {
        self.0
            .iter()
            .try_for_each(|(image, root)| node.import_folder(image, root.path(), &[]))
    }
}

fn installed(package: &str, version: &str) -> Result<PathBuf> {
    // PostgreSQL has its real path compiled in, and `.tools` may be a link.
    let tools = repository().join(".tools").canonicalize()?;
    let prefix = tools.join(format!("{package}-{version}"));
    ensure!(
        prefix.is_dir(),
        "{package} {version} is not installed: run `scripts/tools.sh postgres`"
    );
    Ok(prefix)
}

fn files(script: &str, prefix: &Path) -> Result<Scratch> {
    let root = Scratch::new()?;
    let script = format!("set -euo pipefail; umask 022\n{script}");
    run(
        Command::new("bash")
            .args(["-c", &script, "image"])
            .arg(prefix)
            .current_dir(root.path()),
        "",
    )?;
    Ok(root)
}
