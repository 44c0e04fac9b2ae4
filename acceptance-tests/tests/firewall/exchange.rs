//! Sends one recorded request to the stand-in, and compares the answers.

use std::collections::{BTreeSet, HashMap};

use acceptance_tests::firewall::{Client, Firewall, Json, Key, Privilege};
use anyhow::{Context as _, Result, ensure};
use regex_lite::{Captures, Regex};
use serde::Deserialize;
use serde_json::{Value, json};

/// Put in place of a recorded value that no stand-in can share.
pub const ANYTHING: &str = "<anything>";

#[derive(Deserialize)]
pub struct Exchange {
    pub case: String,
    method: String,
    pub path: String,
    pub request: Json,
    pub status: u16,
    pub response: Json,
    saves: usize,
    #[serde(default = "admin")]
    auth: Option<String>,
    privileges: Option<Vec<String>>,
    /// The relevant lines of files afterwards, by path.
    #[serde(default)]
    pub rendered: HashMap<String, String>,
    location: Option<String>,
    request_content_type: Option<String>,
}

fn admin() -> Option<String> {
    Some("admin".to_owned())
}

pub struct Replay {
    uuid: Regex,
    /// Times, which differ from run to run.
    time: Regex,
    /// The stand-in's random uuids, ids and refids, by the recorded ones.
    uuids: HashMap<String, String>,
}

impl Replay {
    pub fn new() -> Result<Self> {
        Ok(Self {
            uuid: Regex::new(
                r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{14}\.\d{8}|\b[0-9a-f]{13}\b",
            )?,
            time: Regex::new(
                r"\t\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d+ \+0000|^\d{10}\.\d\d$|after \d+ ms",
            )?,
            uuids: HashMap::new(),
        })
    }

    pub fn exchange(&mut self, firewall: &Firewall, recorded: &Exchange) -> Result<()> {
        let key = match recorded.auth.as_deref() {
            None => None,
            Some("admin") => Some(firewall.admin()),
            Some("fake-key-admin:wrong") => Some(Key {
                secret: "wrong".to_owned(),
                ..firewall.admin()
            }),
            Some("fake-key-haproxy:fake-secret") => Some(firewall.key(&[Privilege::Haproxy])?),
            Some("fake-key-dnsmasq:fake-secret") => Some(firewall.key(&[Privilege::Dnsmasq])?),
            Some("fake-key-backup:fake-secret") => Some(firewall.key(&[Privilege::Backup])?),
            Some("fake-key-readonly:fake-secret") => {
                Some(firewall.key(&[Privilege::Haproxy, Privilege::ReadOnlyGroup])?)
            }
            Some("fake-key-probe:fake-secret") => {
                let held = |known: &Privilege| {
                    recorded
                        .privileges
                        .iter()
                        .flatten()
                        .any(|name| name == known.name())
                };
                Some(firewall.key(&Vec::from_iter(Privilege::GRANTS.into_iter().filter(held)))?)
            }
            Some(unknown) => Some(Key {
                key: unknown.to_owned(),
                secret: String::new(),
            }),
        };
        let body = match &recorded.request {
            Json::Plain(Value::Null) => recorded
                .request_content_type
                .as_ref()
                .map(|_| String::new()),
            Json::Plain(Value::String(malformed)) => Some(malformed.clone()),
            request => Some(self.translate(&serde_json::to_string(request)?)),
        };
        firewall.reset_counts();
        let client = Client {
            key,
            ..firewall.client()
        };
        let reply = client.send(
            &recorded.method,
            &self.translate(&recorded.path),
            body.as_deref(),
        )?;
        ensure!(
            reply.status == recorded.status,
            "status {} with {}",
            reply.status,
            reply.body
        );
        ensure!(
            // The log notes whether a call saved, and deleting a host with aliases saves twice.
            firewall.counts().saves == recorded.saves.min(1),
            "{:?} with {}",
            firewall.counts(),
            reply.body
        );
        let location = reply
            .head
            .lines()
            .find_map(|line| line.strip_prefix("location: "));
        ensure!(
            location == recorded.location.as_deref(),
            "redirects to {location:?}"
        );

        let ours =
            serde_json::from_str(&reply.body).unwrap_or_else(|_| Json::from(reply.body.as_str()));
        let text = |json: &Json, path| json.at(path).and_then(Json::text).unwrap_or_default();
        match (recorded.path.as_str(), recorded.status) {
            // The words are those of this machine's HAProxy; the verdict must be the same.
            ("/api/haproxy/service/configtest", 200) => {
                let (theirs, ours) = (text(&recorded.response, "result"), text(&ours, "result"));
                ensure!(
                    theirs.contains("[ALERT]") == ours.contains("[ALERT]"),
                    "the test says {ours:?}"
                );
                ensure!(
                    !theirs.trim().is_empty() || theirs == ours,
                    "the test says {ours:?}"
                );
            }
            ("/api/core/firmware/info", 200) => {
                for field in ["product_id", "product_version"] {
                    ensure!(
                        text(&ours, field) == text(&recorded.response, field),
                        "another {field}"
                    );
                }
            }
            ("/api/core/backup/download/this", 200) => {
                let start = |xml: &str| xml.lines().take(2).collect::<String>();
                ensure!(
                    start(&reply.body) == start(&recorded.response.text().unwrap_or_default()),
                    "another start"
                );
            }
            _ => self.compare(&recorded.response, &ours)?,
        }
        Ok(())
    }

