//! How the saved certificates of each frontend differ from those that the running HAProxy has loaded.

use serde_json::{Value, json};

use super::config::Config;
use super::haproxy_routing::{SSL_DIR, certificate_files};
use super::{Service, trust};
use crate::text;

/// A row for each frontend that differs. `loaded` is the certificate files as the process found them.
pub fn rows(config: &Config, loaded: &[(String, String)]) -> Vec<Value> {
    let saved = certificate_files(config);
    let mut rows = Vec::new();
    for frontend in config[Service::Haproxy].items("frontend") {
        let (id, default) = (frontend.get("id"), frontend.get("ssl_default_certificate"));
        let list = format!("{id}.certlist");
        let Some(wanted) = listed(&saved, &list) else {
            continue;
        };
        let served = listed(loaded, &list).unwrap_or_default();
        // The default is the first of a list, so only another default makes the order count.
        let reordered = !default.is_empty()
            && wanted.first().map(|file| file.0) != served.first().map(|file| file.0);
        let only_in = |these: &[(&str, &str)], those: &[(&str, &str)]| {
            let files = these
                .iter()
                .filter(|(path, _)| reordered || !those.iter().any(|other| other.0 == *path));
            Vec::from_iter(
                files.map(|(path, pem)| json!({ "certfile": path, "meta": trust::identity(pem) })),
            )
        };
        let (add, remove) = (only_in(&wanted, &served), only_in(&served, &wanted));
        let changed = wanted
            .iter()
            .filter(|(path, pem)| differs(pem, file(loaded, path)));
        let update = Vec::from_iter(changed.map(
            |(path, pem)| json!({ "certfile": path, "pem": pem, "meta": trust::identity(pem) }),
        ));
        let total = add.len() + remove.len() + update.len();
        if total > 0 && frontend.on("enabled") {
            rows.push(json!({
                "id": id, "frontend_id": id, "frontend_name": frontend.get("name"), "path": format!("{SSL_DIR}{list}"),
                "add_count": add.len(), "remove_count": remove.len(), "update_count": update.len(), "total_count": total,
                "add": add, "remove": remove, "update": update,
            }));
        }
    }
    rows
}

/// Only the serial and the names are compared, and upstream cuts a loaded name off at a colon.
fn differs(saved: &str, loaded: Option<&str>) -> bool {
    let saved = trust::identity(saved).unwrap_or_default();
    let cut_off = ["Subject", "Issuer"]
        .iter()
        .any(|name| text(&saved[name]).contains(':'));
    cut_off || loaded.and_then(trust::identity) != Some(saved)
}

fn file<'a>(files: &'a [(String, String)], path: &str) -> Option<&'a str> {
    let found = files
        .iter()
        .find(|(name, _)| name == path.trim_start_matches(SSL_DIR));
    found.map(|(_, text)| text.as_str())
}

/// The path and the text of each certificate in a list.
fn listed<'a>(files: &'a [(String, String)], list: &str) -> Option<Vec<(&'a str, &'a str)>> {
    let paths = file(files, list)?.lines();
    paths.map(|path| Some((path, file(files, path)?))).collect()
}
