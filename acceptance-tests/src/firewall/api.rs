//! Routes a request, checks its key, and carries it out.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use super::config::{DOMAIN, HOST_NAME};
use super::json::Json;
use super::machine::Machine;
use super::routes::{self, Action, Endpoint, Route};
use super::settings::Controller;
use super::{Privilege, Quirks, Service, config_xml, hasync};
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
    let Some(Endpoint { route, privilege }) = routes::find(&machine.config, &parts, &quirks) else {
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
            Some(held) if !held.iter().any(|held| Some(held.name()) == privilege) => {
                return Ok(Answer::denied(403, "Forbidden"));
            }
            Some(held) => {
                held.contains(&Privilege::ReadOnlyGroup)
                    || (held.contains(&Privilege::ReadOnly) && machine.config.modern())
            }
        },
    };
    if request.empty_json {
        return Ok(Answer::denied(400, "Invalid JSON syntax"));
    }
    // configd ends the output of every script with two more newlines.
    let output = |key: &str, text: String| Answer::ok(json!({ key: text + "\n\n" }));
    let arguments = &parts[3..];
    Ok(match route {
        Route::Settings(service, action) => {
            let call = ModelCall {
                service,
                action,
                arguments,
                read_only,
            };
            call.carry_out(shared, machine, &quirks, request)?
        }
        Route::Status(service) => status(&mut machine, service),
        Route::Activate(Service::Filter | Service::PortForward) if !request.post => {
            Answer::ok(json!({ "status": "error" }))
        }
        Route::Activate(_) | Route::PeerRestart if !request.post => {
            Answer::ok(json!({ "status": "failed" }))
        }
        Route::Activate(service) => {
            if let (Service::Haproxy, Some(delay)) = (service, quirks.slow_reload) {
                drop(machine);
                std::thread::sleep(delay);
                machine = lock(shared);
            }
            activate(&mut machine, service, &quirks, request)?
        }
        Route::Configtest => {
            let machine = &mut *machine;
            machine.haproxy.stage(&machine.config)?;
            output("result", machine.haproxy.test(&machine.network)?.1)
        }
        Route::CertificateDiff => certificate_diff(&mut machine, request),
        Route::ProcessInfo => Answer::ok(machine.haproxy.info()),
        Route::Interfaces => Answer::ok(machine.network.interfaces.info()),
        Route::SystemInformation => Answer::ok(json!({
            "name": format!("{HOST_NAME}.{DOMAIN}"),
            "versions": [format!("OPNsense {}-amd64", machine.config.release.version())],
            "updates": "Click to check for updates.",
        })),
        Route::PeerVersion => {
            drop(machine);
            Answer::ok(hasync::version(shared))
        }
        Route::PeerRestart => {
            drop(machine);
            Answer::ok(hasync::restart(shared, arguments.first().unwrap_or(&""))?)
        }
        Route::Diff => output("response", machine.haproxy.diff()?),
        Route::Staged => output("response", machine.haproxy.staged()),
        Route::Backup if arguments != ["this"] => Answer::ok(""),
        Route::Backup => Answer::ok(
            machine
                .config_xml
                .clone()
                .unwrap_or_else(|| config_xml::render(&machine.config)),
        ),
        Route::Firmware => Answer::ok(
            json!({ "product_id": "opnsense", "product_version": machine.config.release.version() }),
        ),
    })
}

struct ModelCall<'a> {
    service: Service,
    action: Action,
    arguments: &'a [&'a str],
    read_only: bool,
}

impl ModelCall<'_> {
    fn carry_out<'m>(
        self,
        shared: &'m Mutex<Machine>,
        mut machine: MutexGuard<'m, Machine>,
        quirks: &Quirks,
        request: &Request,
    ) -> Result<Answer> {
        let mut controller = Controller {
            config: machine.config.clone(),
            service: self.service,
            gui: machine.packet_filter.gui,
            quirks,
            request,
            retired_addresses: Vec::new(),
        };
        let answer = controller.run(self.action, self.arguments)?;
        if !answer.saved {
            return Ok(answer);
        }
        if self.read_only {
            let modern = controller.config.modern();
            let message = "User readonly-api denied for write access (user-config-readonly set)";
            return Ok(Answer::refusal(
                modern,
                if modern { "General access" } else { "" },
                message,
            ));
        }
        if let Some(delay) = quirks.slow_writes {
            drop(machine);
            std::thread::sleep(delay);
            machine = lock(shared);
        }
        machine.earlier_config = Some(std::mem::replace(&mut machine.config, controller.config));
        machine.config.derive(self.service);
        machine
            .network
            .interfaces
            .retired
            .extend(controller.retired_addresses);
        Ok(answer)
    }
}

fn activate(
    machine: &mut Machine,
    service: Service,
    quirks: &Quirks,
    request: &Request,
) -> Result<Answer> {
    let last = match request.caller {
        Caller::Hand => None,
        _ => machine.reloaded.insert(service, Instant::now()),
    };
    let too_soon = last.is_some_and(|last| last.elapsed() < Duration::from_secs(2));
    machine.reconfigure(service)?;
    if quirks.fragile_reload && too_soon {
        machine.stop(service);
    }
    let applied = matches!(service, Service::Filter | Service::PortForward);
    Ok(Answer::ok(
        json!({ "status": if applied { "OK\n\n" } else { "ok" } }),
    ))
}

fn status(machine: &mut Machine, service: Service) -> Answer {
    let status = match (machine.running(service), machine.config[service].enabled()) {
        (true, _) => "running",
        (false, true) => "stopped",
        (false, false) => "disabled",
    };
    let widget =
        json!({ "caption_restart": "Restart", "caption_start": "Start", "caption_stop": "Stop" });
    Answer::ok(json!({ "status": status, "widget": widget }))
}

/// The answer is empty where upstream's script fails: without a page, or without a process to ask.
fn certificate_diff(machine: &mut Machine, request: &Request) -> Answer {
    if !request.post {
        return Answer::ok(json!({ "status": "unavailable" }));
    }
    let number = |name| request.parameter(name)?.parse::<i64>().ok();
    let rows = machine.haproxy.certificate_diff(&machine.config);
    let (Some(rows), Some(size), Some(current)) = (rows, number("rowCount"), number("current"))
    else {
        return Answer::ok("");
    };
    let count = |number: i64| usize::try_from(number).unwrap_or_default();
    let page: Vec<_> = rows
        .iter()
        .skip(count(size).saturating_mul(count(current).saturating_sub(1)))
        .take(count(size))
        .collect();
    Answer::ok(json!({ "rows": page, "total": rows.len(), "rowCount": size, "current": current }))
}
