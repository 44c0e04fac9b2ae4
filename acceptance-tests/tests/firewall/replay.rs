//! The stand-in against what OPNsense's own code answered and rendered.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use acceptance_tests::firewall::{
    Client, Firewall, Json, Key, Options, Privilege, Release, Service,
};
use acceptance_tests::{Context, Scenario, scenarios, upstream_file};
use anyhow::{Context as _, Result, ensure};
use regex_lite::{Captures, Regex};
use serde::Deserialize;
use serde_json::{Value, json};
use xml::reader::{EventReader, XmlEvent};

pub fn all() -> Vec<Scenario> {
    scenarios![
        haproxy_25_7,
        haproxy_26_7,
        dnsmasq_25_7,
        dnsmasq_26_7,
        an_okd_balancer_is_rendered_byte_for_byte
    ]
}

fn haproxy_25_7(_: &Context) -> Result<()> {
    replay("haproxy-25.7", Release::V25_7, 274)
}

fn haproxy_26_7(_: &Context) -> Result<()> {
    replay("haproxy-26.7", Release::V26_7, 274)
}

fn dnsmasq_25_7(_: &Context) -> Result<()> {
    replay("dnsmasq-25.7", Release::V25_7, 137)
}

fn dnsmasq_26_7(_: &Context) -> Result<()> {
    replay("dnsmasq-26.7", Release::V26_7, 136)
}

#[derive(Deserialize)]
struct Exchange {
    case: String,
    method: String,
    path: String,
    request: Json,
    status: u16,
    response: Json,
    saves: usize,
    #[serde(default = "admin")]
    auth: Option<String>,
    location: Option<String>,
    request_content_type: Option<String>,
}

fn admin() -> Option<String> {
    Some("admin".to_owned())
}

fn replay(name: &str, release: Release, expected: usize) -> Result<()> {
    let recording = fs::read_to_string(upstream_file(&format!("opnsense/{name}.jsonl"))?)?;
    let firewall = Firewall::start_with(Options {
        release,
        ..Options::default()
    })?;
    // The recording was made with no daemon running.
    firewall.stop(Service::Dnsmasq)?;
    let mut replay = Replay {
        uuid: Regex::new("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")?,
        time: Regex::new(r"\t\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d+ \+0000")?,
        uuids: HashMap::new(),
    };
    let (mut agreed, mut differences) = (0, Vec::new());
    for line in recording.lines() {
        let exchange: Exchange = serde_json::from_str(line)?;
        if exchange.path == "/api/dnsmasq/leases/search" {
            continue;
        }
        match replay.exchange(&firewall, &exchange) {
            Ok(()) => agreed += 1,
            Err(error) => differences.push(format!("{}: {error:#}", exchange.case)),
        }
    }
    ensure!(
        differences.is_empty(),
        "{} exchanges differ:\n{}",
        differences.len(),
        differences.join("\n")
    );
    ensure!(
        agreed == expected,
        "{agreed} exchanges were compared, not {expected}"
    );
    Ok(())
}

struct Replay {
    uuid: Regex,
    time: Regex,
    /// The stand-in's random uuids, by the recorded ones.
    uuids: HashMap<String, String>,
}

impl Replay {
    fn exchange(&mut self, firewall: &Firewall, recorded: &Exchange) -> Result<()> {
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
                Some(firewall.key(&[Privilege::Haproxy, Privilege::ReadOnly])?)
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
            firewall.counts().saves == recorded.saves,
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

    fn translate(&self, text: &str) -> String {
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
                    "id" => Ok(()),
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

    /// Rows of the same name are sorted by their random uuids, so among those any order agrees.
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
                other.at("name").is_some() && other.at("name") == in_place.at("name")
            });
            let ours = namesakes.find(is_it).unwrap_or(in_place);
            self.compare(row, ours)?;
        }
        Ok(())
    }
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

fn an_okd_balancer_is_rendered_byte_for_byte(_: &Context) -> Result<()> {
    let config = fs::read(upstream_file("opnsense/okd-config.xml")?)?;
    let expected = fs::read_to_string(upstream_file("opnsense/okd-haproxy.conf")?)?;
    let (mut path, mut uuid) = (Vec::<String>::new(), String::new());
    let (mut general, mut items) = (json!({}), Vec::<(String, String, Value)>::new());
    for event in EventReader::new(&config[..]) {
        match event? {
            XmlEvent::StartElement {
                name, attributes, ..
            } => {
                path.push(name.local_name);
                uuid = attributes
                    .into_iter()
                    .find(|a| a.name.local_name == "uuid")
                    .map_or(uuid, |a| a.value);
            }
            XmlEvent::EndElement { .. } => drop(path.pop()),
            _ if path.get(2).is_none_or(|section| section != "HAProxy") => continue,
            XmlEvent::Characters(text) => match (&path[3..], items.last_mut()) {
                ([group, field], _) if group == "general" => general[field] = json!(text),
                ([_, kind, field], Some(item)) if item.0 == *kind => item.2[field] = json!(text),
                _ => {}
            },
            _ => {}
        }
        // An empty element has no text event, and must still clear its default.
        if let [_, _, section, _, kind, field] = &path[..]
            && section == "HAProxy"
        {
            if items.last().is_none_or(|item| item.1 != uuid) {
                items.push((kind.clone(), uuid.clone(), json!({})));
            }
            if let Some(item) = items
                .last_mut()
                .filter(|item| item.0 == *kind && item.2[field].is_null())
            {
                item.2[field] = json!("");
            }
        }
    }

    // The expected file comes from the template of 25.7's plugin.
    let firewall = Firewall::start_with(Options {
        release: Release::V25_7,
        ..Options::default()
    })?;
    firewall.configure(Service::Haproxy, json!({ "general": general }))?;
    for wanted in ["server", "healthcheck", "backend", "frontend"] {
        for (kind, uuid, fields) in items.iter().filter(|item| item.0 == wanted) {
            firewall.set(Service::Haproxy, kind, uuid, fields.clone())?;
        }
    }
    firewall.activate(Service::Haproxy)?;
    let live = firewall.live_config(Service::Haproxy);
    ensure!(live == expected, "it renders:\n{live}");
    ensure!(
        firewall.server_states()?.len() == 32,
        "the real HAProxy has {:?}",
        firewall.server_states()
    );
    Ok(())
}
