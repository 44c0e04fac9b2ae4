//! A small, whole resource: the one to copy when adding another.

use harmony_engine::{
    Args, Definition, Identity, Import, Inputs, Rendered, Report, ResourceType, Run, imported,
};
use harmony_kubernetes::backend::{Address, Desired, Kubernetes, Live, Objects, OnCluster, Stage};
use harmony_kubernetes::types::{DnsLabel, ObjectName};
use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::{Value as Json, json};
use tfplugin::{Diagnostic, Model, async_trait};

/// A text in a ConfigMap.
#[derive(Model)]
pub struct Note {
    /// The ConfigMap's name.
    #[tf(replace)]
    name: ObjectName,
    /// Its namespace.
    #[tf(replace)]
    namespace: DnsLabel,
    /// The text.
    text: String,
    /// A ConfigMap shared with others, to which the text is copied once someone has signed the note.
    board: Option<ObjectName>,
}

fn config_map(address: &Address) -> ObjectRef {
    kinds::CONFIG_MAP.named(&address.namespace, &address.name)
}

impl Note {
    fn address(&self) -> Address {
        Address::new(&self.namespace, &self.name)
    }

    /// The arguments that render these objects.
    fn arguments(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let text = live.get(&config_map(address)).at("/data/text");
        imported(&json!({"name": address.name, "namespace": address.namespace, "text": text}))
    }
}

#[async_trait]
impl Definition for Note {
    const TYPE: ResourceType = ResourceType::new("probe_note", "");
    type Placement = OnCluster;
    type Facts = ();
    type Status = ();
    type Outputs = ();

    fn identity(&self, _: &Self::Facts) -> Identity {
        Identity::new(self.address())
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
        let own = config_map(&self.address());
        let note = Desired::new(own.clone(), "text", json!({"data": {"text": self.text}}));
        let Some(board) = &self.board else {
            return Objects::single_stage(vec![note], Vec::new()).into();
        };
        let board = kinds::CONFIG_MAP.named(&self.namespace, board.to_string());
        let copy = Desired::new(
            board,
            "board",
            json!({"data": {self.name.to_string(): self.text}}),
        )
        .shared();
        Objects::new(vec![
            Stage {
                objects: vec![note],
                ready: vec![Box::new(Signed(own))],
            },
            Stage {
                objects: vec![copy],
                ready: Vec::new(),
            },
        ])
        .into()
    }

    fn outputs(&self, _: &Run<'_, Self>) -> Report<()> {
        ().into()
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        harmony_kubernetes::backend::import::read(import, vec![config_map(address)], |live| {
            Self::arguments(address, live)
        })
        .await
    }
}

struct Signed(ObjectRef);

impl Condition for Signed {
    fn subject(&self) -> &ObjectRef {
        &self.0
    }

    fn assess(&mut self, note: Option<&Json>, _: &RelatedObjects) -> Progress {
        match note.map(|note| note.annotation("signed")) {
            None | Some("") => Progress::pending("Nobody has signed it."),
            Some(_) => Progress::Ready,
        }
    }
}
