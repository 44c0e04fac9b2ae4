//! Further databases, and the extensions in each. The operator's Database objects make both, and never drop either.

use crate::database::{Database, SqlName, distinct, is_ours};
use crate::names::{CLUSTER, DATABASE, Names};
use crate::roles::LoginRole;
use crate::status::takes_writes;
use harmony_engine::types::Word;
use harmony_kubernetes::backend::{Desired, Live, Stage};
use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects, RelatedWatch};
use harmony_kubernetes::{Object, ObjectRef, Session};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use std::time::Duration;
use tfplugin::{Diagnostic, Model, Parsed, Path};

/// A failure has no generation, so for this long it may be about the object as it was before.
const STALE_FAILURE: Duration = Duration::from_secs(8);
/// The finalizer by which an instance drops the database of a deleted object, unless its reclaim policy is [`RETAIN`].
const FINALIZER: &str = "cnpg.io/deleteDatabase";
const RETAIN: &str = "retain";

/// A further database. Removing the block leaves the database and its data.
#[derive(Model)]
pub struct ExtraDatabase {
    /// Its name.
    pub name: Parsed<SqlName>,
    /// The name of a `role`. Default: the resource's `owner`.
    pub owner: Option<Parsed<SqlName>>,
    /// Extensions to create in it. One that leaves the list is not dropped.
    extensions: Vec<Word>,
}

pub fn sound(extra: &[ExtraDatabase], main: &SqlName) -> Result<(), Diagnostic> {
    if let Some(index) = extra.iter().position(|extra| *extra.name == *main) {
        let at = Path::from("extra_database").index(index).attribute("name");
        return Diagnostic::invalid(
            at,
            "That is the `database`. Give its extensions in the resource's `extensions`.",
        );
    }
    distinct("extra_database", extra.iter().map(|extra| &*extra.name))
}

/// Refuses an owner or a role's database that the resource does not make.
pub fn refer_to_each_other(
    extra: &[ExtraDatabase],
    roles: &[LoginRole],
    main: &SqlName,
    owner: &SqlName,
) -> Result<(), Diagnostic> {
    let is_role = |name: &SqlName| name == owner || roles.iter().any(|role| *role.name == *name);
    let is_database =
        |name: &SqlName| name == main || extra.iter().any(|extra| *extra.name == *name);
    for (index, name) in extra.iter().map(|extra| extra.owner.as_deref()).enumerate() {
        if let Some(name) = name.filter(|name| !is_role(name)) {
            let at = Path::from("extra_database").index(index).attribute("owner");
            return Diagnostic::invalid(at, format!("There is no `role` called \"{name}\"."));
        }
    }
    for (index, name) in roles
        .iter()
        .map(|role| role.database.as_deref())
        .enumerate()
    {
        if let Some(name) = name.filter(|name| !is_database(name)) {
            let at = Path::from("role").index(index).attribute("database");
            return Diagnostic::invalid(
                at,
                format!("There is no `extra_database` called \"{name}\"."),
            );
        }
    }
    Ok(())
}

/// Adds the Database objects. Every site has them, so that they take effect wherever the primary is.
pub fn render(database: &Database, stage: &mut Stage) {
    let names = database.names();
    let mut add =
        |reference: ObjectRef, argument, name: &SqlName, owner: &SqlName, extensions: &[Word]| {
            let mut spec = json!({
                "cluster": {"name": database.name}, "name": name.as_str(), "owner": owner.as_str(),
                "ensure": "present", "databaseReclaimPolicy": RETAIN,
            });
            let mut listed = Vec::new();
            for extension in extensions
                .iter()
                .map(|name| json!({"name": name, "ensure": "present"}))
            {
                if !listed.contains(&extension) {
                    listed.push(extension);
                }
            }
            harmony_workload::put(&mut spec, "extensions", listed);
            stage.ready.push(Box::new(Applied {
                database: reference.clone(),
                cluster: names.cluster.clone(),
            }));
            stage
                .objects
                .push(Desired::new(reference, argument, json!({"spec": spec})));
        };
    if !database.extensions.is_empty() {
        let reference = names.main_database.clone();
        add(
            reference,
            "extensions",
            &database.database,
            &database.owner,
            &database.extensions,
        );
    }
    for extra in &database.extra_database {
        let owner = extra.owner.as_ref().unwrap_or(&database.owner);
        add(
            names.extra_database(&extra.name),
            "extra_database",
            &extra.name,
            owner,
            &extra.extensions,
        );
    }
}

