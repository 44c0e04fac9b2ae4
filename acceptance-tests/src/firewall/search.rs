//! The rows of a search: every value as it is saved.

use serde_json::{Map, Value, json};

use super::api::Answer;
use super::model::{Item, natural};
use super::schema::{Directive, Kind, Rule};
use super::settings::Controller;
use super::{Release, Service, filter_rules, unbound_conf};

impl Controller<'_> {
    pub fn search(&self, kind: &Kind, route: Option<&Directive>) -> Answer {
        let parameter = |name| self.request.parameter(name);
        let phrase = parameter("searchPhrase").unwrap_or_default().to_lowercase();
        let holds = |item: &Item, word| {
            (self.config.modern() && item.uuid.contains(word))
                || item.fields.iter().any(|(field, value)| {
                    kind.directives.about("unsearched", field).is_none()
                        && value.to_lowercase().contains(word)
                })
        };
        let mut items: Vec<_> = match self.service {
            Service::Filter => filter_rules::searched(&self.config, &self.gui, self.request),
            _ => self.model().shown(kind.name).cloned().collect(),
        };
        items.retain(|item| {
            let mut implied = route.into_iter().flat_map(Directive::values);
            implied.all(|(field, value)| item.get(field) == value)
                && phrase.split(' ').all(|word| holds(item, word))
        });
        let sort = self
            .request
            .body
            .at("sort")
            .and_then(|sort| sort.entries().into_iter().next());
        let field = sort.map_or(kind.directives.word("sort"), |sort| sort.0);
        if !field.is_empty() {
            items.sort_by_cached_key(|item| (natural(item.get(field)), item.uuid.clone()));
        }
        if sort.is_some_and(|sort| sort.1.text().as_deref() == Some("desc")) {
            items.reverse();
        }
        let number = |name| parameter(name)?.parse::<usize>().ok();
        let (total, current) = (items.len(), number("current").unwrap_or(1));
        let size = number("rowCount").unwrap_or(total);
        let page = items
            .iter()
            .skip(current.saturating_sub(1).saturating_mul(size))
            .take(size);
        let mut rows: Vec<_> = page.map(|item| self.row(kind, item)).collect();
        let count = rows.len();
        if self.service == Service::PortForward {
            rows.splice(..0, filter_rules::lockout_row(&self.gui));
        }
        Answer::ok(json!({ "rowCount": count, "rows": rows, "total": total, "current": current }))
    }

    fn row(&self, kind: &Kind, item: &Item) -> Value {
        let mut row: Map<_, _> = item
            .fields
            .iter()
            .map(|(field, value)| (field.clone(), json!(value)))
            .collect();
        for field in &kind.fields {
            if let (Rule::Link(target), false) = (&field.rule, item.get(&field.name).is_empty()) {
                let labels = item
                    .list(&field.name)
                    .filter_map(|uuid| self.model().find(target, uuid));
                let labels: Vec<_> = labels.map(Item::label).collect();
                row.insert(format!("%{}", field.name), json!(labels.join(", ")));
            }
        }
        row.retain(|field, _| !self.quirks.lacks(kind.name, field));
        if self.config.release == Release::V25_1 {
            row.retain(|field, _| {
                ["enabled", "name", "description", "address", "port"].contains(&field.as_str())
            });
        }
        let mut row = Value::Object(row);
        row["uuid"] = json!(item.uuid);
        match (self.service, kind.name) {
            (Service::Filter | Service::PortForward, _) => {
                filter_rules::complete_row(&self.config, item, &mut row)
            }
            (Service::Alias, _) => row["categories_uuid"] = json!([]),
            (Service::Unbound, "host") if self.config.modern() => {
                unbound_conf::nest_aliases(self.model(), item, &mut row)
            }
            _ => {}
        }
        row
    }
}
