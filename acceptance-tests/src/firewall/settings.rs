//! The actions under `settings/`. A write works on a copy of the model, which is kept only if it validates.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::api::{Answer, Request};
use super::json::Json;
use super::model::{Item, Model, natural};
use super::schema::{Field, Kind, Rule};
use super::validation::complaints;
use super::{Quirks, Release, Service};

/// An action, with the name of its kind of item.
#[derive(Clone, Copy)]
pub enum Action {
    GetModel,
    SetModel,
    Get(&'static str),
    Search(&'static str),
    Add(&'static str),
    Set(&'static str),
    Delete(&'static str),
    Toggle(&'static str),
}

impl Action {
    /// `name` is in lowercase and without underscores.
    pub fn find(model: &Model, name: &str, has_argument: bool) -> Option<Self> {
        let haproxy = model.service == Service::Haproxy;
        let plural = if haproxy { "s" } else { "" };
        let for_kind = |kind: &Kind| match name.split_once(kind.name)? {
            ("get", "") => Some(Self::Get(kind.name)),
            ("add", "") => Some(Self::Add(kind.name)),
            ("search", ending) if ending == plural => Some(Self::Search(kind.name)),
            ("set", "") if has_argument => Some(Self::Set(kind.name)),
            ("del", "") if has_argument => Some(Self::Delete(kind.name)),
            ("toggle", "") if has_argument && haproxy => Some(Self::Toggle(kind.name)),
            _ => None,
        };
        match name {
            "get" => Some(Self::GetModel),
            "set" => Some(Self::SetModel),
            _ => model
                .schema
                .kinds
                .iter()
                .filter(|kind| !kind.fields.is_empty())
                .find_map(for_kind),
        }
    }

    pub fn writes(self) -> bool {
        !matches!(self, Self::GetModel | Self::Get(_) | Self::Search(_))
    }
}

/// One request's work on its copy of a model.
pub struct Controller<'a> {
    pub model: Model,
    pub quirks: &'a Quirks,
    pub request: &'a Request,
}

impl Controller<'_> {
    /// The answer says whether `self.model` is to be saved.
    pub fn run(&mut self, action: Action, uuid: &str) -> Result<Answer> {
        let schema = self.model.schema.clone();
        let kind = |name| {
            schema
                .kind(name)
                .ok_or_else(|| anyhow::anyhow!("no kind {name}"))
        };
        Ok(match action {
            _ if action.writes() && !self.request.post => failed(),
            Action::GetModel if self.request.post => Answer::ok(json!([])),
            Action::GetModel => wrapped(self.model.service.name(), self.model.view(self.quirks)),
            Action::SetModel => self.set_model()?,
            Action::Get(name) => self.get(kind(name)?, uuid)?,
            Action::Search(name) => self.search(kind(name)?),
            Action::Add(name) => self.set(kind(name)?, None)?,
            Action::Set(name) => self.set(kind(name)?, Some(uuid))?,
            Action::Delete(name) => self.delete(kind(name)?, uuid),
            Action::Toggle(name) => self.toggle(kind(name)?, uuid),
        })
    }

    fn get(&self, kind: &Kind, uuid: &str) -> Result<Answer> {
        let blank = Item::with_defaults(&kind.fields)?;
        Ok(
            match if uuid.is_empty() {
                Some(&blank)
            } else {
                self.model.find(kind.name, uuid)
            } {
                Some(item) => wrapped(
                    kind.name,
                    self.model
                        .item_view(kind.name, &kind.fields, item, self.quirks),
                ),
                None => Answer::ok(json!([])),
            },
        )
    }

    fn search(&self, kind: &Kind) -> Answer {
        let parameter = |name| self.request.parameter(name);
        let phrase = parameter("searchPhrase").unwrap_or_default().to_lowercase();
        let holds = |item: &Item, word| {
            (self.model.modern() && item.uuid.contains(word))
                || item
                    .fields
                    .values()
                    .any(|value| value.to_lowercase().contains(word))
        };
        let items = self.model.items(kind.name).iter();
        let mut items: Vec<_> = items
            .filter(|item| phrase.split(' ').all(|word| holds(item, word)))
            .collect();
        let sort = self
            .request
            .body
            .at("sort")
            .and_then(|sort| sort.entries().into_iter().next());
        if sort.is_some() || self.model.service == Service::Haproxy {
            items.sort_by_cached_key(|item| {
                (
                    natural(item.get(sort.map_or("name", |sort| sort.0))),
                    &item.uuid,
                )
            });
        }
        if sort.is_some_and(|sort| sort.1.text().as_deref() == Some("desc")) {
            items.reverse();
        }
        let number = |name| parameter(name)?.parse::<usize>().ok();
        let (total, current) = (items.len(), number("current").unwrap_or(1));
        let size = number("rowCount").unwrap_or(total);
        let page = items
            .into_iter()
            .skip(current.saturating_sub(1).saturating_mul(size))
            .take(size);
        let rows: Vec<_> = page.map(|item| self.row(kind, item)).collect();
        Answer::ok(
            json!({ "rowCount": rows.len(), "rows": rows, "total": total, "current": current }),
        )
    }

    fn row(&self, kind: &Kind, item: &Item) -> BTreeMap<String, String> {
        let mut row = item.fields.clone();
        for field in &kind.fields {
            if let (Rule::Link(target), false) = (&field.rule, item.get(&field.name).is_empty()) {
                let labels = item
                    .list(&field.name)
                    .filter_map(|uuid| self.model.find(target, uuid))
                    .map(Item::label);
                row.insert(
                    format!("%{}", field.name),
                    labels.collect::<Vec<_>>().join(", "),
                );
            }
        }
        row.retain(|field, _| !self.quirks.lacks(kind.name, field));
        if self.model.release == Release::V25_1 {
            row.retain(|field, _| {
                ["enabled", "name", "description", "address", "port"].contains(&field.as_str())
            });
        }
        row.insert("uuid".to_owned(), item.uuid.clone());
        row
    }

    /// Copies what was sent into `item`. False if PHP would throw.
    fn fill(&self, kind: &str, fields: &[Field], item: &mut Item, sent: &Json) -> bool {
        for field in fields {
            let throws = self.model.modern() || matches!(field.rule, Rule::Text("mac"));
            let value = match sent.at(&field.name) {
                _ if matches!(field.rule, Rule::Id) || self.quirks.lacks(kind, &field.name) => {
                    continue;
                }
                None | Some(Json::Plain(Value::Null)) => continue,
                Some(Json::Map(_) | Json::List(_)) if throws => return false,
                Some(value) => value.text().unwrap_or_else(|| "Array".to_owned()),
            };
            let lowercase = matches!(field.rule, Rule::Text("bind"));
            item.fields.insert(
                field.name.clone(),
                if lowercase {
                    value.to_lowercase()
                } else {
                    value
                },
            );
        }
        true
    }

    /// The saved item, or a new one under a random uuid.
    fn draft(&self, kind: &Kind, uuid: &str) -> Result<Item> {
        self.model
            .find(kind.name, uuid)
            .cloned()
            .map_or_else(|| Item::with_defaults(&kind.fields), Ok)
    }

    fn store(&mut self, kind: &Kind, item: Item) {
        let items = self.model.items_mut(kind);
        match items.iter_mut().find(|saved| saved.uuid == item.uuid) {
            Some(saved) => *saved = item,
            None => items.push(item),
        }
    }

    fn set(&mut self, kind: &Kind, uuid: Option<&str>) -> Result<Answer> {
        let Some(sent) = self.request.body.at(kind.name) else {
            return Ok(failed());
        };
        let mut item = self.draft(kind, uuid.unwrap_or_default())?;
        match uuid {
            Some(uuid) if !is_version_4(uuid) => return Ok(failed()),
            Some(uuid) => uuid.clone_into(&mut item.uuid),
            None => {}
        }
        if !self.fill(kind.name, &kind.fields, &mut item, sent) {
            return Ok(Answer::unexpected());
        }
        // An option's own actions clear the fields that its type does not use; the whole-model `set` does not.
        let unused: &[&str] = match (kind.name, sent.at("type").and_then(Json::text).as_deref()) {
            ("option", Some("match")) => &["tag", "interface", "force"],
            ("option", Some("set")) => &["set_tag"],
            _ => &[],
        };
        item.fields.extend(
            unused
                .iter()
                .map(|field| ((*field).to_owned(), String::new())),
        );
        self.store(kind, item.clone());
        let found = complaints(&self.model, kind.name, &kind.fields, &item);
        let saved = match uuid {
            Some(_) => json!({ "result": "saved" }),
            None => json!({ "result": "saved", "uuid": item.uuid }),
        };
        Ok(verdict(
            found
                .into_iter()
                .map(|(field, message)| (format!("{}.{field}", kind.name), message)),
            saved,
        ))
    }

    fn set_model(&mut self) -> Result<Answer> {
        let (schema, root) = (self.model.schema.clone(), self.model.service.name());
        let nothing = Json::List(Vec::new());
        let sent = self.request.body.at(root).unwrap_or(&nothing);
        let mut settings = self.model.settings.clone();
        if !self.fill("", &schema.settings, &mut settings, sent) {
            return Ok(Answer::unexpected());
        }
        if let Some(port) = settings.fields.get("port").cloned() {
            settings.fields.insert(
                "dns_port".to_owned(),
                if port.is_empty() {
                    "53".to_owned()
                } else {
                    port
                },
            );
        }
        self.model.settings = settings.clone();
        let mut touched = vec![(root.to_owned(), "", &schema.settings, settings)];
        for kind in &schema.kinds {
            for (key, sent) in sent.at(kind.path).map(Json::entries).unwrap_or_default() {
                let mut item = self.draft(kind, key)?;
                if !self.fill(kind.name, &kind.fields, &mut item, sent) {
                    return Ok(Answer::unexpected());
                }
                self.store(kind, item.clone());
                touched.push((
                    format!("{root}.{}.{}", kind.path, item.uuid),
                    kind.name,
                    &kind.fields,
                    item,
                ));
            }
        }
        let found = touched.iter().flat_map(|(path, kind, fields, item)| {
            let found = complaints(&self.model, kind, fields, item).into_iter();
            found.map(move |(field, message)| (format!("{path}.{field}"), message))
        });
        Ok(verdict(found, json!({ "result": "saved" })))
    }

    fn delete(&mut self, kind: &Kind, uuids: &str) -> Answer {
        let modern = self.model.modern();
        let (mut result, mut saved) = ("", false);
        // References are looked for in the saved file, which the earlier deletes of one request do not change.
        let before = self.model.clone();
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
            let users = users(&before, uuid);
            if !users.is_empty() {
                let name = if kind.name == "tag" {
                    uuid
                } else {
                    before
                        .find(kind.name, uuid)
                        .map_or(uuid, |item| item.get("description"))
                };
                let title = format!("Item {} {{{name}}} in use by:", kind.path);
                return Answer::refusal(
                    modern,
                    if modern { &title } else { "Item in use by" },
                    &users,
                );
            }
            let found = self.model.find(kind.name, uuid).is_some();
            self.model.items_mut(kind).retain(|item| item.uuid != uuid);
            (result, saved) = (if found { "deleted" } else { "not found" }, saved || found);
        }
        Answer {
            saved,
            ..Answer::ok(json!({ "result": result }))
        }
    }

    fn toggle(&mut self, kind: &Kind, uuid: &str) -> Answer {
        let Some(mut item) = self.model.find(kind.name, uuid).cloned() else {
            return failed();
        };
        let (value, result) = if item.on("enabled") {
            ("0", "Disabled")
        } else {
            ("1", "Enabled")
        };
        item.fields.insert("enabled".to_owned(), value.to_owned());
        self.store(kind, item);
        Answer {
            saved: true,
            ..Answer::ok(json!({ "result": result, "changed": true }))
        }
    }
}

/// A line for each value that contains the uuid, be it a link or a description.
fn users(model: &Model, uuid: &str) -> String {
    let (section, mut lines) = (model.section(), String::new());
    for kind in &model.schema.kinds {
        for item in model.items(kind.name) {
            let count = item
                .fields
                .values()
                .filter(|value| value.contains(uuid))
                .count();
            let name = item.first(&["description", "descr", "name"]);
            lines += &format!(
                "{section} - {name} {{{section}.{}.{}}}\n",
                kind.path, item.uuid
            )
            .repeat(count);
        }
    }
    lines
}

fn is_version_4(uuid: &str) -> bool {
    let fits = |(character, pattern): (char, char)| match pattern {
        'x' => matches!(character, '0'..='9' | 'a'..='f'),
        'y' => matches!(character, '8' | '9' | 'a' | 'b'),
        _ => character == pattern,
    };
    uuid.len() == 36
        && uuid
            .chars()
            .zip("xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx".chars())
            .all(fits)
}

fn failed() -> Answer {
    Answer::ok(json!({ "result": "failed" }))
}

fn wrapped(key: &str, value: Json) -> Answer {
    Answer::ok(Json::Map(vec![(key.to_owned(), value)]))
}

/// A field with one complaint has a string. One with more has an array, even if they all say the same.
fn verdict(complaints: impl Iterator<Item = (String, String)>, saved: Value) -> Answer {
    let mut by_field = BTreeMap::<_, Vec<_>>::new();
    for (field, message) in complaints {
        by_field.entry(field).or_default().push(message);
    }
    if by_field.is_empty() {
        return Answer {
            saved: true,
            ..Answer::ok(saved)
        };
    }
    let shape = |(field, mut messages): (String, Vec<String>)| {
        let single = messages.len() == 1;
        messages.dedup();
        (
            field,
            if single {
                json!(messages[0])
            } else {
                json!(messages)
            },
        )
    };
    Answer::ok(
        json!({ "result": "failed", "validations": Value::from_iter(by_field.into_iter().map(shape)) }),
    )
}
