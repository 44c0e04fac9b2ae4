//! Routes a request, checks its key, and carries it out.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use super::dnsmasq::Dnsmasq;
use super::haproxy::Haproxy;
use super::json::Json;
use super::model::Model;
use super::network::Network;
use super::settings::{Action, Controller};
use super::{Privilege, Quirks, Release, Service, Spelling, config_xml};
use crate::lock;

pub enum Caller {
    /// A test's own edit, which needs no key and meets no quirk.
    Hand,
    Anonymous,
    /// `key:secret`.
    Key(String),
}

pub struct Request {
    pub caller: Caller,
    pub post: bool,
    /// Without `/api/`.
    pub path: String,
    pub query: String,
    /// Null unless it was JSON and said so.
    pub body: Json,
    /// It said that it was JSON, and was empty.
    pub empty_json: bool,
}

impl Request {
    pub fn parameter(&self, name: &str) -> Option<String> {
        let in_query = || form_urlencoded::parse(self.query.as_bytes()).find(|pair| pair.0 == name);
        self.body
            .at(name)
            .and_then(Json::text)
            .or_else(|| Some(in_query()?.1.into_owned()))
    }
}

pub struct Answer {
    pub status: u16,
    /// A string is sent as it is, and anything else as JSON.
    pub body: Json,
    pub saved: bool,
}

impl Answer {
    pub fn new(status: u16, body: impl Into<Json>) -> Self {
        Self {
            status,
            body: body.into(),
            saved: false,
        }
    }

    pub fn ok(body: impl Into<Json>) -> Self {
        Self::new(200, body)
    }

    pub fn unexpected() -> Self {
        Self::new(
            500,
            json!({ "errorMessage": "Unexpected error, check log for details" }),
        )
    }

    pub fn refusal(modern: bool, title: &str, message: &str) -> Self {
        let mut body = json!({ "errorMessage": message, "errorTitle": title });
        if modern {
            body["errorLevel"] = json!("error");
        }
        Self::new(500, body)
    }

    fn denied(status: u16, message: &str) -> Self {
        Self::new(status, json!({ "status": status, "message": message }))
    }
}

#[derive(Clone, Copy)]
enum Route {
    Settings(Service, Action),
    Status(Service),
    Reconfigure(Service),
    Configtest,
    Diff,
    Staged,
    Backup,
    Firmware,
}

impl Route {
    fn privilege(self) -> Privilege {
        match self {
            Self::Settings(Service::Dnsmasq, _)
            | Self::Status(Service::Dnsmasq)
            | Self::Reconfigure(Service::Dnsmasq) => Privilege::Dnsmasq,
            Self::Backup => Privilege::Backup,
            Self::Firmware => Privilege::Firmware,
            _ => Privilege::Haproxy,
        }
    }
}

/// Everything behind the API.
pub struct Machine {
    pub release: Release,
    /// By `Service`. Together they are `config.xml`.
    pub models: [Model; 2],
    pub users: HashMap<String, Vec<Privilege>>,
    pub quirks: Quirks,
    pub network: Network,
    pub haproxy: Haproxy,
    pub dnsmasq: Dnsmasq,
    pub config_xml: Option<String>,
    pub reloaded: [Option<Instant>; 2],
}

impl Machine {
    pub fn model(&self, service: Service) -> &Model {
        &self.models[service as usize]
    }

    pub fn running(&mut self, service: Service) -> bool {
        match service {
            Service::Haproxy => self.haproxy.running(),
            Service::Dnsmasq => self.dnsmasq.running(),
        }
    }

    pub fn stop(&mut self, service: Service) {
        match service {
            Service::Haproxy => self.haproxy.stop(),
            Service::Dnsmasq => self.dnsmasq.stop(),
        }
    }

    pub fn reconfigure(&mut self, service: Service) -> Result<()> {
        let model = &self.models[service as usize];
        match service {
            Service::Haproxy => self
                .haproxy
                .reconfigure(model, &self.network, self.quirks.web_gui),
            Service::Dnsmasq => {
                self.dnsmasq
                    .reconfigure(model, &self.network, self.quirks.dnsmasq_stays_down)
            }
        }
    }

