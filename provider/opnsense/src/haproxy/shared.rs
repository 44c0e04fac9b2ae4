//! Frontends that several resources share, also from different workspaces.
//!
//! Each resource owns its backends, and the rules that lead to them. The frontend has a mark with no owner: the first
//! rule brings it about, and it goes with the last.

use super::routing::{self, HostSource};
use super::{Bind, FRONTEND, RULES, item};
use crate::backend::Layout;
use crate::names::HostPattern;
use crate::record::ItemRecord;
use crate::{DesiredItem, DesiredState, Item, Mark, OwnedItems, Scope, Snapshot, unkey};
use harmony_engine::Ownership;
use harmony_engine::backend::Header;
use std::collections::BTreeSet;

/// The owner id in the marks of a shared frontend and of its own rules.
const NO_OWNER: &str = "0000000000000000";
/// The first word in the path of a resource's rule on a shared frontend, and of the frontend's name.
const SHARED: &str = "shared";
const SCOPE: Scope = Scope {
    mark_type: SHARED,
    services: &[super::HAPROXY],
    optional_services: &[],
};

/// Port 80 is plain HTTP. On any other, TLS passes through.
fn host_source(bind: &Bind) -> HostSource {
    match bind.port {
        80 => HostSource::Header,
        _ => HostSource::PassedSni,
    }
}

/// The condition and the rule that send `host` from the shared frontend on `bind` to `backend`. On port 80 that backend
/// must be in `http` mode.
pub fn route(
    owner: &str,
    bind: &Bind,
    host: &HostPattern,
    backend: &DesiredItem,
) -> [DesiredItem; 2] {
    let path = [SHARED, &bind.to_string(), &host.to_string()];
    routing::route(owner, &path, (host_source(bind), host), backend)
}

/// The address of the shared frontend that the rule with this key is on, if it is such a rule.
pub fn bind_of(key: &str) -> Option<Bind> {
    if !key.starts_with("action/shared/") {
        return None;
    }
    unkey(key).get(2)?.parse().ok()
}

/// Whether an item is a shared frontend, or one of that frontend's own rules.
pub(crate) fn is_shared(item: &Item) -> bool {
    Mark::on(item).is_some_and(|mark| is_shared_mark(&mark))
}

pub(super) fn is_shared_mark(mark: &Mark) -> bool {
    mark.owner == NO_OWNER
}

/// The shared frontend on this address.
pub(crate) fn frontend<'a>(snapshot: &'a Snapshot, bind: &Bind) -> Option<&'a Item> {
    let marked = snapshot.marked(SHARED, &bind.to_string());
    let mut items = marked.into_iter().map(|keyed| keyed.item);
    items.find(|item| item.kind == &FRONTEND)
}

/// Whether the shared frontend would still serve anything without the rules that are `leaving`.
pub(crate) fn serves_others(snapshot: &Snapshot, bind: &Bind, leaving: &[String]) -> bool {
    frontend(snapshot, bind).is_some_and(|frontend| {
        let mut rules = frontend.list(RULES).filter_map(|uuid| snapshot.find(uuid));
        rules.any(|rule| !is_shared(rule) && !leaving.contains(&rule.uuid))
            || !frontend.get("defaultBackend").is_empty()
    })
}

/// A shared frontend's list of rules after a change. Rules that are no resource's routes keep their order and come
/// first. Of the routes, the more specific host wins, whichever resource was there first.
pub(crate) fn ordered_rules(
    snapshot: &Snapshot,
    linked: &str,
    joining: &[String],
    leaving: &[String],
) -> String {
    let mut rules: Vec<_> = linked.split_terminator(',').collect();
    rules.retain(|uuid| leaving.iter().all(|other| other != uuid));
    for uuid in joining {
        if !rules.contains(&&**uuid) {
            rules.push(uuid);
        }
    }
    rules.sort_by_cached_key(|uuid| {
        let rule = snapshot.find(uuid)?;
        bind_of(&Mark::on(rule)?.key)?;
        routing::routed_host(snapshot, rule).map(|host| host.precedence())
    });
    rules.join(",")
}

/// A shared frontend as it should be, in the form of a resource.
pub(crate) struct SharedFrontend {
    pub layout: Layout,
    pub ownership: Ownership,
}

impl SharedFrontend {
    /// Unless it `is_needed`, it has no items.
    pub fn new(bind: &Bind, is_needed: bool) -> Self {
        let name = bind.to_string();
        let is_http = host_source(bind) == HostSource::Header;
        let mut items = Vec::new();
        if is_needed {
            if !is_http {
                items.extend(routing::wait_for_sni(SHARED, &name));
            }
            let frontend = item(&FRONTEND, SHARED, &[&name])
                .with_flag("enabled", true)
                .with("bind", &name)
                .with("mode", if is_http { "http" } else { "tcp" })
                .linking(RULES, &items);
            items.push(frontend);
        }
        let layout = Layout {
            desired: DesiredState::new(&SCOPE, &name, items),
            header: Header {
                type_name: SHARED,
                name,
                is_protected: false,
            },
            record: ItemRecord {
                owner_id: NO_OWNER.to_owned(),
                ..ItemRecord::default()
            },
        };
        let ownership = Ownership {
            owner_id: NO_OWNER.to_owned(),
            ..Ownership::default()
        };
        Self { layout, ownership }
    }

    pub fn items<'a>(&'a self, snapshot: &'a Snapshot) -> OwnedItems<'a> {
        OwnedItems::of(&self.layout, snapshot, &|object| {
            self.ownership.owns(object)
        })
    }
}

/// The key and the item of the frontend among a [`SharedFrontend`]'s items, if it exists.
pub(crate) fn current_frontend<'a>(items: &'a OwnedItems<'_>) -> Option<(&'a str, &'a Item)> {
    let current = items.current.iter().map(|(key, item)| (&**key, *item));
    let obsolete = items.obsolete.iter().map(|keyed| (&*keyed.key, keyed.item));
    let mut all = current.chain(obsolete);
    all.find(|(_, item)| item.kind == &FRONTEND)
}

/// Why a shared frontend does not serve a resource's rules as it should.
pub(crate) fn fault(owned_items: &OwnedItems<'_>) -> Option<String> {
    let snapshot = owned_items.snapshot;
    let binds: BTreeSet<_> = owned_items.desired.keys().filter_map(bind_of).collect();
    let is_sound = |bind: &Bind| {
        let shared = SharedFrontend::new(bind, true);
        let ours = owned_items.current.iter();
        let ours = ours.filter(|(key, _)| bind_of(key).as_ref() == Some(bind));
        let ours: Vec<_> = ours.map(|(_, rule)| rule.uuid.clone()).collect();
        let linked = frontend(snapshot, bind).map_or("", |frontend| frontend.get(RULES));
        shared.items(snapshot).observed() == shared.layout.record.planned(&shared.layout.desired)
            && ordered_rules(snapshot, linked, &ours, &[]) == linked
    };
    let bind = binds.into_iter().find(|bind| !is_sound(bind))?;
    Some(format!(
        "The shared frontend on {bind} is missing, was changed, or lacks a rule of this resource."
    ))
}