/// The Database objects that are no longer wanted, and that still have the operator's finalizer.
pub fn unwanted_with_finalizer(database: &Database, live: &Live) -> Vec<ObjectRef> {
    let mut wanted = Stage::default();
    render(database, &mut wanted);
    let has_finalizer = |object: &&Json| {
        object
            .items("/metadata/finalizers")
            .contains(&FINALIZER.into())
    };
    live.of(DATABASE)
        .filter(|object| is_ours(object))
        .filter(has_finalizer)
        .map(|object| DATABASE.named(object.text("/metadata/namespace"), object.name()))
        .filter(|reference| wanted.objects.iter().all(|it| it.reference != *reference))
        .collect()
}

/// Lets those objects be deleted without the leading instance, which alone removes the finalizer, and not while it is
/// hibernated or down. The reclaim policy is set too, so that a policy that was edited by hand drops no database.
pub async fn remove_finalizers(
    session: &Session,
    database: &Database,
    live: &Live,
) -> Result<(), Diagnostic> {
    let release = |object: &mut Json| {
        object["spec"]["databaseReclaimPolicy"] = RETAIN.into();
        if let Some(finalizers) = object["metadata"]["finalizers"].as_array_mut() {
            finalizers.retain(|it| it != FINALIZER);
        }
    };
    for reference in unwanted_with_finalizer(database, live) {
        session.amend(&reference, release).await?;
    }
    Ok(())
}

pub fn extensions_of(object: &Json) -> Json {
    object
        .items("/spec/extensions")
        .iter()
        .map(|it| it["name"].clone())
        .collect()
}

/// The `extra_database` blocks behind the Database objects.
pub fn import(names: &Names, live: &Live) -> Json {
    let extra = live
        .of(DATABASE)
        .filter(|object| object.name() != names.main_database.name);
    let owner = Database::owner_in(live.get(&names.cluster));
    let import = |object: &Json| {
        let given = Some(object.text("/spec/owner")).filter(|it| *it != owner);
        json!({"name": object.at("/spec/name"), "owner": given, "extensions": extensions_of(object)})
    };
    extra.map(import).collect()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DatabaseStatus {
    applied: Option<bool>,
    message: String,
    extensions: Vec<ExtensionStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ExtensionStatus {
    name: String,
    message: String,
}

/// The primary has the database and its extensions.
struct Applied {
    database: ObjectRef,
    cluster: ObjectRef,
}

impl Condition for Applied {
    fn subject(&self) -> &ObjectRef {
        &self.database
    }

    fn related(&self) -> Vec<RelatedWatch> {
        vec![RelatedWatch::from(self.cluster.clone()).required()]
    }

    fn assess(&mut self, object: Option<&Json>, related: &RelatedObjects) -> Progress {
        let object = object.unwrap_or(&Json::Null);
        let status: DatabaseStatus = object.status();
        match status.applied {
            _ if related.of(CLUSTER).any(|cluster| !takes_writes(cluster)) => Progress::Ready,
            // Only a success sets the observed generation. `applied` is cleared by a demotion, and may stay so.
            _ if object.is_observed() => Progress::Ready,
            Some(false) => {
                let failed = status.extensions.iter().filter(|it| !it.message.is_empty());
                let causes: Vec<_> = failed
                    .map(|it| format!("Extension {:?}: {}", it.name, it.message))
                    .collect();
                let detail = if causes.is_empty() {
                    status.message
                } else {
                    causes.join("\n")
                };
                Progress::failed(detail, STALE_FAILURE)
            }
            _ => Progress::unanswered("The primary has not applied it yet."),
        }
    }
}
