//! A small, whole resource: the one to copy when adding another.

use harmony::lifecycle::{Address, Blueprint, Desired, Facts, Live, Stage};
use harmony::types::{DnsLabel, ObjectName};
use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::{Value as Json, json};
use tfplugin::{Diagnostic, Model};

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

impl Blueprint for Note {
    const NAME: &'static str = "probe_note";
    const MANUAL: &'static str = "";
    type Outputs = ();

    fn address(&self) -> Address {
        Address {
            namespace: self.namespace.to_string(),
            name: self.name.to_string(),
        }
    }

    fn render(&self, _: &Facts) -> Vec<Stage> {
        let own = config_map(&self.address());
        let note = Desired::new(own.clone(), "text", json!({"data": {"text": self.text}}));
        let Some(board) = &self.board else {
            return vec![Stage {
                objects: vec![note],
                ready: Vec::new(),
            }];
        };
        let board = kinds::CONFIG_MAP.named(&self.namespace, board.to_string());
        let copy = Desired::new(
            board,
            "board",
            json!({"data": {self.name.to_string(): self.text}}),
        )
        .shared();
        vec![
            Stage {
                objects: vec![note],
                ready: vec![Box::new(Signed(own))],
            },
            Stage {
                objects: vec![copy],
                ready: Vec::new(),
            },
        ]
    }

    fn outputs(&self, _: &Live) {}

    fn parts(address: &Address) -> Vec<ObjectRef> {
        vec![config_map(address)]
    }

    fn import(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        let text = live.get(&config_map(address)).at("/data/text");
        harmony::lifecycle::imported(
            &json!({"name": address.name, "namespace": address.namespace, "text": text}),
        )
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
