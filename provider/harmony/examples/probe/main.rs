//! A provider for the acceptance tests. It uses the parts of the protocol and of the lifecycle that no resource of
//! harmony's does, and that panic on demand.

mod note;
mod protocol;
mod vault;
mod website;

use harmony::Harmony;
use harmony_engine::Managed;
use harmony_kubernetes::backend::Clusters;
use harmony_opnsense::backend::Firewalls;
use std::sync::Arc;
use tfplugin::Provides;
use tfplugin::{Catalog, Diagnostic, Provider};

/// harmony's connections, with other resources.
pub struct Probe(Arc<Harmony>);

impl Provides<Clusters> for Probe {
    fn part(self: &Arc<Self>) -> Arc<Clusters> {
        self.0.part()
    }
}

impl Provides<Firewalls> for Probe {
    fn part(self: &Arc<Self>) -> Arc<Firewalls> {
        self.0.part()
    }
}

impl Provider for Probe {
    const SOURCE: &'static str = "terraform.local/local/probe";
    const LOG_TARGETS: &'static [&'static str] = Harmony::LOG_TARGETS;
    type Config = <Harmony as Provider>::Config;

    fn catalog() -> Catalog<Self> {
        Catalog::default()
            .resource::<Managed<note::Note>>()
            .resource::<Managed<vault::Vault>>()
            .resource::<Managed<website::Website>>()
            .resource::<protocol::Echo>()
            .function::<protocol::Repeat>()
    }

    fn configure(config: Option<Self::Config>) -> Result<Self, Diagnostic> {
        Harmony::configure(config).map(Arc::new).map(Self)
    }
}

fn main() -> std::process::ExitCode {
    tfplugin::serve::<Probe>()
}
