//! Deleting items, and what stands in the way.

use serde_json::json;

use super::api::Answer;
use super::config::Config;
use super::model::{Item, Model};
use super::schema::Kind;
use super::settings::Controller;
use super::{Service, aliases, trust, virtual_ips};

/// Why an item stays.
pub struct InUse {
    pub title: String,
    pub message: String,
}

impl InUse {
    /// Nothing if there are no users.
    pub fn by(users: String) -> Option<Self> {
        (!users.is_empty()).then(|| Self {
            title: "Item in use by".to_owned(),
            message: users,
        })
    }
}

impl Controller<'_> {
    pub fn delete(&mut self, kind: &Kind, uuids: &str) -> Answer {
        let modern = self.config.modern();
        let (mut result, mut saved) = ("", false);
        // References are looked for in the saved file, which the earlier deletes of one request do not change.
        let before = self.config.clone();
        for uuid in if modern {
            uuids.split(',').collect()
        } else {
            vec![uuids]
        } {
            if modern
                && (uuid.is_empty() || !uuid.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))
            {
                return Answer::refusal(modern, "Invalid token", "Invalid input token provided");
            }
            if let Some(InUse { title, message }) = in_use(&before, self.service, kind, uuid) {
                return Answer::refusal(modern, &title, &message);
            }
            let model = &mut self.config[self.service];
            let found = model
                .items_mut(kind.name)
                .extract_if(.., |item| item.uuid == uuid)
                .next();
            for cascade in kind.directives.all("cascade") {
                if let [dependent, link] = cascade.words[..] {
                    model
                        .items_mut(dependent)
                        .retain(|item| item.get(link) != uuid);
                }
            }
            if let (Service::VirtualIp, Some(vip)) = (self.service, &found) {
                self.retired_addresses.push(vip.get("subnet").to_owned());
            }
            result = if found.is_some() {
                "deleted"
            } else {
                "not found"
            };
            saved |= found.is_some();
        }
        Answer {
            saved,
            ..Answer::ok(json!({ "result": result }))
        }
    }
}

fn in_use(config: &Config, service: Service, kind: &Kind, uuid: &str) -> Option<InUse> {
    let model = &config[service];
    let item = model.find(kind.name, uuid);
    if !model.schema.directives.has("guarded") {
        return match service {
            Service::Alias => aliases::in_use(config, item?),
            Service::VirtualIp => virtual_ips::in_use(config, item?),
            Service::Certificate => InUse::by(trust::users(config, item?)),
            _ => None,
        };
    }
    // A uuid counts wherever it stands, be it in a link or a description.
    let mut refusal = InUse::by(users(model, |value| value.contains(uuid)))?;
    if config.modern() {
        let name = item
            .filter(|_| kind.name != "tag")
            .map_or(uuid, |item| item.get("description"));
        refusal.title = format!("Item {} {{{name}}} in use by:", kind.path);
    }
    Some(refusal)
}

/// A line for each value of `model` that `refers`.
pub fn users(model: &Model, refers: impl Fn(&str) -> bool) -> String {
    let (section, mut lines) = (model.section(), String::new());
    for kind in &model.schema.kinds {
        let line = |item: &Item| {
            let name = item.first(&["description", "descr", "name"]);
            format!(
                "{section} - {name} {{{section}.{}.{}}}\n",
                kind.path, item.uuid
            )
        };
        for item in model.items(kind.name) {
            let references = item.fields.values().filter(|value| refers(value));
            lines.extend(references.map(|_| line(item)));
        }
    }
    lines
}
