//! Finds what a path asks for, and the privilege that it needs.

use super::config::Config;
use super::model::Model;
use super::schema::{Directive, Kind};
use super::{Privilege, Quirks, Release, Service, Spelling};

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Get,
    Search,
    Add,
    Set,
    Delete,
    Toggle,
}

/// What a model's controller does.
#[derive(Clone, Copy)]
pub enum Action {
    GetModel,
    SetModel,
    Item {
        verb: Verb,
        kind: &'static str,
        noun: &'static str,
    },
}

impl Action {
    /// `name` is in lowercase and without underscores.
    fn find(model: &Model, name: &str, has_argument: bool) -> Option<Self> {
        let plural = model.schema.directives.word("plural");
        let for_noun = |kind: &Kind, noun: &'static str| {
            let verb = match name.strip_suffix(noun) {
                _ if name == format!("search{noun}{plural}") => Verb::Search,
                Some("get") => Verb::Get,
                Some("add") => Verb::Add,
                // Where the verbs are bare, this also hides the whole-model `set`.
                Some("set") if has_argument || noun.is_empty() => Verb::Set,
                Some("del") if has_argument => Verb::Delete,
                Some("toggle") if has_argument && kind.directives.has("toggle") => Verb::Toggle,
                _ => return None,
            };
            Some(Self::Item {
                verb,
                kind: kind.name,
                noun,
            })
        };
        let for_kind = |kind: &Kind| {
            let mut nouns = kind
                .directives
                .all("route")
                .map(Directive::word)
                .chain([kind.noun()]);
            nouns.find_map(|noun| for_noun(kind, noun))
        };
        let mut kinds = model
            .schema
            .kinds
            .iter()
            .filter(|kind| !kind.fields.is_empty());
        kinds.find_map(for_kind).or(match name {
            "get" => Some(Self::GetModel),
            "set" => Some(Self::SetModel),
            _ => None,
        })
    }

    pub fn writes(self) -> bool {
        !matches!(
            self,
            Self::GetModel
                | Self::Item {
                    verb: Verb::Get | Verb::Search,
                    ..
                }
        )
    }
}

#[derive(Clone, Copy)]
pub enum Route {
    Settings(Service, Action),
    Status(Service),
    Activate(Service),
    Configtest,
    Diff,
    Staged,
    ProcessInfo,
    CertificateDiff,
    Backup,
    Firmware,
    Interfaces,
    SystemInformation,
    PeerVersion,
    PeerRestart,
}

/// The endpoints that belong to no model.
const OTHERS: [(&str, Route, Privilege); 12] = [
    (
        "haproxy/maintenance/search_certificate_diff",
        Route::CertificateDiff,
        Privilege::Haproxy,
    ),
    (
        "haproxy/service/configtest",
        Route::Configtest,
        Privilege::Haproxy,
    ),
    ("haproxy/export/diff", Route::Diff, Privilege::Haproxy),
    ("haproxy/export/config", Route::Staged, Privilege::Haproxy),
    (
        "haproxy/statistics/info",
        Route::ProcessInfo,
        Privilege::Haproxy,
    ),
    ("core/backup/download", Route::Backup, Privilege::Backup),
    ("core/firmware/info", Route::Firmware, Privilege::Firmware),
    ("core/firmware/status", Route::Firmware, Privilege::Firmware),
    (
        "interfaces/overview/interfaces_info",
        Route::Interfaces,
        Privilege::InterfaceStatus,
    ),
    (
        "diagnostics/system/system_information",
        Route::SystemInformation,
        Privilege::Dashboard,
    ),
    (
        "core/hasync_status/version",
        Route::PeerVersion,
        Privilege::HaStatus,
    ),
    (
        "core/hasync_status/restart",
        Route::PeerRestart,
        Privilege::HaStatus,
    ),
];

pub struct Endpoint {
    pub route: Route,
    /// Nothing if the controller is not in snake case: privileges match the URL as it is spelled.
    pub privilege: Option<&'static str>,
}

pub fn find(config: &Config, parts: &[&str], quirks: &Quirks) -> Option<Endpoint> {
    let [module, controller, action, arguments @ ..] = parts else {
        return None;
    };
    let misspelt = match quirks.spelling {
        Spelling::Both => false,
        Spelling::CamelCase => action.contains('_'),
        Spelling::SnakeCase => action.contains(char::is_uppercase),
    };
    let missing = match *module {
        "haproxy" => quirks.plugin_missing,
        "dnsmasq" => config.release == Release::V25_1,
        _ => false,
    };
    if misspelt || missing {
        return None;
    }
    let plain = |path: &str| path.replace('_', "").to_lowercase();
    let (url, action) = (plain(&format!("{module}/{controller}")), plain(action));
    let path = format!("{url}/{action}");
    let in_model = |model: &Model| {
        let (service, directives) = (model.service, &model.schema.directives);
        let route = if directives.has("absent") {
            return None;
        } else if plain(directives.word("activate")) == path {
            Route::Activate(service)
        } else if plain(directives.word("status")) == path {
            Route::Status(service)
        } else if plain(directives.word("url")) == url {
            Route::Settings(
                service,
                Action::find(model, &action, !arguments.is_empty())?,
            )
        } else {
            return None;
        };
        Some((route, directives.word("privilege")))
    };
    let other = OTHERS.into_iter().find(|(known, ..)| plain(known) == path);
    let (route, privilege) = other
        .map(|(_, route, privilege)| (route, privilege.name()))
        .or_else(|| config.models().find_map(in_model))?;
    let privilege = (!controller.contains(char::is_uppercase)).then_some(privilege);
    Some(Endpoint { route, privilege })
}
