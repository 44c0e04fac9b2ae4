//! A test's own edits, and its view of what is saved and live.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::api::{self, Caller, Request};
use super::{Firewall, Item, Service, client, haproxy_conf};
use crate::text;

/// Work by hand: the same API without TLS, keys, faults or the log. Paths are below `/api/`.
impl Firewall {
    fn by_hand(&self, path: &str, post: bool, body: Value) -> Result<Value> {
        let (route, query) = path.split_once('?').unwrap_or((path, ""));
        let (path, query, body) = (
            route.to_owned(),
            query.to_owned(),
            serde_json::from_value(body)?,
        );
        let request = Request {
            caller: Caller::Hand,
            post,
            path,
            query,
            body,
            empty_json: false,
        };
        let answer = api::answer(&self.front.machine, &request)?;
        client::accepted(route, answer.status, serde_json::to_value(answer.body)?)
    }

    fn item_path(&self, service: Service, verb: &str, kind: &str) -> Result<String> {
        let schema = self.machine().config[service].schema.clone();
        let noun = schema
            .kind(kind)
            .with_context(|| format!("{service:?} has no {kind}"))?
            .noun();
        Ok(format!("{}/{verb}{noun}", schema.directives.word("url")))
    }

    /// Reads.
    pub fn get(&self, path: &str) -> Result<Value> {
        self.by_hand(path, false, Value::Null)
    }

    /// Posts, and fails if that is refused.
    pub fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.by_hand(path, true, body)
    }

    /// Saves a new item of a kind such as `server` or `host`, and gives its uuid.
    pub fn add(&self, service: Service, kind: &str, fields: Value) -> Result<String> {
        let answer = self.post(
            &self.item_path(service, "add", kind)?,
            json!({ kind: fields }),
        )?;
        Ok(text(&answer["uuid"]).to_owned())
    }

    /// Saves changes to an item.
    pub fn set(&self, service: Service, kind: &str, uuid: &str, fields: Value) -> Result<()> {
        self.post(
            &format!("{}/{uuid}", self.item_path(service, "set", kind)?),
            json!({ kind: fields }),
        )
        .map(drop)
    }

    /// Deletes an item, which must exist.
    pub fn delete(&self, service: Service, kind: &str, uuid: &str) -> Result<()> {
        let answer = self.post(
            &format!("{}/{uuid}", self.item_path(service, "del", kind)?),
            json!({}),
        )?;
        ensure!(answer["result"] == "deleted", "there is no {kind} {uuid}");
        Ok(())
    }

    /// Saves a part of the whole model.
    pub fn configure(&self, service: Service, settings: Value) -> Result<()> {
        let schema = self.machine().config[service].schema.clone();
        self.post(
            &format!("{}/set", schema.directives.word("url")),
            json!({ schema.directives.word("wrapper"): settings }),
        )
        .map(drop)
    }

    /// Empties the certificate store, which the API would refuse for the GUI's own.
    pub fn clear_certificates(&self) {
        self.machine().config[Service::Certificate]
            .items_mut("cert")
            .clear();
    }

    /// Presses Apply.
    pub fn activate(&self, service: Service) -> Result<()> {
        self.machine().reconfigure(service)
    }

    /// Stops a service, and leaves it enabled.
    pub fn stop(&self, service: Service) -> Result<()> {
        self.machine().stop(service);
        Ok(())
    }
}

/// Looking inside.
impl Firewall {
    /// The saved items of a kind, in their order.
    pub fn items(&self, service: Service, kind: &str) -> Vec<Item> {
        self.machine().config[service].items(kind).to_vec()
    }

    /// A saved setting, such as `general.gracefulStop`.
    pub fn setting(&self, service: Service, path: &str) -> String {
        self.machine().config[service].settings.get(path).to_owned()
    }

    /// All that is saved: by service, its `settings` and a list for each kind.
    pub fn snapshot(&self) -> Value {
        let mut snapshot = json!({});
        for model in self.machine().config.models() {
            let part = &mut snapshot[model.service.name()];
            part["settings"] = json!(model.settings.fields);
            for kind in &model.schema.kinds {
                let items = model.items(kind.name).iter();
                part[kind.name] = items
                    .map(|item| json!({ "uuid": item.uuid, "fields": item.fields }))
                    .collect();
            }
        }
        snapshot
    }

    /// Whether the real process runs. What is no process always does.
    pub fn running(&self, service: Service) -> bool {
        self.machine().running(service)
    }

    /// The live configuration file, with the firewall's own paths and ports; empty if there is none.
    ///
    /// Rules, forwards and aliases share the active ruleset. Virtual IPs give the addresses that are up, and certificates
    /// give the lists that HAProxy reads.
    pub fn live_config(&self, service: Service) -> String {
        self.machine().live_config(service)
    }

    /// Whether pressing Apply would change HAProxy's live file. It never would while HAProxy is disabled.
    pub fn pending(&self) -> bool {
        let machine = self.machine();
        let model = &machine.config[Service::Haproxy];
        model.enabled() && haproxy_conf::render(model) != machine.haproxy.live()
    }

    /// What the real HAProxy thinks of each `backend/server`: `UP`, `DOWN`, `DRAIN`, `no check` and so on.
    pub fn server_states(&self) -> Result<BTreeMap<String, String>> {
        self.machine().haproxy.server_states()
    }
}
