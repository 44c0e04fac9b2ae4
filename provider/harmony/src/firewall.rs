//! The behaviour of every firewall resource, written once.
//!
//! A resource is a [`FirewallResource`]: pure functions from its arguments to its items and back.
//! [`OnFirewall`] gives it the lifecycle, on the transactions of `harmony_opnsense`.

mod adoption;
mod error;
mod operations;
mod state;
#[cfg(test)]
mod tests;

pub use error::diagnose;

use crate::Harmony;
use crate::provider::Firewalls;
use harmony_opnsense::{DesiredItem, DesiredState, KeyedItem, Mark, Services, Snapshot};
use state::{Common, Outputs};
use std::marker::PhantomData;
use tfplugin::{
    Context, Diagnostic, Failed, Model, Path, Plan, Provider, Resource, State, async_trait,
};

/// The items that an import has found, with the keys that the arguments give them.
pub type Found<'a> = Vec<KeyedItem<'a>>;

/// What an import has found.
pub struct Imported<'a, F> {
    /// The arguments that render the items.
    pub arguments: F,
    /// The items.
    pub items: Found<'a>,
}

/// A firewall resource, implemented on the struct of its arguments. No function here does I/O.
pub trait FirewallResource: Model {
    /// Its type name in HCL.
    const NAME: &'static str;
    /// Its type in the marks on its items. Changing it would disown them.
    const TYPE: &'static str;
    /// Markdown for the reference page, after the arguments.
    const MANUAL: &'static str;
    /// The services that it can have items in, in the order in which they are reloaded.
    const SERVICES: Services;

    /// Its `name` argument.
    fn name(&self) -> &str;

    /// The items that it becomes.
    fn render(&self) -> Vec<DesiredItem>;

    /// The arguments that render what the firewall has under this name; `None` if it has nothing.
    fn import<'a>(
        name: &str,
        snapshot: &'a Snapshot,
    ) -> Result<Option<Imported<'a, Self>>, Diagnostic>;

    /// The argument behind a field of the item with this kind and path. For a conflict of binds, the field is `bind=<address>`.
    fn argument_path(&self, key: &[String], field: &str) -> Path;

    /// Warnings about the rest of the firewall that keep the resource from having its effect. A create shows them.
    fn create_warnings(&self, _snapshot: &Snapshot) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// The items that carry its mark, whoever the owner.
    fn marked<'a>(name: &str, snapshot: &'a Snapshot) -> Found<'a> {
        let marks = snapshot
            .items
            .iter()
            .filter_map(|item| Some((Mark::on(item)?, item)));
        let mut found = Found::new();
        for (mark, item) in marks.filter(|(mark, _)| mark.is_of(Self::TYPE, name)) {
            // A later item with the same mark is a copy made by hand.
            if found.iter().all(|earlier| earlier.key != mark.key) {
                found.push(KeyedItem {
                    key: mark.key,
                    item,
                });
            }
        }
        found
    }
}

fn desired_state<F: FirewallResource>(resource: &F) -> DesiredState {
    DesiredState {
        services: F::SERVICES,
        r#type: F::TYPE,
        name: resource.name().to_owned(),
        items: resource.render(),
    }
}

/// The firewall resource `F` as a resource of provider `P`.
pub struct OnFirewall<F, P = Harmony>(PhantomData<(F, P)>);

/// The provider's firewalls.
fn firewalls<P: AsRef<Harmony>>(cx: &Context<P>) -> &Firewalls {
    &(*cx.provider).as_ref().firewalls
}

#[async_trait]
impl<F: FirewallResource, P: Provider + AsRef<Harmony>> Resource for OnFirewall<F, P> {
    const NAME: &'static str = F::NAME;
    const MANUAL: &'static str = F::MANUAL;
    type Provider = P;
    type Args = (F, Common);
    type Outputs = Outputs;

    async fn plan(cx: &Context<P>, plan: &mut Plan<'_, Self>) -> Result<(), Diagnostic> {
        let firewall = match plan.assumed {
            Some((_, common)) if plan.knows("firewall") => Some(common.firewall.as_deref()),
            _ => None,
        };
        let prior_firewall = plan.prior.map(|prior| {
            let (_, common) = &prior.args;
            (common.firewall.as_deref(), &*prior.outputs.record.url)
        });
        if firewalls(cx).moves(prior_firewall, firewall).await? {
            plan.replace("firewall");
        }
        let Some((resource, _)) = plan.args else {
            plan.defer("objects");
            return Ok(());
        };
        if let Some(prior) = plan.prior {
            let (desired, ownership) = (desired_state(resource), prior.outputs.record.ownership());
            let dropped = ownership.dropped(&desired).collect::<Vec<_>>().join(", ");
            if !dropped.is_empty() {
                let detail = format!(
                    "These go, with whatever was set on them by hand, such as TLS, a weight or being disabled: {dropped}. An \
                     item under a new name starts from the arguments alone."
                );
                cx.warn(Diagnostic::warning("Hand-made items are removed", detail));
            }
            plan.set("objects", &state::planned(&desired, &ownership));
        }
        Ok(())
    }

    async fn create(
        cx: &Context<P>,
        args: &Self::Args,
        _: &mut Vec<u8>,
    ) -> Result<Outputs, Failed<Outputs>> {
        Ok(operations::create(cx, args).await?)
    }

    async fn read(cx: &Context<P>, state: State<Self>) -> Result<Option<State<Self>>, Diagnostic> {
        operations::read(cx, state).await
    }

    async fn update(
        cx: &Context<P>,
        prior: &State<Self>,
        args: &Self::Args,
    ) -> Result<Outputs, Failed<Outputs>> {
        Ok(operations::update(cx, prior, args).await?)
    }

    async fn delete(cx: &Context<P>, prior: &State<Self>) -> Result<(), Diagnostic> {
        operations::delete(cx, &prior.outputs.record, &prior.args).await
    }

    async fn import(cx: &Context<P>, id: &str) -> Result<State<Self>, Diagnostic> {
        operations::import(cx, id).await
    }
}
