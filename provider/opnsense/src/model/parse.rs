//! Making a snapshot of a whole-model `get`, or of a search.

use super::node::{Member, Node};
use super::{Fields, Item, Kind, Snapshot, description_markers};
use crate::service::MarkerPlace;
use crate::{ErrorKind, Service};
use std::collections::BTreeSet;

/// Adds a field in the form that `set` takes: `get` shows a choice or a list as all options, with some selected.
/// Their order is kept, since that of a pool's rules is the order in which they apply.
fn flatten(name: String, node: &Node<'_>, fields: &mut Fields) {
    let text = match node {
        Node::Text(text) => text.to_string(),
        Node::Object(options) if options.iter().all(|(_, option)| option.is_option()) => {
            let selected = options
                .iter()
                .filter(|(key, option)| !key.is_empty() && option.is_selected());
            Vec::from_iter(selected.map(|(key, _)| &**key)).join(",")
        }
        Node::Object(members) => {
            for (key, member) in members {
                flatten(format!("{name}.{key}"), member, fields);
            }
            return;
        }
        Node::Array(options) => {
            let selected = options
                .iter()
                .enumerate()
                .filter(|(_, option)| option.is_selected());
            Vec::from_iter(selected.map(|(key, _)| key.to_string())).join(",")
        }
        Node::Option { .. } => return,
    };
    if !name.contains('%') {
        fields.insert(name, text);
    }
}

fn fields_of<'a>(members: impl IntoIterator<Item = &'a Member<'a>>) -> Fields {
    let mut fields = Fields::new();
    for (name, node) in members {
        flatten(name.to_string(), node, &mut fields);
    }
    fields
}

impl Snapshot {
    /// Adds a service's answer to a whole-model `get` or, if it has no such model, to a search.
    pub(super) fn add(
        &mut self,
        service: &'static dyn Service,
        answer: &[u8],
    ) -> Result<(), ErrorKind> {
        let info = service.info();
        let not_the_api = || ErrorKind::NotTheApi(format!("/api/{}", info.read_path()));
        let lacks = |what: &str| ErrorKind::TooOld(format!("{}.{what}", info.module));
        let answer: Node<'_> = serde_json::from_slice(answer).map_err(|_| not_the_api())?;
        self.services.push(service);
        let Some(wrapper) = info.wrapper else {
            let Some(Node::Array(rows)) = answer.get("rows") else {
                return Err(not_the_api());
            };
            for row in rows {
                let mut fields = fields_of(row.members().ok_or_else(not_the_api)?);
                let uuid = fields.remove("uuid").ok_or_else(not_the_api)?;
                self.add_item(info.kinds[0], uuid, fields);
            }
            return Ok(());
        };

        let model = answer.get(wrapper).ok_or_else(not_the_api)?;
        let parts = model.members().ok_or_else(not_the_api)?;
        for kind in info.kinds {
            let collection = kind
                .path
                .iter()
                .try_fold(model, |node, name| node.get(name));
            let items = collection.and_then(Node::members);
            let items = items.ok_or_else(|| lacks(&kind.path.join(".")))?;
            if let Some((_, first)) = items.first() {
                self.add_choices(kind, first);
            }
            for (uuid, item) in items {
                let fields = fields_of(item.members().ok_or_else(|| lacks(kind.name))?);
                self.add_item(kind, uuid.to_string(), fields);
            }
        }

        let is_setting = |(name, _): &&Member<'_>| info.settings.contains(&&**name);
        let mut settings = fields_of(parts.iter().filter(is_setting));
        // The firewall orders a list of interfaces by their names in the GUI, whatever order was saved.
        if let Some(list) = settings.get_mut("interface") {
            *list = Vec::from_iter(BTreeSet::from_iter(list.split(','))).join(",");
        }
        if let Some(daemon) = &info.daemon
            && !settings.contains_key(daemon.enable_setting)
        {
            return Err(lacks(daemon.enable_setting));
        }
        self.settings.insert(info.module, settings);
        Ok(())
    }

    fn add_item(&mut self, kind: &'static Kind, uuid: String, mut fields: Fields) {
        (kind.after_read)(&mut fields);
        let mut item = Item { kind, uuid, fields };
        let markers = match kind.service.info().marker {
            Some(MarkerPlace::Description(marker)) => {
                description_markers::split_off(&mut item, marker)
            }
            _ => Vec::new(),
        };
        self.push(item);
        markers.into_iter().for_each(|marker| self.push(marker));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interfaces_are_read_in_the_order_of_their_identifiers() {
        let answer = r#"{"dnsmasq": {
            "enable": "1", "hosts": [], "dhcp_tags": [], "dhcp_ranges": [], "dhcp_options": [], "dhcp_boot": [],
            "interface": {"opt1": {"value": "DMZ", "selected": 1}, "lan": {"value": "LAN", "selected": 1}}
        }}"#;
        let (mut snapshot, dnsmasq) = (Snapshot::default(), crate::dnsmasq::DNSMASQ);
        assert!(snapshot.add(dnsmasq, answer.as_bytes()).is_ok());
        assert_eq!(snapshot.setting(dnsmasq, "interface"), Some("lan,opt1"));
    }

    #[test]
    fn every_form_of_field_is_read_as_set_takes_it() {
        let item = r#"{
            "text": "a\/b", "number": 12, "flag": true, "nothing": null, "empty": [], "%label": "x",
            "list": {
                "": {"value": "None", "selected": 1}, "z": {"value": "Z", "selected": true},
                "m": {"value": "M", "selected": 0}, "a\/b": {"selected": "1", "value": "A"}
            },
            "counted": [{"value": "A", "selected": 0}, {"value": "B", "selected": 1}],
            "group": {"inner": "1", "choice": {"on": {"value": "On", "selected": 1}}}
        }"#;
        let item: Node<'_> = serde_json::from_str(item).unwrap();
        let expected = [
            ("text", "a/b"),
            ("number", "12"),
            ("flag", "1"),
            ("nothing", ""),
            ("empty", ""),
            ("list", "z,a/b"),
            ("counted", "1"),
            ("group.inner", "1"),
            ("group.choice", "on"),
        ];
        let expected = expected.map(|(name, value)| (name.to_owned(), value.to_owned()));
        assert_eq!(fields_of(item.members().unwrap()), Fields::from(expected));
    }
}
