//! Ending TLS on the firewall, and redirecting to it.

use super::spec::{Mode, Service};
use harmony_opnsense::haproxy::routing::custom_rule;
use harmony_opnsense::haproxy::{Bind, FRONTEND, RULES, item};
use harmony_opnsense::{DesiredItem, Item, KeyedItem, Mark};
use std::fmt;
use std::str::FromStr;
use tfplugin::{Diagnostic, Parsed};

/// The last word in the path of a service's second frontend, and of that frontend's rule.
pub const REDIRECT: &str = "redirect";
/// The same for the rule that tells the servers that the client used TLS.
const FORWARDED_PROTO: &str = "proto";

/// The id by which the firewall's settings refer to a certificate.
pub struct Refid(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "It is not a certificate's refid, which is 13 hexadecimal digits. Use the `refid` of a harmony_opnsense_certificate, \
     or that of another certificate on the firewall."
)]
pub struct BadRefid;

impl FromStr for Refid {
    type Err = BadRefid;
    fn from_str(text: &str) -> Result<Self, BadRefid> {
        let is_refid = text.len() == 13 && text.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'));
        is_refid.then(|| Self(text.to_owned())).ok_or(BadRefid)
    }
}

impl fmt::Display for Refid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn redirects_to_tls(
    redirects: &[Parsed<Bind>],
    binds: &[Parsed<Bind>],
) -> Result<(), Diagnostic> {
    let has_one_port = binds.iter().all(|bind| bind.port == binds[0].port);
    if redirects.is_empty() || has_one_port || binds.iter().any(|bind| bind.port == 443) {
        return Ok(());
    }
    let detail =
        "`bind` has several ports and none is 443, so it is not clear where to redirect to.";
    Diagnostic::invalid("redirect_from", detail)
}

/// Gives a frontend the service's certificates. Without any, its TLS settings are left to others.
pub fn offload(frontend: DesiredItem, service: &Service) -> DesiredItem {
    let Some(first) = service.certificates.first() else {
        return frontend;
    };
    let frontend = frontend
        .with_flag("ssl_enabled", true)
        .with_list("ssl_certificates", &service.certificates)
        .with("ssl_default_certificate", first);
    match service.mode {
        Mode::Http => frontend,
        // The frontend would agree on HTTP/2 with a client, for servers that may not speak it.
        Mode::Tcp => frontend.with_flag("http2Enabled", false),
    }
}

pub fn forwarded_proto(owner: &str, service: &Service) -> Option<DesiredItem> {
    let line = "http-request set-header X-Forwarded-Proto https";
    (service.mode == Mode::Http && !service.certificates.is_empty())
        .then(|| custom_rule(owner, &[&service.name, FORWARDED_PROTO], line))
}

/// The frontend that redirects to the service, and its rule.
pub fn redirect(owner: &str, service: &Service) -> Vec<DesiredItem> {
    if service.redirect_from.is_empty() {
        return Vec::new();
    }
    let port = match service.bind.first() {
        Some(first) if service.bind.iter().all(|bind| bind.port != 443) => {
            format!(":{}", first.port)
        }
        _ => String::new(),
    };
    // HAProxy redirects before it picks a backend, so the ACME plugin's rule would never see its challenge.
    let line = format!(
        "http-request redirect location https://%[req.hdr(host),host_only]{port}%[pathq] code 301 \
         unless {{ path_beg /.well-known/acme-challenge/ }}"
    );
    let path = [&service.name, REDIRECT];
    let rule = custom_rule(owner, &path, &line);
    let frontend = item(&FRONTEND, owner, &path)
        .with_flag("enabled", true)
        .with_list("bind", &service.redirect_from)
        .with("mode", "http")
        .linking(RULES, [&rule]);
    vec![rule, frontend]
}

/// The refids for `certificates`, with the default first. Offloading that was set up by hand stays out of the arguments.
pub fn certificates<'a>(
    service: &str,
    frontend: &'a Item,
    found: &[KeyedItem<'_>],
) -> Vec<&'a str> {
    let key = custom_rule("", &[service, FORWARDED_PROTO], "").key;
    let is_ours = match frontend.get("mode") {
        "http" => found.iter().any(|keyed| keyed.key == key),
        _ => Mark::on(frontend).is_some() && frontend.get("http2Enabled") == "0",
    };
    let mut refids: Vec<_> = frontend.list("ssl_certificates").collect();
    refids.retain(|_| is_ours && frontend.get("ssl_enabled") == "1");
    refids.sort_by_key(|refid| *refid != frontend.get("ssl_default_certificate"));
    refids
}
