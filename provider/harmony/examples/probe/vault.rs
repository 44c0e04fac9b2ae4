//! A resource that holds data, and whose state has had two formats.

use harmony::lifecycle::{Address, Blueprint, Desired, Facts, Live, Stage, imported};
use harmony::types::{DnsLabel, ObjectName};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::{Value as Json, json};
use tfplugin::{Diagnostic, Model};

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

impl Blueprint for Vault {
    const NAME: &'static str = "probe_vault";
    const MANUAL: &'static str = "";
    const VERSION: i64 = 1;
    type Outputs = ();

    fn address(&self) -> Address {
        Address {
            namespace: self.namespace.to_string(),
            name: self.name.to_string(),
        }
    }

    fn render(&self, _: &Facts) -> Vec<Stage> {
        let parts = Self::parts(&self.address())
            .into_iter()
            .take(1 + usize::from(self.copy));
        let objects = parts.map(|part| {
            Desired::new(
                part,
                "size",
                json!({"data": {"size": self.size.to_string()}}),
            )
        });
        vec![Stage {
            objects: objects.collect(),
            ready: Vec::new(),
        }]
    }

    fn outputs(&self, _: &Live) {}

    fn parts(Address { namespace, name }: &Address) -> Vec<ObjectRef> {
        vec![
            kinds::CONFIG_MAP.named(namespace, name),
            kinds::CONFIG_MAP.named(namespace, format!("{name}-copy")),
        ]
    }

    fn import(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let parts = Self::parts(address);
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

    fn holds_data(_: &ObjectRef) -> bool {
        true
    }

    fn is_protected(&self) -> bool {
        self.deletion_protection
    }

    /// Format 0 called the size `capacity`.
    fn upgrade(_from: i64, state: &mut Json) -> Result<(), Diagnostic> {
        state["size"] = state["capacity"].take();
        Ok(())
    }
}
