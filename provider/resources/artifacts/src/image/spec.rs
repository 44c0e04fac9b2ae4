//! The arguments.

use super::builder::Tool;
use harmony_engine::types::{Secret, Span, Word};
use harmony_registry::{Repository, Tag};
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use tfplugin::{Diagnostic, Model, Parsed};

/// A container image, built from a folder and pushed by its digest. It needs `buildah`, `podman` or `docker` on `PATH`.
#[derive(Model)]
#[tf(rule = names_a_folder(context), rule = one_platform(platform), rule = has_version(build_secrets_wo, build_secrets_wo_version))]
pub struct Image {
    /// The folder to build, such as `"${path.module}/shop"`.
    pub(super) context: String,
    /// Where it is pushed, such as `registry.example.com/shop`.
    pub(super) repository: Parsed<Repository>,
    /// The file to build, relative to `context`. Default: `Containerfile`, then `Dockerfile`, and with neither a
    /// [supplied one](#cargo-projects) if there is a `Cargo.toml`.
    pub(super) containerfile: Option<String>,
    /// Values for the file's `ARG`s. They enter the state and often the image, so give secrets through `build_secrets_wo`.
    pub(super) build_args: BTreeMap<Name, String>,
    /// The stage to build. Default: the last.
    pub(super) target: Option<Word>,
    /// Such as `linux/arm64`. Default: the builder's own.
    pub(super) platform: Option<Word>,
    /// Secrets for `RUN --mount=type=secret,id=NAME`, by that name. They are needed whenever it is built.
    #[tf(write_only)]
    pub(super) build_secrets_wo: Option<BTreeMap<Name, Secret>>,
    /// Goes with `build_secrets_wo`. Changing it builds the image again, without the builder's cache.
    pub(super) build_secrets_wo_version: Option<u32>,
    /// Tags to point at the image. Without them no tag is made or moved. One that is removed here stays in the registry.
    pub(super) tags: Vec<Parsed<Tag>>,
    /// The program that builds. Default: the first of the three that is on `PATH`.
    pub(super) builder: Option<Tool>,
    #[tf(block)]
    pub(super) timeouts: Timeouts,
}

/// How long a build and its push may take.
#[derive(Model)]
pub struct Timeouts {
    /// The first one.
    #[tf(default = "1h")]
    pub create: Span,
    /// Each later one.
    #[tf(default = "1h")]
    pub update: Span,
}

/// The name of a build argument or a secret. A builder would read a ',' or a '=' as the start of something else.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not valid: use letters, digits, '_', '-' and '.'.")]
pub struct BadName(String);

impl FromStr for Name {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        match !text.is_empty() && text.chars().all(is_legal) {
            true => Ok(Self(text.to_owned())),
            false => Err(BadName(text.to_owned())),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn names_a_folder(context: &str) -> Result<(), Diagnostic> {
    match context.is_empty() || context.contains("://") {
        true => Diagnostic::invalid("context", "Give the path of a folder on this machine."),
        false => Ok(()),
    }
}

fn one_platform(platform: &Option<Word>) -> Result<(), Diagnostic> {
    let is_usable = |text: String| {
        let mut parts = text.split('/');
        matches!(parts.clone().count(), 2 | 3) && parts.all(|part| part.parse::<Name>().is_ok())
    };
    match platform.iter().all(|it| is_usable(it.to_string())) {
        true => Ok(()),
        false => Diagnostic::invalid("platform", "Give one platform, such as \"linux/arm64\"."),
    }
}

fn has_version(
    secrets: &Option<BTreeMap<Name, Secret>>,
    version: &Option<u32>,
) -> Result<(), Diagnostic> {
    if secrets.is_some() && version.is_none() {
        let detail = "A write-only value is not stored, so a change to it cannot be seen. Add \
                      `build_secrets_wo_version = 1`, and raise that when a new value must give a new image.";
        return Err(
            Diagnostic::error("Missing build_secrets_wo_version", detail).at("build_secrets_wo"),
        );
    }
    Ok(())
}

impl Image {
    pub(super) fn require_secrets(&self) -> Result<(), Diagnostic> {
        if self.build_secrets_wo.is_none() && self.build_secrets_wo_version.is_some() {
            let detail = "The image has to be built. Set `build_secrets_wo`, or remove `build_secrets_wo_version`.";
            return Err(Diagnostic::error("Missing build_secrets_wo", detail)
                .at("build_secrets_wo_version"));
        }
        Ok(())
    }
}
