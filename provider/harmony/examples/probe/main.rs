//! A provider for the acceptance tests. It uses the parts of the protocol and of the lifecycle that no resource of
//! harmony's does, and that panic on demand.

mod note;
mod protocol;
mod vault;
mod website;

use harmony::Harmony;
use harmony::firewall::OnFirewall;
use harmony::lifecycle::Managed;
use tfplugin::{Catalog, Diagnostic, Provider};

/// harmony's connections, with other resources.
pub struct Probe(Harmony);

impl AsRef<Harmony> for Probe {
    fn as_ref(&self) -> &Harmony {
        &self.0
    }
}

impl Provider for Probe {
    const SOURCE: &'static str = "terraform.local/local/probe";
    const LOG_TARGETS: &'static [&'static str] = Harmony::LOG_TARGETS;
    type Config = <Harmony as Provider>::Config;

    fn catalog() -> Catalog<Self> {
        Catalog::default()
            .resource::<Managed<note::Note, Self>>()
            .resource::<Managed<vault::Vault, Self>>()
            .resource::<OnFirewall<website::Website, Self>>()
            .resource::<protocol::Echo>()
            .function::<protocol::Repeat>()
    }

    fn configure(config: Option<Self::Config>) -> Result<Self, Diagnostic> {
        Harmony::configure(config).map(Self)
    }
}

fn main() -> std::process::ExitCode {
    tfplugin::serve::<Probe>()
}
