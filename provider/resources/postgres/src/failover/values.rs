//! What the sites' objects hold beyond the arguments. The CA and the passwords are made once, and from then on copied
//! from site to site. Each site has a folder of its own, and knows the others'.

use super::observe::{SiteView, views};
use super::{FailoverRun, Spec, steps};
use crate::authority;
use crate::backup::folder::{Folder, FolderId};
use crate::backup::restore;
use crate::password::Passwords;
use crate::render::Values;
use harmony_kubernetes::{Object, ObjectRef};
use serde_json::Value as Json;
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

/// What all sites have alike. It is chosen once in a run.
#[derive(Clone)]
pub struct Shared {
    ca_certificate: String,
    ca_key: String,
    passwords: Passwords,
}

/// All values of one site.
#[derive(Clone, Default, PartialEq)]
pub struct SiteValues {
    pub common: Values,
    pub ca_key: String,
    /// The name of each site's folder, by the site's name.
    pub folders: BTreeMap<String, String>,
}

impl Shared {
    /// The primary's are the ones in force. Each is made anew only if no site has it.
    pub fn choose(run: &FailoverRun<'_>) -> Result<Self, Diagnostic> {
        let (database, previous, mut views) = (
            Spec::of(run.args).database,
            steps::goal(run).previous,
            views(run),
        );
        views.sort_by_key(|view| (view.name != previous || !view.writes(), !view.writes()));
        let found = |secret: &ObjectRef| {
            Vec::from_iter(views.iter().map(|view| view.site.live.get(secret)))
        };
        let pair = |secret: &Json| authority::certificate(secret).zip(secret.secret_text("ca.key"));
        let existing = found(&database.names().authority)
            .into_iter()
            .find_map(pair);
        let (ca_certificate, ca_key) = existing
            .or_else(|| authority::generate(&database.address()))
            .ok_or_else(|| Diagnostic::bug("Cannot generate a CA."))?;
        let mut passwords = Passwords::new();
        for login in database.logins() {
            passwords.insert(
                login.user.to_owned(),
                login.choose(run, &found(&login.secret))?,
            );
        }
        Ok(Self {
            ca_certificate,
            ca_key,
            passwords,
        })
    }
}

/// The folder that a site has or is to get. `None` without backups, and for a site that cannot be asked.
fn folder(run: &FailoverRun<'_>, view: &SiteView<'_>, id: &FolderId) -> Option<Folder> {
    let Spec { topology, database } = Spec::of(run.args);
    let wanted = topology.site(view.name).map_or(0, |site| site.generation);
    let generation = view.role().generation.max(wanted);
    let site = Some((view.name, generation));
    Folder::wanted(database, site, view.cluster, id).filter(|_| view.is_reachable())
}

/// The name of the folder from which a Cluster would read the WAL of `site`.
pub fn folder_of_peer<'a>(cluster: &'a Json, site: &str) -> Option<&'a str> {
    cluster
        .item("/spec/externalClusters", "name", site)
        .at("/plugin/parameters/serverName")
        .as_str()
}

pub fn of_site(run: &FailoverRun<'_>, view: &SiteView<'_>) -> SiteValues {
    let memory = &run.status.memory;
    let Some(Shared {
        ca_certificate,
        ca_key,
        passwords,
    }) = memory.shared.clone()
    else {
        return SiteValues::default();
    };
    let views = views(run);
    let name_of_folder = |peer: &SiteView<'_>| {
        let remembered = || {
            views
                .iter()
                .find_map(|other| folder_of_peer(other.cluster, peer.name))
        };
        let name = match peer.is_reachable() {
            true => folder(run, peer, &memory.folder_id)?.name,
            false => remembered()?.to_owned(),
        };
        Some((peer.name.to_owned(), name))
    };
    SiteValues {
        common: Values {
            passwords,
            ca_certificate,
            folder: folder(run, view, &memory.folder_id),
            is_restoring: restore::is_due(run, view.site),
            origin: restore::origin_of(view.cluster),
        },
        ca_key,
        folders: views.iter().filter_map(name_of_folder).collect(),
    }
}
