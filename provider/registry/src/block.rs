//! The provider's `registry` blocks.

use crate::repository::is_host;
use harmony_engine::types::Secret;
use tfplugin::{Diagnostic, Known, Model, Path};

/// How `harmony_image` and `harmony_helm_chart` reach an OCI registry. A registry without a block, or without a
/// `username` in it, gets the login that Podman's or Docker's credential files have for it.
#[derive(Clone, Default, Model)]
#[tf(rule = usable_host(host), rule = whole_login(username, password), rule = one_trust(ca_certificate, insecure, plain_http))]
pub struct RegistryBlock {
    /// The host, with its port if repositories name one: `registry.example.com:5000`.
    pub(crate) host: String,
    /// The user's name.
    pub(crate) username: Option<String>,
    /// The password or token.
    pub(crate) password: Option<Secret>,
    /// PEM certificates to trust, beside the system's.
    pub(crate) ca_certificate: Option<String>,
    /// Accepts any certificate, so that anyone on the way can read the password. Default: `false`.
    pub(crate) insecure: Option<bool>,
    /// Uses HTTP without TLS. Default: only for a loopback address that does not speak TLS.
    pub(crate) plain_http: Option<bool>,
}

fn usable_host(host: &str) -> Result<(), Diagnostic> {
    match is_host(host) {
        true => Ok(()),
        false => Diagnostic::invalid(
            "host",
            "Give a host such as \"registry.example.com\", with no scheme or path.",
        ),
    }
}

fn whole_login(username: &Option<String>, password: &Option<Secret>) -> Result<(), Diagnostic> {
    match (username, password) {
        (Some(_), None) => Diagnostic::invalid("password", "`username` needs a `password`."),
        (None, Some(_)) => Diagnostic::invalid("username", "`password` needs a `username`."),
        _ => Ok(()),
    }
}

fn one_trust(
    authority: &Option<String>,
    insecure: &Option<bool>,
    plain_http: &Option<bool>,
) -> Result<(), Diagnostic> {
    let detail = match authority {
        Some(_) if *insecure == Some(true) || *plain_http == Some(true) => {
            "With `insecure` or `plain_http` it would have no effect."
        }
        Some(text) if !text.contains("-----BEGIN CERTIFICATE-----") => {
            "Give the certificates themselves, in PEM, as from file()."
        }
        _ => return Ok(()),
    };
    Diagnostic::invalid("ca_certificate", detail)
}

/// All of the blocks.
pub struct Registries {
    /// `None` while any of them is unknown.
    blocks: Option<Vec<RegistryBlock>>,
}

impl Registries {
    /// `None` stands for a provider block that is unknown.
    pub fn new(blocks: Option<Vec<Known<RegistryBlock>>>) -> Result<Self, Diagnostic> {
        let known = |block| match block {
            Known::Yes(block) => Some(block),
            Known::NotYet(_) => None,
        };
        let blocks: Option<Vec<RegistryBlock>> =
            blocks.and_then(|blocks| blocks.into_iter().map(known).collect());
        let all = blocks.as_deref().unwrap_or_default();
        for (index, block) in all.iter().enumerate() {
            if all[..index].iter().any(|it| it.host == block.host) {
                let argument = Path::from("registry").index(index).attribute("host");
                Diagnostic::invalid(argument, "Another `registry` block has that host.")?;
            }
        }
        Ok(Self { blocks })
    }

    /// Whether no block depends on what is known only after apply.
    pub fn are_known(&self) -> bool {
        self.blocks.is_some()
    }

    /// The block for this host, or else the defaults.
    pub(crate) fn block(&self, host: &str) -> Result<RegistryBlock, Diagnostic> {
        let blocks = self.blocks.as_ref().ok_or_else(|| {
            Diagnostic::error(
                "The registry's connection is not known yet",
                "A `registry` block of the provider depends on values that are known only after apply. Apply what it \
                 depends on first, with -target.",
            )
        })?;
        let mut all = blocks.iter();
        let found = all.find(|block| block.host.eq_ignore_ascii_case(host));
        Ok(found.cloned().unwrap_or_default())
    }
}
