//! `harmony_opnsense_rules`: aliases, filter rules and port forwards.

mod checks;
mod import;
mod render;
mod spec;
mod values;

pub use spec::Rules;

use harmony_engine::{
    Args, Definition, Identity, Import, Inputs, Rendered, Report, ResourceType, Run,
};
use harmony_opnsense::backend::{self, Live, OnFirewall, Opnsense};
use harmony_opnsense::filter::{ALIASES, FILTER, PORT_FORWARDS};
use harmony_opnsense::{DesiredState, Scope};
use tfplugin::{Diagnostic, async_trait};

/// The aliases are always read, since anyone's rule that decides the provider's own connection may name one.
pub(crate) const SCOPE: Scope = Scope {
    mark_type: "rules",
    services: &[FILTER, ALIASES],
    optional_services: &[PORT_FORWARDS],
};

#[async_trait]
impl Definition for Rules {
    const TYPE: ResourceType =
        backend::resource_type("harmony_opnsense_rules", include_str!("rules/manual.md"));
    type Placement = OnFirewall;
    type Facts = ();
    type Status = ();
    type Outputs = ();

    fn identity(&self, (): &()) -> Identity {
        backend::identity(&self.name)
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Opnsense> {
        let items = render::items(self.sequence, &self.alias, &self.rule, &self.port_forward);
        Rendered::new(DesiredState::new(&SCOPE, &self.name, items))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<()> {
        backend::report(run)
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        let mut found = import::find(&self.name, &edited.snapshot).ok()??.arguments;
        found
            .alias
            .sort_by_key(|alias| self.alias.iter().position(|ours| ours.name == alias.name));
        Some(found)
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        backend::import(import, &SCOPE, import::find).await
    }
}
