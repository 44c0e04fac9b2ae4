//! The shapes in which `get` shows a model and its items.

use serde_json::json;

use super::Quirks;
use super::config::Config;
use super::json::Json;
use super::model::{Item, Model, natural};
use super::schema::{Field, Kind, Rule};

pub struct View<'a> {
    pub config: &'a Config,
    pub model: &'a Model,
    pub quirks: &'a Quirks,
}

impl View<'_> {
    pub fn whole_model(&self) -> Json {
        let model = self.model;
        let mut view = self.item(&model.schema.settings, &model.settings);
        for kind in &model.schema.kinds {
            let items = model.shown(kind.name);
            let items = items.map(|item| (item.uuid.clone(), self.item(kind, item)));
            view.put(kind.path, Json::php(items.collect()));
        }
        view
    }

    pub fn item(&self, kind: &Kind, item: &Item) -> Json {
        let mut view = Json::Map(Vec::new());
        for field in &kind.fields {
            if !self.quirks.lacks(kind.name, &field.name) {
                view.put(&field.name, self.field(kind, field, item.get(&field.name)));
            }
        }
        if self.quirks.extra_fields {
            view.put("futureText", "x".into());
            view.put("futureNumber", 7.into());
            view.put(
                "futureOption",
                json!({ "a": { "value": "A", "selected": 1 } }).into(),
            );
            view.put("futureItems.item", json!([{ "nested": null }]).into());
        }
        view
    }

    fn field(&self, kind: &Kind, field: &Field, value: &str) -> Json {
        let lines = matches!(field.rule, Rule::Text("entries"));
        let chosen: Vec<_> = value.split(if lines { '\n' } else { ',' }).collect();
        let mut options: Vec<(&str, String)> = match &field.rule {
            // Labels differ from keys, so that a client which reads the wrong one fails.
            Rule::Options(keys) => keys
                .iter()
                .map(|key| (key.as_str(), format!("The {key} option")))
                .collect(),
            Rule::Link(target) => {
                let mut targets = self.config.link_targets(self.model, target);
                if kind.directives.about("ordered", &field.name).is_some() {
                    targets.sort_by_key(|(key, _)| {
                        chosen
                            .iter()
                            .position(|link| link == key)
                            .unwrap_or(usize::MAX)
                    });
                } else {
                    targets.sort_by_cached_key(|(_, label)| natural(label));
                }
                targets
                    .into_iter()
                    .map(|(key, label)| (key, label.to_owned()))
                    .collect()
            }
            _ if field.many || lines => chosen
                .iter()
                .map(|element| (*element, (*element).to_owned()))
                .collect(),
            _ => return value.into(),
        };
        if !field.many && !field.required && !lines {
            options.insert(0, ("", "None".to_owned()));
        }
        let options = options.into_iter();
        Json::php(
            options
                .map(|(key, label)| option(key, &label, chosen.contains(&key)))
                .collect(),
        )
    }
}

pub fn option(key: &str, label: &str, selected: bool) -> (String, Json) {
    let members = vec![
        ("value".into(), label.into()),
        ("selected".into(), u8::from(selected).into()),
    ];
    (key.to_owned(), Json::Map(members))
}