    pub fn translate(&self, text: &str) -> String {
        let ours = |found: &Captures| {
            self.uuids
                .get(&found[0])
                .map_or(&found[0], String::as_str)
                .to_owned()
        };
        self.uuid.replace_all(text, ours).into_owned()
    }

    /// Pairs the uuids that neither side has shown before, and then wants the same text.
    fn same_text(&mut self, theirs: &str, ours: &str) -> Result<()> {
        for (theirs, ours) in self.uuid.find_iter(theirs).zip(self.uuid.find_iter(ours)) {
            if !self.uuids.values().any(|known| known == ours.as_str()) {
                self.uuids
                    .entry(theirs.as_str().to_owned())
                    .or_insert_with(|| ours.as_str().to_owned());
            }
        }
        let theirs = self.translate(theirs);
        ensure!(
            self.time.replace_all(&theirs, "\tTIME") == self.time.replace_all(ours, "\tTIME"),
            "{ours:?}, not {theirs:?}"
        );
        Ok(())
    }

    fn compare(&mut self, theirs: &Json, ours: &Json) -> Result<()> {
        match (theirs, ours) {
            (Json::Plain(Value::String(theirs)), Json::Plain(Value::String(ours))) => {
                self.same_text(theirs, ours)
            }
            (Json::List(theirs), Json::List(ours)) if theirs.len() == ours.len() => {
                self.compare_rows(theirs, ours)
            }
            // Items, links and the keys of validations: in order, since that is how their uuids are paired.
            (Json::Map(theirs), Json::Map(ours))
                if theirs.iter().any(|pair| self.uuid.is_match(&pair.0)) =>
            {
                ensure!(
                    theirs.len() == ours.len(),
                    "{} members, not {}",
                    ours.len(),
                    theirs.len()
                );
                theirs.iter().zip(ours).try_for_each(|(theirs, ours)| {
                    self.same_text(&theirs.0, &ours.0)?;
                    self.compare(&theirs.1, &ours.1)
                        .with_context(|| theirs.0.clone())
                })
            }
            (Json::Map(_), Json::Map(_)) => {
                if theirs.at("legacy").is_some() {
                    return self.compare(&legacy_rule(theirs), &legacy_rule(ours));
                }
                let (theirs, ours) = (members(theirs), members(ours));
                let names = |members: &HashMap<&str, _>| {
                    members
                        .keys()
                        .map(|key| key.to_string())
                        .collect::<BTreeSet<_>>()
                };
                ensure!(
                    names(&theirs) == names(&ours),
                    "one side lacks {:?}",
                    &names(&theirs) ^ &names(&ours)
                );
                theirs.iter().try_for_each(|(key, value)| match *key {
                    _ if value.text().is_some_and(|text| text == ANYTHING) => Ok(()),
                    _ => self
                        .compare(value, ours[key])
                        .with_context(|| key.to_string()),
                })
            }
            _ => {
                ensure!(theirs == ours, "{}, not {}", json!(ours), json!(theirs));
                Ok(())
            }
        }
    }

    /// Rows of the same name or sequence are sorted by their random uuids, so among those any order agrees.
    fn compare_rows(&mut self, theirs: &[Json], ours: &[Json]) -> Result<()> {
        let uuid = |row: &Json| row.at("uuid").and_then(Json::text);
        for (row, in_place) in theirs.iter().zip(ours) {
            let known = uuid(row).and_then(|uuid| self.uuids.get(&uuid).cloned());
            let is_it = |other: &&Json| match &known {
                Some(_) => uuid(other) == known,
                None => !self
                    .uuids
                    .values()
                    .any(|paired| uuid(other).as_ref() == Some(paired)),
            };
            let mut namesakes = ours.iter().filter(|other| {
                ["name", "sort_order"]
                    .into_iter()
                    .any(|key| other.at(key).is_some() && other.at(key) == in_place.at(key))
            });
            let ours = namesakes.find(is_it).unwrap_or(in_place);
            self.compare(row, ours)?;
        }
        Ok(())
    }
}

/// What decides which packets a rule outside the model matches, and where it stands.
fn legacy_rule(row: &Json) -> Json {
    let kept = "#priority sort_order is_automatic enabled action quick interface direction ipprotocol protocol source_net \
        source_port destination_net destination_port description";
    let entries = row
        .entries()
        .into_iter()
        .filter(|(key, _)| kept.split(' ').any(|kept| kept == *key));
    let text = |value: &Json| value.text().unwrap_or_default().into();
    // A rule is quick unless it says otherwise.
    let entries =
        entries.filter(|(key, value)| *key != "quick" || value.text().as_deref() != Some("1"));
    Json::Map(
        entries
            .map(|(key, value)| (key.to_owned(), text(value)))
            .collect(),
    )
}

/// Without the labels that the GUI shows.
fn members(object: &Json) -> HashMap<&str, &Json> {
    let option = object.at("selected").is_some();
    let label = |key: &str| {
        if option {
            key != "selected"
        } else {
            key.starts_with('%')
        }
    };
    object
        .entries()
        .into_iter()
        .filter(|(key, _)| !label(key))
        .collect()
}
