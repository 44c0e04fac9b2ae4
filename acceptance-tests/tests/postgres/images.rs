//! The files of the images that the scenarios run, from what `scripts/tools.sh postgres` installs.

use std::path::{Path, PathBuf};
use std::process::Command;

use acceptance_tests::node::{Image, Node, installed, run};
use anyhow::Result;

pub const OPERATOR: &str = "1.30.0";
pub const POSTGRES: &str = "17.9";
pub const NEWER_POSTGRES: &str = "17.10";
pub const NEXT_MAJOR_POSTGRES: &str = "18.6";
/// It serves as the plugin and as its sidecar.
pub const PLUGIN_IMAGE: &str = "localhost/plugin-barman-cloud:0.14.0";
pub const PGBOUNCER_IMAGE: &str = "localhost/pgbouncer:trixie";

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
    copy_libraries "$1"/bin/{postgres,psql}
    cp -L /etc/os-release etc
    echo postgres:x:26:26::/var/lib/postgresql:/bin/sh >etc/passwd
    echo postgres:x:26: >etc/group"#;

/// The plugin, and Python with Barman.
const PLUGIN_FILES: &str = r#"
    mkdir -p etc usr/local/bin ".$1"
    cp -a "$1"/{bin,lib} ".$1"
    cp "$1/manager" .
    chmod -R a+rX .
    ln -s "$1"/bin/{python3,barman-cloud-*} usr/local/bin
    find "$1/lib/python3.13" -name '*.so' -exec ldd "$1/bin/python" {} + |
        grep -oE '\s/(usr/)?lib[^ ]*' | sort -u | xargs cp -L --parents -t .
    echo postgres:x:26:26::/tmp:/bin/sh >etc/passwd"#;

/// The operator starts `/usr/bin/pgbouncer`, as user 998.
const PGBOUNCER_FILES: &str = r#"
    mkdir -p etc usr/bin
    cp -a "$1"/usr/lib* usr
    cp "$1/usr/sbin/pgbouncer" usr/bin
    ln -s usr/lib* .
    echo pgbouncer:x:998:996::/tmp:/bin/sh >etc/passwd"#;

/// Busybox, and psql with the libraries that it loads.
const CLIENT_FILES: &str = r#"
    mkdir -p bin etc
    cp "$(command -v busybox)" bin
    for name in sh cat httpd; do ln -s busybox "bin/$name"; done
    ldd "$1/bin/psql" | grep -oE '\s/[^ ]*' | xargs realpath --no-symlinks | xargs cp -L --parents -t . "$1/bin/psql"
    ln -s "$1/bin/psql" bin
    chmod -R a+rX ."#;

/// Puts at `root` the files of an image with a shell, an HTTP server and psql.
pub fn copy_client_files(root: &Path) -> Result<()> {
    let files = Image::build(CLIENT_FILES, &installed("postgresql", NEWER_POSTGRES)?)?;
    run(Command::new("cp").arg("-a").args([files.root(), root]), "").map(drop)
}

pub fn postgres_image(version: &str) -> String {
    format!("localhost/postgresql:{version}")
}

pub fn psql() -> Result<PathBuf> {
    Ok(installed("postgresql", NEWER_POSTGRES)?.join("bin/psql"))
}

pub struct Images(Vec<(String, Image)>);

impl Images {
    pub fn build() -> Result<Self> {
        let operator = Image::build(OPERATOR_FILES, &installed("cloudnative-pg", OPERATOR)?)?;
        let mut images = vec![(format!("localhost/cloudnative-pg:{OPERATOR}"), operator)];
        for version in [POSTGRES, NEWER_POSTGRES] {
            images.push((
                postgres_image(version),
                Image::build(POSTGRES_FILES, &installed("postgresql", version)?)?,
            ));
        }
        Ok(Self(images))
    }

    /// Those that only the scenarios with backups need.
    pub fn build_for_backups() -> Result<Self> {
        // pg_upgrade runs a copy of the old programs, which still look for their files where they were installed.
        let mut script = String::new();
        for version in [POSTGRES, NEWER_POSTGRES] {
            let old = installed("postgresql", version)?.display().to_string();
            script += &format!(
                "mkdir -p '.{old}'; cp -a '{old}'/{{lib,share}} '.{old}'; chmod -R a+rX .\n"
            );
        }
        script += POSTGRES_FILES;
        let next_major = Image::build(&script, &installed("postgresql", NEXT_MAJOR_POSTGRES)?)?;
        Ok(Self(vec![
            (
                PLUGIN_IMAGE.to_owned(),
                Image::build(PLUGIN_FILES, &installed("plugin-barman-cloud", "0.14.0")?)?
                    .entrypoint(&["/manager"]),
            ),
            (
                PGBOUNCER_IMAGE.to_owned(),
                Image::build(PGBOUNCER_FILES, &installed("pgbouncer", "trixie")?)?,
            ),
            (postgres_image(NEXT_MAJOR_POSTGRES), next_major),
        ]))
    }

    pub fn import(&self, node: &Node) -> Result<()> {
        let mut images = self.0.iter();
        images.try_for_each(|(name, image)| node.import(name, image))
    }
}
