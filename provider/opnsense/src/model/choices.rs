//! The values that the API offers for fields that name something outside their model.

use super::node::Node;
use super::{Kind, Snapshot};

/// Each such field, with the word for what it names.
const CHOICE_FIELDS: [(&str, &str); 2] = [
    ("interface", "interface"),
    ("ssl_certificates", "certificate"),
];

impl Snapshot {
    /// Notes the choices that one item of a kind shows.
    pub(super) fn add_choices(&mut self, kind: &'static Kind, item: &Node<'_>) {
        for (field, _) in CHOICE_FIELDS {
            if let Some(Node::Object(options)) = item.get(field) {
                let names = options.iter().map(|(name, _)| name.to_string());
                let mut choices = Vec::from_iter(names.filter(|name| !name.is_empty()));
                choices.sort();
                self.choices.insert((kind.name, field), choices);
            }
        }
    }

    /// What one of the `CHOICE_FIELDS` takes. Empty if that is not known, as for a kind that has no item.
    pub(crate) fn choices(&self, kind: &Kind, field: &'static str) -> &[String] {
        let choices = self.choices.get(&(kind.name, field));
        choices.map_or(&[], Vec::as_slice)
    }

    /// The error's text if the firewall is known to refuse an element of `list` in this field.
    pub(crate) fn why_no_choice(&self, kind: &Kind, field: &str, list: &str) -> Option<String> {
        let (field, noun) = CHOICE_FIELDS.into_iter().find(|(it, _)| *it == field)?;
        let choices = Some(self.choices(kind, field)).filter(|it| !it.is_empty())?;
        let mut names = list.split_terminator(',');
        let unknown = names.find(|name| choices.iter().all(|it| it != name))?;
        let choices = choices.join(", ");
        Some(format!(
            "The firewall has no {noun} {unknown:?}, only {choices}."
        ))
    }
}
