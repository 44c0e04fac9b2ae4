//! What a model's controller does. A write works on a copy of the configuration, which is kept only if it validates.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::api::{Answer, Request};
use super::config::Config;
use super::filter_rules::Gui;
use super::json::Json;
use super::model::{Item, Model};
use super::routes::{Action, Verb};
use super::schema::{Directive, Kind, Rule};
use super::validation::complaints;
use super::view::View;
use super::{Quirks, Service, aliases, filter_rules, trust, virtual_ips};

/// One request's work on its copy of the configuration.
pub struct Controller<'a> {
    pub config: Config,
    pub service: Service,
    pub gui: Gui,
    pub quirks: &'a Quirks,
    pub request: &'a Request,
    /// Virtual IPs that the next reconfigure takes down.
    pub retired_addresses: Vec<String>,
}

impl Controller<'_> {
    /// The answer says whether `self.config` is to be saved.
    pub fn run(&mut self, action: Action, arguments: &[&str]) -> Result<Answer> {
        let schema = self.model().schema.clone();
        let (verb, kind, noun) = match action {
            _ if action.writes() && !self.request.post => return Ok(failed()),
            Action::GetModel if self.request.post => return Ok(Answer::ok(json!([]))),
            Action::GetModel => {
                return Ok(wrapped(
                    schema.directives.word("wrapper"),
                    self.view().whole_model(),
                ));
            }
            Action::SetModel => return self.set_model(),
            Action::Item { verb, kind, noun } => {
                (verb, schema.kind(kind).context("no such kind")?, noun)
            }
        };
        let route = kind.directives.about("route", noun);
        let uuid = arguments.first().copied().unwrap_or_default();
        Ok(match verb {
            Verb::Get => self.get(kind, uuid)?,
            Verb::Search => self.search(kind, route),
            Verb::Add => self.set(kind, route, None)?,
            Verb::Set => self.set(kind, route, Some(uuid))?,
            Verb::Delete => self.delete(kind, uuid),
            Verb::Toggle => self.toggle(kind, uuid, arguments.get(1).copied()),
        })
    }

    pub fn model(&self) -> &Model {
        &self.config[self.service]
    }

    fn view(&self) -> View<'_> {
        View {
            config: &self.config,
            model: self.model(),
            quirks: self.quirks,
        }
    }

    fn get(&self, kind: &Kind, uuid: &str) -> Result<Answer> {
        let blank = self.model().blank(kind)?;
        let item = if uuid.is_empty() {
            Some(&blank)
        } else {
            self.model().find(kind.name, uuid)
        };
        let view = item.map(|item| self.view().item(kind, item));
        Ok(match (self.service, item, view) {
            (Service::Alias, _, None) if !self.config.modern() => Answer::unexpected(),
            (Service::Alias, _, view) => {
                wrapped(kind.name, aliases::with_other_aliases(self.model(), view))
            }
            (Service::VirtualIp, Some(item), Some(view)) => {
                wrapped(kind.name, virtual_ips::as_form(item, view))
            }
            (_, _, Some(view)) => wrapped(kind.name, view),
            (_, _, None) => Answer::ok(json!([])),
        })
    }

    /// Copies what was sent into `item`. False if PHP would throw.
    fn fill(&self, kind: &Kind, item: &mut Item, sent: &Json) -> bool {
        for field in &kind.fields {
            let throws = self.config.modern() || matches!(field.rule, Rule::Text("mac"));
            let value = match sent.at(&field.name) {
                _ if matches!(field.rule, Rule::Id)
                    || self.quirks.ignores(kind.name, &field.name) =>
                {
                    continue;
                }
                None | Some(Json::Plain(Value::Null)) => continue,
                Some(Json::Map(_) | Json::List(_)) if throws => return false,
                Some(value) => value.text().unwrap_or_else(|| "Array".to_owned()),
            };
            let changes_case = |case| kind.directives.about(case, &field.name).is_some();
            let value = if changes_case("lower") {
                value.to_lowercase()
            } else if changes_case("upper") && value != "any" {
                value.to_uppercase()
            } else {
                value
            };
            item.set(&field.name, value);
        }
        true
    }

    /// The saved item, or a new one under a random uuid.
    fn draft(&self, kind: &Kind, uuid: &str) -> Result<Item> {
        let saved = self.model().find(kind.name, uuid).cloned();
        saved.map_or_else(|| self.model().blank(kind), Ok)
    }

    fn set(
        &mut self,
        kind: &Kind,
        route: Option<&Directive>,
        uuid: Option<&str>,
    ) -> Result<Answer> {
        let Some(sent) = self.request.body.at(kind.name) else {
            return Ok(failed());
        };
        let mut item = self.draft(kind, uuid.unwrap_or_default())?;
        match uuid {
            Some(uuid) if !is_version_4(uuid) => return Ok(failed()),
            Some(uuid) => uuid.clone_into(&mut item.uuid),
            None => {}
        }
        let before = self.model().find(kind.name, &item.uuid).cloned();
        if !self.fill(kind, &mut item, sent) {
            return Ok(Answer::unexpected());
        }
        for (field, value) in route.into_iter().flat_map(Directive::values) {
            item.set(field, value);
        }
        self.complete(kind, &mut item, before.as_ref(), sent)?;
        self.config[self.service].store(kind, item.clone());
        let mut found = complaints(&self.config, self.model(), kind, &item);
        if self.service == Service::VirtualIp {
            virtual_ips::about_form(&self.config, before.as_ref(), &item, &mut found);
        }
        if found.is_empty() && matches!(self.service, Service::Certificate | Service::Authority) {
            if let Err(refusal) = trust::import(&mut item) {
                return Ok(Answer::refusal(
                    self.config.modern(),
                    "Certificate error",
                    &refusal.to_string(),
                ));
            }
            self.config[self.service].store(kind, item.clone());
        }
        let saved = match uuid {
            Some(_) => json!({ "result": "saved" }),
            None => json!({ "result": "saved", "uuid": item.uuid }),
        };
        let found = found
            .into_iter()
            .map(|(field, message)| (format!("{}.{field}", kind.name), message));
        Ok(verdict(found, saved))
    }

    /// What an item's own actions do besides copying fields, and the whole-model `set` does not.
    fn complete(
        &mut self,
        kind: &Kind,
        item: &mut Item,
        before: Option<&Item>,
        sent: &Json,
    ) -> Result<()> {
        match (self.service, kind.name) {
            (Service::Dnsmasq, "option") => {
                let unused: &[&str] = match sent.at("type").and_then(Json::text).as_deref() {
                    Some("match") => &["tag", "interface", "force"],
                    Some("set") => &["set_tag"],
                    _ => &[],
                };
                unused.iter().for_each(|field| item.set(field, ""));
            }
            (Service::Alias, _) => {
                if let Some(before) = before {
                    aliases::rename(&mut self.config, before.get("name"), item.get("name"));
                }
            }
            (Service::VirtualIp, _) => {
                let retired = virtual_ips::read_form(self.config.modern(), before, item, sent);
                self.retired_addresses.extend(retired);
            }
            (Service::PortForward, _) => filter_rules::stamp(item)?,
            (Service::Certificate | Service::Authority, _) => trust::assign_refid(item)?,
            _ => {}
        }
        Ok(())
    }

    fn set_model(&mut self) -> Result<Answer> {
        let schema = self.model().schema.clone();
        let (root, nothing) = (schema.directives.word("wrapper"), Json::List(Vec::new()));
        let sent = self.request.body.at(root).unwrap_or(&nothing);
        let mut settings = self.model().settings.clone();
        if !self.fill(&schema.settings, &mut settings, sent) {
            return Ok(Answer::unexpected());
        }
        self.config[self.service].settings = settings.clone();
        let mut touched = vec![(root.to_owned(), &schema.settings, settings)];
        for kind in &schema.kinds {
            for (key, sent) in sent.at(kind.path).map(Json::entries).unwrap_or_default() {
                let mut item = self.draft(kind, key)?;
                if !self.fill(kind, &mut item, sent) {
                    return Ok(Answer::unexpected());
                }
                self.config[self.service].store(kind, item.clone());
                touched.push((format!("{root}.{}.{}", kind.path, item.uuid), kind, item));
            }
        }
        let found = touched.iter().flat_map(|(path, kind, item)| {
            let found = complaints(&self.config, self.model(), kind, item).into_iter();
            found.map(move |(field, message)| (format!("{path}.{field}"), message))
        });
        Ok(verdict(found, json!({ "result": "saved" })))
    }

    fn toggle(&mut self, kind: &Kind, uuid: &str, value: Option<&str>) -> Answer {
        let Some(mut item) = self.model().find(kind.name, uuid).cloned() else {
            return failed();
        };
        let field = kind.directives.word("toggle");
        let value = value.filter(|_| !self.model().schema.directives.has("flips"));
        let on = value.map_or(!item.on(field), |value| value == "1");
        let changed = on != item.on(field);
        item.set(field, if on { "1" } else { "0" });
        self.config[self.service].store(kind, item);
        let result = if on == (field == "enabled") {
            "Enabled"
        } else {
            "Disabled"
        };
        let mut body = json!({ "result": result });
        if field == "enabled" {
            body["changed"] = json!(changed);
        }
        Answer {
            saved: changed,
            ..Answer::ok(body)
        }
    }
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
