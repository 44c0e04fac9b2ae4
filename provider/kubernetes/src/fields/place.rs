//! What the API server makes of a value, by where in an object it stands.

use crate::{Object, Quantity};
use serde_json::Value as Json;

/// The maps whose values are amounts, which the server respells.
const AMOUNT_MAPS: [&str; 9] = [
    "requests",
    "limits",
    "hard",
    "capacity",
    "max",
    "min",
    "default",
    "defaultRequest",
    "maxLimitRequestRatio",
];

/// The last two field names on the way to a value, which say how to compare it.
#[derive(Clone, Copy, Default)]
pub(super) struct Place<'a> {
    parent: &'a str,
    pub field: &'a str,
}

impl<'a> Place<'a> {
    pub fn enter(self, field: &'a str) -> Self {
        Self {
            parent: self.field,
            field,
        }
    }

    /// For a list that the server merges, the fields of which any one identifies an element. Other lists are
    /// one value, in which an added element is a change.
    fn merge_keys(self) -> &'static [&'static str] {
        match self.field {
            "containers" | "env" | "volumes" | "imagePullSecrets" | "webhooks" => &["name"],
            "volumeMounts" => &["mountPath"],
            "ports" => &["name", "port", "containerPort"],
            _ => &[],
        }
    }

    pub fn merges(self, elements: &[Json]) -> bool {
        let keys = self.merge_keys();
        !keys.is_empty()
            && elements
                .iter()
                .all(|element| keys.iter().any(|key| !element[key].is_null()))
    }

    pub fn find(self, among: &[Json], wanted: &Json) -> Option<usize> {
        let keys = self
            .merge_keys()
            .iter()
            .filter(|key| !wanted[key].is_null());
        // One port number can be listed for both TCP and UDP.
        let protocol = |port: &Json| port["protocol"].as_str().unwrap_or("TCP").to_owned();
        let fits = |key: &str, element: &Json| {
            element[key] == wanted[key] && (key == "name" || protocol(element) == protocol(wanted))
        };
        keys.into_iter()
            .find_map(|key| among.iter().position(|element| fits(key, element)))
    }

    /// Whether the order of a merged list has a meaning: a variable can name only those before it.
    pub fn is_ordered(self, elements: &[Json]) -> bool {
        self.field == "env"
            && elements
                .iter()
                .any(|variable| variable.text("/value").contains("$("))
    }

    /// Whether a map is one value: any added key changes what a selector selects.
    pub fn is_whole(self) -> bool {
        matches!(self.field, "selector" | "nodeSelector")
    }

    pub fn same_amount(self, a: &Json, b: &Json) -> bool {
        let amount = |value: &Json| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), Into::into)
                .parse::<Quantity>()
                .ok()
        };
        let holds_amount = AMOUNT_MAPS.contains(&self.parent)
            || matches!(
                self.field,
                "sizeLimit" | "averageValue" | "divisor" | "memoryTarget"
            );
        holds_amount && amount(a).is_some_and(|a| Some(a) == amount(b))
    }
}
