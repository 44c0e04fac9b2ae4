//! The folder in which a site archives: Barman's "server name".
//!
//! A folder holds the unbroken history of one Cluster in one major version. Its name ends in a random id, and is kept
//! only on that Cluster. So a Cluster that is made anew, or that has stopped archiving for a while, gets a new folder.

use crate::database::Database;
use crate::names::Names;
use crate::plugin::PLUGIN;
use harmony_kubernetes::{Object, ObjectRef};
use serde_json::{Value as Json, json};

/// Annotation on the Cluster: the folder's name, a space, and the location of its store.
const ARCHIVE: &str = "terraform-provider-harmony/archive";

/// In `objects`, the note that an apply begins a new folder.
pub const NEW_FOLDER: &str = "It does not archive to a folder of its own, and gets a new one.";

#[derive(Clone, PartialEq)]
pub struct Folder {
    pub name: String,
    location: String,
}

/// The random end of the names of the folders that one run begins.
#[derive(Clone)]
pub struct FolderId(String);

impl Default for FolderId {
    fn default() -> Self {
        Self(hex::encode(&harmony_engine::random_bytes()[..6]))
    }
}

fn plugin_of(cluster: &Json) -> &Json {
    cluster.item("/spec/plugins", "name", PLUGIN)
}

/// Whether the Cluster archives its WAL through the plugin.
pub fn archives(cluster: &Json) -> bool {
    let plugin = plugin_of(cluster);
    plugin["isWALArchiver"] == true && plugin["enabled"] != false
}

impl Folder {
    /// The folder that we gave this Cluster, if it still archives there.
    pub fn of(cluster: &Json) -> Option<Self> {
        let (name, location) = cluster.annotation(ARCHIVE).split_once(' ')?;
        (archives(cluster) && plugin_of(cluster).text("/parameters/serverName") == name).then(
            || Self {
                name: name.to_owned(),
                location: location.to_owned(),
            },
        )
    }

    /// The folder that the live `cluster` has if that fits the arguments, and otherwise a new one. `site` is the site's
    /// name and generation, if the database has sites. `None` without backups.
    pub fn wanted(
        database: &Database,
        site: Option<(&str, u32)>,
        cluster: &Json,
        id: &FolderId,
    ) -> Option<Self> {
        let location = database.backup.as_ref()?.store().location();
        let site = site
            .map(|(name, generation)| format!("-{name}-g{generation}"))
            .unwrap_or_default();
        let prefix = format!("{}{site}-pg{}-", database.name, database.image.major);
        let fitting =
            Self::of(cluster).filter(|it| it.location == location && it.name.starts_with(&prefix));
        Some(fitting.unwrap_or_else(|| Self {
            name: prefix + &id.0,
            location,
        }))
    }

    /// A new folder for the same site, in this major version.
    pub fn successor(self, major: u32) -> Self {
        let site = self
            .name
            .rsplit_once("-pg")
            .map_or(&*self.name, |(site, _)| site);
        Self {
            name: format!("{site}-pg{major}-{}", FolderId::default().0),
            location: self.location,
        }
    }

    /// The output `backup_source`.
    pub fn source(&self) -> String {
        let path = self.location.split(' ').next().unwrap_or_default();
        format!("{path}/{}", self.name)
    }
}

/// The major version in the name of a folder that we made.
pub fn major_in(name: &str) -> Option<u32> {
    let (rest, id) = name.rsplit_once('-')?;
    let major = rest.rsplit_once("-pg")?.1.parse().ok()?;
    (id.len() == FolderId::default().0.len()).then_some(major)
}

/// How a Cluster names a folder in the ObjectStore `store`, to archive there or to read from it.
pub fn plugin_entry(store: &ObjectRef, folder: Option<&str>, is_archiver: bool) -> Json {
    let mut parameters = json!({"barmanObjectName": store.name});
    harmony_workload::put(&mut parameters, "serverName", folder);
    json!({"name": PLUGIN, "enabled": true, "isWALArchiver": is_archiver, "parameters": parameters})
}

/// Has a desired Cluster archive. The folder is `None` in a plan.
pub fn put_on(names: &Names, folder: Option<&Folder>, cluster: &mut Json) {
    let name = folder.map(|folder| &*folder.name);
    cluster["spec"]["plugins"] = json!([plugin_entry(&names.backup.store, name, true)]);
    let note = folder.map(|Folder { name, location }| format!("{name} {location}"));
    cluster["metadata"]["annotations"][ARCHIVE] = note.into();
}

/// Has a desired Cluster stop archiving.
pub fn take_off(cluster: &mut Json) {
    cluster["spec"]["plugins"] = Json::Null;
    cluster["metadata"]["annotations"][ARCHIVE] = Json::Null;
}

/// Keeps the folder's name out of `objects`.
pub fn hide(object: &mut Json) {
    let parameters = object.pointer_mut("/spec/plugins/0/parameters");
    parameters
        .and_then(Json::as_object_mut)
        .map(|parameters| parameters.remove("serverName"));
}
