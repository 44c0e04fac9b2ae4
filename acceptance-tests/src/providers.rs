//! Makes the built providers available to both CLIs with no registry.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;

use crate::Lazy;
use crate::process::{Scratch, built, repository};

/// The namespace of the providers' source addresses.
pub const SOURCE: &str = "terraform.local/local";

/// This machine as the CLIs name it, such as `linux_amd64`.
pub fn platform() -> String {
    let arch = env::consts::ARCH
        .replace("x86_64", "amd64")
        .replace("aarch64", "arm64");
    format!("{}_{arch}", env::consts::OS.replace("macos", "darwin"))
}

/// The filesystem mirror that holds hashicorp/kubernetes.
pub fn peer_mirror() -> Result<PathBuf> {
    let mirror = repository().join(".tools/terraform-provider-kubernetes-3.1.0/plugins");
    anyhow::ensure!(
        mirror.is_dir(),
        "hashicorp/kubernetes is not installed: run `make tools`"
    );
    Ok(mirror)
}

/// Private copies of the providers, so that a rebuild does not disturb a run.
pub struct Providers {
    /// The filesystem mirror that holds them.
    pub mirror: PathBuf,
    /// Each provider's name and executable.
    pub installed: Vec<(&'static str, PathBuf)>,
}

impl Providers {
    /// Copies harmony (`HARMONY_TEST_PROVIDER`, or cargo's) and, if it is built, the test-only probe into a
    /// filesystem mirror at `mirror`.
    pub fn install(mirror: &Path) -> Result<Self> {
        let harmony = match env::var_os("HARMONY_TEST_PROVIDER") {
            Some(file) => repository().join(file),
            None => built("terraform-provider-harmony")?,
        };
        Self::install_binary(mirror, harmony)
    }

    /// As [`Self::install`], with this executable as harmony.
    pub fn install_binary(mirror: &Path, harmony: PathBuf) -> Result<Self> {
        let probe = built("examples/probe").ok().map(|file| ("probe", file));
        let version = env!("CARGO_PKG_VERSION");
        let mut installed = Vec::new();
        for (name, file) in [("harmony", harmony)].into_iter().chain(probe) {
            let dir = mirror.join(format!("{SOURCE}/{name}/{version}/{}", platform()));
            fs::create_dir_all(&dir)?;
            let copy = dir.join(format!("terraform-provider-{name}_v{version}"));
            fs::copy(file, &copy)?;
            installed.push((name, copy));
        }
        Ok(Self {
            mirror: mirror.to_owned(),
            installed,
        })
    }

    /// The copies that this process's workspaces share, taken at the first call.
    pub fn shared() -> Result<&'static Self> {
        static SHARED: Lazy<(Providers, Scratch)> = Lazy::new();
        let (providers, _) = SHARED.get(|| {
            let scratch = Scratch::new()?;
            Ok((Self::install(scratch.path())?, scratch))
        })?;
        Ok(providers)
    }

    /// A CLI configuration for tests. It reaches no registry, and needs neither `init` nor a checksum at each start.
    pub fn offline_config(&self) -> String {
        let overrides = self
            .installed
            .iter()
            .filter_map(|(name, file)| Some((name, file.parent()?)));
        let overrides: String = overrides
            .map(|(name, dir)| format!("    \"{SOURCE}/{name}\" = {dir:?}\n"))
            .collect();
        self.config(&format!("dev_overrides {{\n{overrides}  }}"))
    }

    /// A CLI configuration for people: `init` installs ours from the mirror and any other provider as usual.
    pub fn user_config(&self) -> String {
        self.config(&format!("direct {{\n    exclude = [\"{SOURCE}/*\"]\n  }}"))
    }

    fn config(&self, method: &str) -> String {
        let mirror = format!("filesystem_mirror {{\n    path = {:?}\n  }}", self.mirror);
        format!("disable_checkpoint = true\nprovider_installation {{\n  {method}\n  {mirror}\n}}\n")
    }
}