    fn route(&self, parts: &[&str], quirks: &Quirks) -> Option<Route> {
        let [module, controller, action, arguments @ ..] = parts else {
            return None;
        };
        let misspelt = match quirks.spelling {
            Spelling::Both => false,
            Spelling::CamelCase => action.contains('_'),
            Spelling::SnakeCase => action.contains(char::is_uppercase),
        };
        let service = match (*module, *controller, *action) {
            _ if misspelt => return None,
            ("core", "backup", "download") => return Some(Route::Backup),
            ("core", "firmware", "info" | "status") => return Some(Route::Firmware),
            ("haproxy", ..) if !quirks.plugin_missing => Service::Haproxy,
            ("dnsmasq", ..) if self.release != Release::V25_1 => Service::Dnsmasq,
            _ => return None,
        };
        Some(
            match (
                service,
                *controller,
                action.replace('_', "").to_lowercase().as_str(),
            ) {
                (_, "settings", name) => Route::Settings(
                    service,
                    Action::find(self.model(service), name, !arguments.is_empty())?,
                ),
                (_, "service", "status") => Route::Status(service),
                (_, "service", "reconfigure") => Route::Reconfigure(service),
                (Service::Haproxy, "service", "configtest") => Route::Configtest,
                (Service::Haproxy, "export", "diff") => Route::Diff,
                (Service::Haproxy, "export", "config") => Route::Staged,
                _ => return None,
            },
        )
    }

    fn status(&mut self, service: Service) -> Answer {
        let idle = if self.model(service).enabled() {
            "stopped"
        } else {
            "disabled"
        };
        let status = if self.running(service) {
            "running"
        } else {
            idle
        };
        let widget = json!({ "caption_restart": "Restart", "caption_start": "Start", "caption_stop": "Stop" });
        Answer::ok(json!({ "status": status, "widget": widget }))
    }
}

/// Fails only if the stand-in itself does.
pub fn answer(shared: &Mutex<Machine>, request: &Request) -> Result<Answer> {
    let mut machine = lock(shared);
    let quirks = if matches!(request.caller, Caller::Hand) {
        Quirks::default()
    } else {
        machine.quirks.clone()
    };
    if quirks.login_redirect {
        return Ok(Answer::new(302, ""));
    }
    let parts: Vec<_> = request.path.trim_end_matches('/').split('/').collect();
    let Some(route) = machine.route(&parts, &quirks) else {
        return Ok(Answer::new(
            404,
            json!({ "errorMessage": "Endpoint not found" }),
        ));
    };
    let read_only = match &request.caller {
        Caller::Hand => false,
        Caller::Anonymous => return Ok(Answer::new(302, "")),
        Caller::Key(key) => match machine.users.get(key) {
            None => return Ok(Answer::denied(401, "Authentication Failed")),
            Some(held) if !held.contains(&route.privilege()) => {
                return Ok(Answer::denied(403, "Forbidden"));
            }
            Some(held) => held.contains(&Privilege::ReadOnly),
        },
    };
    if request.empty_json {
        return Ok(Answer::denied(400, "Invalid JSON syntax"));
    }
    // configd ends the output of every script with two more newlines.
    let output = |key: &str, text: String| Answer::ok(json!({ key: text + "\n\n" }));
    Ok(match route {
        Route::Settings(service, action) => {
            let mut controller = Controller {
                model: machine.model(service).clone(),
                quirks: &quirks,
                request,
            };
            let answer = controller.run(action, parts.get(3).unwrap_or(&""))?;
            if answer.saved && read_only {
                let modern = controller.model.modern();
                let message =
                    "User readonly-api denied for write access (user-config-readonly set)";
                return Ok(Answer::refusal(
                    modern,
                    if modern { "General access" } else { "" },
                    message,
                ));
            }
            if let (true, Some(delay)) = (answer.saved, quirks.slow_writes) {
                let read = machine.models.clone();
                drop(machine);
                std::thread::sleep(delay);
                machine = lock(shared);
                machine.models = read;
            }
            if answer.saved {
                machine.models[service as usize] = controller.model;
            }
            answer
        }
        Route::Status(service) => machine.status(service),
        Route::Reconfigure(_) if !request.post => Answer::ok(json!({ "status": "failed" })),
        Route::Reconfigure(service) => {
            let last = match request.caller {
                Caller::Hand => None,
                _ => machine.reloaded[service as usize].replace(Instant::now()),
            };
            let too_soon = last.is_some_and(|last| last.elapsed() < Duration::from_secs(2));
            machine.reconfigure(service)?;
            if quirks.fragile_reload && too_soon {
                machine.stop(service);
            }
            Answer::ok(json!({ "status": "ok" }))
        }
        Route::Configtest => {
            machine.haproxy.stage(machine.model(Service::Haproxy))?;
            output("result", machine.haproxy.test(&machine.network)?.1)
        }
        Route::Diff => output("response", machine.haproxy.diff()?),
        Route::Staged => output("response", machine.haproxy.staged()),
        Route::Backup if parts[3..] != ["this"] => Answer::ok(""),
        Route::Backup => Answer::ok(
            machine
                .config_xml
                .clone()
                .unwrap_or_else(|| config_xml::render(&machine.models)),
        ),
        Route::Firmware => Answer::ok(
            json!({ "product_id": "opnsense", "product_version": machine.release.version() }),
        ),
    })
}
