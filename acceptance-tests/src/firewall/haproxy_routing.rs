//! The lines of `haproxy.conf` for offload, conditions and rules, and the certificate files that they name.

use super::config::Config;
use super::model::{Item, Model};
use super::{Service, trust};

pub const SSL_DIR: &str = "/tmp/haproxy/ssl/";

/// The conditions whose value is a pattern, with what they fetch.
const FETCHES: [(&str, &str); 15] = [
    ("hdr", "hdr(host)"),
    ("hdr_beg", "hdr_beg(host)"),
    ("hdr_end", "hdr_end(host)"),
    ("hdr_reg", "hdr_reg(host)"),
    ("hdr_sub", "hdr_sub(host)"),
    ("path", "path"),
    ("path_beg", "path_beg"),
    ("path_end", "path_end"),
    ("path_reg", "path_reg"),
    ("ssl_fc_sni", "ssl_fc_sni"),
    ("ssl_sni", "req.ssl_sni"),
    ("ssl_sni_beg", "req.ssl_sni -m beg"),
    ("ssl_sni_end", "req.ssl_sni -m end"),
    ("ssl_sni_reg", "req.ssl_sni -m reg"),
    ("ssl_sni_sub", "req.ssl_sni -m sub"),
];

/// What follows the options of a `bind`.
pub fn offload(model: &Model, frontend: &Item) -> String {
    if !frontend.on("ssl_enabled") {
        return String::new();
    }
    let protocols = frontend
        .list("advertised_protocols")
        .filter(|protocol| *protocol != "h3");
    let protocols = protocols
        .collect::<Vec<_>>()
        .join(",")
        .replace("http10", "http/1.0")
        .replace("http11", "http/1.1");
    let alpn = match (
        frontend.on("http2Enabled") && !protocols.is_empty(),
        model.modern(),
    ) {
        (true, true) => format!(" alpn {protocols}"),
        (true, false) => format!("alpn {protocols}"),
        (false, true) => "no-alpn ".to_owned(),
        (false, false) => "no-alpn".to_owned(),
    };
    let list = match frontend.get("ssl_certificates") {
        "" => String::new(),
        _ => format!("crt-list {SSL_DIR}{}.certlist", frontend.get("id")),
    };
    let custom = frontend.get("ssl_customOptions");
    format!("{} {alpn} {list} ", format!("ssl {custom}").trim_end())
}

/// Each file of [`SSL_DIR`], by its name. A certificate that is gone is left out.
pub fn certificate_files(config: &Config) -> Vec<(String, String)> {
    let mut files = Vec::new();
    for frontend in config[Service::Haproxy]
        .items("frontend")
        .iter()
        .filter(|frontend| frontend.on("ssl_enabled"))
    {
        let default = frontend.get("ssl_default_certificate");
        let others = frontend
            .list("ssl_certificates")
            .filter(|refid| *refid != default);
        let mut list = String::new();
        for refid in frontend.list("ssl_default_certificate").chain(others) {
            if let Some(bundle) = trust::bundle(config, refid) {
                files.push((format!("{refid}.pem"), bundle));
                list += &format!("{SSL_DIR}{refid}.pem\n");
            }
        }
        files.push((format!("{}.certlist", frontend.get("id")), list));
    }
    files
}

/// The conditions of a proxy's rules, each once, and then the rules in their order.
pub fn rules(model: &Model, proxy: &Item) -> String {
    let (condition_title, rule_title) = if model.modern() {
        ("CONDITION", "RULE")
    } else {
        ("ACL", "ACTION")
    };
    let (mut conditions, mut rules, mut seen) = (String::new(), String::new(), Vec::new());
    for action in proxy
        .list("linkedActions")
        .filter_map(|uuid| model.find("action", uuid))
    {
        let mut tests = Vec::new();
        for acl in action
            .list("linkedAcls")
            .filter_map(|uuid| model.find("acl", uuid))
        {
            let (name, id) = (acl.get("name"), acl.get("id"));
            // A rule names even a condition that is left out, which fails the configuration test.
            tests.push(format!(
                "{}acl_{id}",
                if acl.on("negate") { "!" } else { "" }
            ));
            if !seen.contains(&id) {
                seen.push(id);
                conditions += &match condition(model, acl) {
                    Some(test) => {
                        format!("    # {condition_title}: {name}\n    acl acl_{id} {test}\n")
                    }
                    None => format!(
                        "    # ERROR: missing parameters\n    # {condition_title} INVALID: {name} ({})\n",
                        acl.uuid
                    ),
                };
            }
        }
        let name = action.get("name");
        rules += &match statement(model, action) {
            _ if action.get("enabled") == "0" => format!("    # {rule_title} (DISABLED): {name}\n"),
            None => {
                format!("    # ERROR: missing parameters\n    # {rule_title} INVALID: {name}\n")
            }
            Some(statement) if tests.is_empty() => {
                let note = if model.modern() {
                    ""
                } else {
                    "    # NOTE: actions with no ACLs/conditions will always match\n"
                };
                format!("    # {rule_title}: {name}\n{note}    {statement} \n")
            }
            Some(statement) => {
                let tests = tests.join(if action.get("operator") == "or" {
                    " || "
                } else {
                    " "
                });
                format!(
                    "    # {rule_title}: {name}\n    {statement} {} {tests}\n",
                    action.get("testType")
                )
            }
        };
    }
    if rules.is_empty() {
        rules
    } else {
        format!("{conditions}\n{rules}")
    }
}

fn condition(model: &Model, acl: &Item) -> Option<String> {
    let expression = acl.get("expression");
    let value = acl.get(expression);
    let case = if acl.on("caseSensitive") { "" } else { " -i" };
    Some(
        match (
            expression,
            FETCHES.iter().find(|fetch| fetch.0 == expression),
        ) {
            // Plugin 5 writes a condition without a pattern, which never matches.
            (_, Some((_, fetch))) if model.modern() || !value.is_empty() => {
                format!("{fetch}{case} {value}").trim_end().to_owned()
            }
            _ if value.is_empty() => return None,
            ("custom_acl", _) => value.to_owned(),
            ("src", _) => format!("src {value}"),
            ("ssl_hello_type", _) => {
                format!("req.ssl_hello_type {}", value.trim_start_matches('x'))
            }
            _ => format!("stand-in-cannot-render-{expression}"),
        },
    )
}

fn statement(model: &Model, action: &Item) -> Option<String> {
    let value = |field| Some(action.get(field)).filter(|value| !value.is_empty());
    Some(match action.get("type") {
        "use_backend" => format!(
            "use_backend {}",
            model
                .find("backend", action.get("use_backend"))?
                .get("name")
        ),
        "custom" => value("custom")?.to_owned(),
        "tcp-request_inspect-delay" => format!(
            "tcp-request inspect-delay {}",
            value("tcp_request_inspect_delay")?
        ),
        "tcp-request_content_accept" => "tcp-request content accept".to_owned(),
        "http-request_redirect" => {
            format!("http-request redirect {}", value("http_request_redirect")?)
        }
        phase @ ("tcp-request" | "http-request") => {
            let part = |name| action.get(&format!("{}_{name}", phase.replace('-', "_")));
            format!(
                "{phase} {} {}",
                part("action").replace('_', " "),
                part("option")
            )
            .trim_end()
            .to_owned()
        }
        other => format!("stand-in-cannot-render-{other}"),
    })
}
