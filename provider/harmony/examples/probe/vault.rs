//! A resource that holds data, and whose state has had two formats.

use harmony_engine::{
    Args, Change, Definition, Goal, Identity, Import, Inputs, Phase, Rendered, Report,
    ResourceType, Run, Step, imported,
};
use harmony_kubernetes::backend::{Address, Desired, Kubernetes, Live, Objects, OnCluster};
use harmony_kubernetes::types::{DnsLabel, ObjectName};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::{Value as Json, json};
use tfplugin::{Diagnostic, Model, async_trait};

/// ConfigMaps that stand for a database and its copy.
#[derive(Model)]
pub struct Vault {
    /// The first one's name.
    #[tf(replace)]
    name: ObjectName,
    /// Their namespace.
    #[tf(replace)]
    namespace: DnsLabel,
    /// It can only grow.
    #[tf(default = 1)]
    size: u32,
    /// Whether there is a second one.
    #[tf(default = false)]
    copy: bool,
    /// Refuses to delete either.
    #[tf(default = true)]
    deletion_protection: bool,
}

fn parts(Address { namespace, name }: &Address) -> Vec<ObjectRef> {
    vec![
        kinds::CONFIG_MAP.named(namespace, name),
        kinds::CONFIG_MAP.named(namespace, format!("{name}-copy")),
    ]
}

/// Format 0 called the size `capacity`.
fn rename_capacity(state: &mut Json) {
    state["size"] = state["capacity"].take();
}

impl Vault {
    fn address(&self) -> Address {
        Address::new(&self.namespace, &self.name)
    }

    /// The arguments that render these objects.
    fn arguments(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let parts = parts(address);
        let size = live.get(&parts[0]).text("/data/size").parse::<u32>().ok();
        imported(
            &json!({"name": address.name, "namespace": address.namespace, "size": size, "copy": live.has(&parts[1]), "deletion_protection": live.is_protected(|_| true)}),
        )
    }

    fn check_update(&self, new: &Self) -> Result<(), Diagnostic> {
        if new.size < self.size {
            return Err(Diagnostic::error(
                "A vault cannot shrink",
                format!("Its size is {}.", self.size),
            )
            .at("size"));
        }
        Ok(())
    }
}

#[async_trait]
impl Definition for Vault {
    const TYPE: ResourceType = ResourceType {
        upgraders: &[rename_capacity],
        ..ResourceType::new("probe_vault", "")
    };
    type Placement = OnCluster;
    type Facts = ();
    type Status = ();
    type Outputs = ();

    fn identity(&self, _: &Self::Facts) -> Identity {
        Identity::new(self.address())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        change
            .update()
            .map_or(Ok(()), |update| update.prior.check_update(self))
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let parts = parts(&self.address())
            .into_iter()
            .take(1 + usize::from(self.copy));
        let body = json!({"data": {"size": self.size.to_string()}});
        let objects = parts.map(|part| Desired::new(part, "size", body.clone()).holding_data());
        Rendered {
            is_protected: self.deletion_protection,
            ..Objects::single_stage(objects.collect(), Vec::new()).into()
        }
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        if run.goal == Goal::Create && run.phase() == Phase::BeforeWrite && run.site().has_objects()
        {
            let checked = Self::arguments(&self.address(), run.live())?.check_update(self);
            checked.map_err(|refusal| {
                refusal.note("It is left from an earlier apply and may hold data.")
            })?;
        }
        Ok(run.first_pending([]))
    }

    fn outputs(&self, _: &Run<'_, Self>) -> Report<()> {
        ().into()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        harmony_kubernetes::backend::import::read(import, parts(address), |live| {
            Self::arguments(address, live)
        })
        .await
    }
}
