//! Making a database from another's backups.
//!
//! Only a Cluster without data refers to the source. Once it has data it is written like any other, so it depends
//! neither on the source nor on its keys.

use super::Backup;
use super::folder::{self, plugin_entry};
use super::store::{Endpoint, S3Path, Store};
use crate::database::Database;
use crate::health::{RESTORE_TASK, has_failed};
use crate::status::has_data;
use crate::{Postgres, logs};
use harmony_engine::{Run, Site};
use harmony_kubernetes::backend::{Desired, Removal, actions, stamps};
use harmony_kubernetes::types::ObjectName;
use harmony_kubernetes::{Object, Session};
use jiff::Timestamp;
use serde_json::{Value as Json, json};
use std::fmt;
use std::str::FromStr;
use tfplugin::{Diagnostic, Model, Parsed};

/// The source's name among the Cluster's `externalClusters`. No site can have it.
const SOURCE: &str = "restore.source";
/// Annotation on a Cluster that is being restored: the arguments that it cannot change once it has begun.
const ARGUMENTS: &str = "terraform-provider-harmony/restore";

/// Annotation on a Cluster that was restored: its source and time.
pub const ORIGIN: &str = "terraform-provider-harmony/restored-from";
/// In `objects`, the note that a Cluster has no data yet.
pub const UNFINISHED: &str = "Its restore has not finished.";

/// Fills the database from a backup when it is made. After that the block has no effect, and may be removed. `database`
/// and `owner` must be those of the source.
#[derive(Model)]
#[tf(rule = is_folder(source), rule = has_own_keys(secret, endpoint))]
pub struct Restore {
    /// The `backup_source` of a database, which need not exist any more.
    source: Parsed<S3Path>,
    /// The time to restore to, such as `2026-12-24T10:00:00Z`. The archive must hold a later commit. Default: all that
    /// was archived.
    time: Option<Parsed<Time>>,
    /// A Secret in the namespace with `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`. Default: that of `backup`, with its
    /// `endpoint_url`, `region` and `ca_certificate`.
    secret: Option<ObjectName>,
    #[tf(flatten)]
    endpoint: Endpoint,
}

pub struct Time {
    text: String,
    instant: Timestamp,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a date and a time with an offset. Write it as in \"2026-12-24T10:00:00Z\" or \"2026-12-24 11:00:00+01\"."
)]
pub struct BadTime(String);

impl FromStr for Time {
    type Err = BadTime;
    fn from_str(text: &str) -> Result<Self, BadTime> {
        Ok(Self {
            instant: text.parse().map_err(|_| BadTime(text.to_owned()))?,
            text: text.to_owned(),
        })
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A source as the path of its store and the name of its folder.
fn split(source: &S3Path) -> (&str, &str) {
    source.path().rsplit_once('/').unwrap_or_default()
}

fn is_folder(source: &S3Path) -> Result<(), Diagnostic> {
    match split(source).0.starts_with("s3://") {
        true => Ok(()),
        false => Diagnostic::invalid(
            "source",
            "That is a whole bucket. Give a database's `backup_source`, which is a folder.",
        ),
    }
}

fn has_own_keys(secret: &Option<ObjectName>, endpoint: &Endpoint) -> Result<(), Diagnostic> {
    match secret.is_some() || endpoint.is_default() {
        true => Ok(()),
        false => Diagnostic::invalid(
            "secret",
            "A `restore` with a server of its own needs a `secret` of its own.",
        ),
    }
}

pub fn has_keys(restore: &Option<Restore>, backup: &Option<Backup>) -> Result<(), Diagnostic> {
    match (restore, backup) {
        (Some(Restore { secret: None, .. }), None) => Diagnostic::invalid(
            "restore",
            "It needs a `secret`, since there is no `backup` block to take one from.",
        ),
        _ => Ok(()),
    }
}

/// For a database that is still to be made.
pub fn fits_image(Database { restore, image, .. }: &Database) -> Result<(), Diagnostic> {
    match restore
        .as_ref()
        .and_then(|restore| folder::major_in(split(&restore.source).1))
    {
        Some(major) if major != image.major => Diagnostic::invalid(
            "image",
            format!(
                "The `source` of `restore` holds backups of PostgreSQL {major}, which only that version can restore."
            ),
        ),
        _ => Ok(()),
    }
}

impl Restore {
    fn origin(&self) -> String {
        let time = self
            .instant()
            .map_or("the latest".to_owned(), |time| time.to_string());
        format!("{} at {time}", self.source.path())
    }

    fn instant(&self) -> Option<Timestamp> {
        self.time.as_ref().map(|time| time.instant)
    }
}

pub fn refuse_future(database: &Database) -> Result<(), Diagnostic> {
    match database.restore.as_ref().and_then(Restore::instant) {
        Some(time) if time > Timestamp::now() => Diagnostic::invalid(
            tfplugin::Path::from("restore").attribute("time"),
            format!("{time} is in the future. Leave `time` out to restore all that was archived."),
        ),
        _ => Ok(()),
    }
}

/// For a `restore` that changes while the database exists. Its `source` may follow another resource's `backup_source`,
/// so a change in that is only a warning.
pub fn review_update(prior: &Database, new: &Database) -> Result<Option<Diagnostic>, Diagnostic> {
    let Some(restore) = &new.restore else {
        return Ok(None);
    };
    let summary = format!("{} exists, so `restore` has no effect", new.address());
    let detail = "A restore only fills a new database. To go back in time, restore into a resource with another `name`. The \
                  block can be removed from this one.";
    match &prior.restore {
        Some(old) if old.instant() == restore.instant() => {
            Ok(Some(Diagnostic::warning(summary, detail).at("restore")))
        }
        _ => Err(Diagnostic::error(summary, detail).at("restore")),
    }
}

pub(super) fn store(database: &Database) -> Option<Store<'_>> {
    let restore = database.restore.as_ref()?;
    let path = split(&restore.source).0;
    Some(match &restore.secret {
        Some(secret) => Store {
            path,
            secret,
            endpoint: &restore.endpoint,
        },
        None => Store {
            path,
            ..database.backup.as_ref()?.store()
        },
    })
}

pub fn store_objects(database: &Database) -> Vec<Desired> {
    store(database)
        .map(|store| store.render(database.names().restore, "restore"))
        .unwrap_or_default()
}

fn fixed_arguments(database: &Database) -> Option<String> {
    let (restore, store) = database.restore.as_ref().zip(store(database))?;
    let Database {
        image,
        database: name,
        owner,
        storage_class,
        storage_size,
        ..
    } = database;
    let source = json!([restore.source, restore.time, store.location(), store.secret]);
    Some(json!([source, image, name, owner, storage_class, storage_size]).to_string())
}

/// Has a desired Cluster restore, where its `bootstrap` would make an empty database.
pub fn put_on(database: &Database, cluster: &mut Json) {
    let Some(restore) = &database.restore else {
        return;
    };
    let spec = &mut cluster["spec"];
    let mut recovery = spec["bootstrap"]["initdb"].take();
    recovery["source"] = SOURCE.into();
    if let Some(time) = restore.instant() {
        recovery["recoveryTarget"]["targetTime"] = format!("{time:.6}").into();
    }
    spec["bootstrap"] = json!({"recovery": recovery});
    let plugin = plugin_entry(
        &database.names().restore.store,
        Some(split(&restore.source).1),
        false,
    );
    let mut sources = spec.items("/externalClusters").to_vec();
    sources.push(json!({"name": SOURCE, "plugin": plugin}));
    spec["externalClusters"] = sources.into();
    cluster["metadata"]["annotations"][ORIGIN] = restore.origin().into();
    cluster["metadata"]["annotations"][ARGUMENTS] = fixed_arguments(database).into();
}

/// Whether the Cluster refers to the source of a restore of ours.
pub fn is_source_of(cluster: &Json) -> bool {
    cluster.text("/spec/bootstrap/recovery/source") == SOURCE
        && !cluster.annotation(ARGUMENTS).is_empty()
}

pub fn is_unfinished(cluster: &Json) -> bool {
    is_source_of(cluster) && !has_data(cluster) && !stamps::owner(cluster).is_empty()
}

/// Whether this site is to get its data from `restore`: it is to be the primary, and no site has a database yet.
pub fn is_due<D: Postgres>(run: &Run<'_, D>, site: &Site<D>) -> bool {
    let database = run.args.resource.database();
    let has_no_database = |site: &Site<D>| {
        let cluster = site.live.get(&database.names().cluster);
        cluster.is_null() || is_unfinished(cluster)
    };
    database.restore.is_some()
        && site.name == D::primary(&run.args.placement)
        && run.sites.iter().all(has_no_database)
}

pub fn origin_of(cluster: &Json) -> Option<String> {
    Some(cluster.annotation(ORIGIN).to_owned()).filter(|origin| !origin.is_empty())
}

/// A create that adopts a database must not pass it off as the restore that is asked for.
pub fn refuse_other_origin<D: Postgres>(run: &Run<'_, D>) -> Result<(), Diagnostic> {
    let database = run.args.resource.database();
    let clusters = run
        .sites
        .iter()
        .map(|site| site.live.get(&database.names().cluster));
    let existing: Vec<_> = clusters
        .filter(|it| !it.is_null() && !is_unfinished(it))
        .collect();
    let Some(restore) = database.restore.as_ref().filter(|_| !existing.is_empty()) else {
        return Ok(());
    };
    let origins: Vec<_> = existing.into_iter().filter_map(origin_of).collect();
    if origins.contains(&restore.origin()) {
        return Ok(());
    }
    let made = origins.first().map_or("was not restored".to_owned(), |it| {
        format!("was restored from {it}")
    });
    let detail = format!(
        "It is left from an earlier apply, and {made}. It may hold data, so it was not changed.\n\nRestore under another \
         `name`. Or remove the `restore` block, apply to adopt it, and destroy it."
    );
    Err(Diagnostic::error(
        format!("{} exists, so it cannot be restored", database.address()),
        detail,
    )
    .at("restore"))
}

/// Deletes the Cluster of an unfinished restore, unless that is still running with the present arguments. The operator
/// never starts one again, and its volume holds only a part of a backup.
pub async fn discard_unless_running<D: Postgres>(
    run: &mut Run<'_, D>,
    index: usize,
) -> Result<(), Diagnostic> {
    let (database, warn) = (run.args.resource.database(), run.warner());
    let reference = database.names().cluster;
    let mut writer = actions::writer(run, index, &warn)?;
    let pods = logs::pods(writer.session, database)
        .await
        .unwrap_or_default();
    let cluster = writer.session.get(&reference).await?.unwrap_or_default();
    let is_running = fixed_arguments(database)
        .is_some_and(|it| it == cluster.annotation(ARGUMENTS))
        && !pods.iter().any(|pod| has_failed(pod, RESTORE_TASK));
    if is_running || !is_unfinished(&cluster) {
        return Ok(());
    }
    tracing::info!("deleting {reference}, whose restore did not finish");
    writer.wait = true;
    Ok(writer.delete(Removal::Discard, &[reference]).await?)
}

/// The cause of a restore that has failed, or else `error`.
pub async fn explain(session: &Session, database: &Database, error: Diagnostic) -> Diagnostic {
    let (session, Some(restore)) = (session.afterwards(), &database.restore) else {
        return error;
    };
    let pods = logs::pods(&session, database).await.unwrap_or_default();
    let Some(log) = logs::errors(&session, &pods, RESTORE_TASK).await else {
        return error;
    };
    let mentions = |words: &[&str]| words.iter().any(|words| log.contains(words));
    let cause = if mentions(&["before configured recovery target"]) {
        "The archive holds no commit after `time`. The newest WAL reaches it within five minutes, or with a backup. Choose an \
         earlier time, or leave `time` out to restore all that is there."
    } else if mentions(&["no target backup found"]) && restore.time.is_some() {
        "`source` holds no backup that ended before `time`. Check `source`, and that `time` is after its `recoverable_since`."
    } else if mentions(&["no target backup found", "does not exist"]) {
        "`source` holds no backup. It must be a database's `backup_source`, which is a folder under its `destination`."
    } else if mentions(&[
        "(403)",
        "AccessDenied",
        "InvalidAccessKeyId",
        "SignatureDoesNotMatch",
    ]) {
        "The object store refuses the keys in `secret`."
    } else if mentions(&["SSL validation failed"]) {
        "The object store's certificate is not trusted. Check `ca_certificate`."
    } else if mentions(&["Could not connect", "Connect timeout", "Can't connect"]) {
        "The object store cannot be reached. Check `endpoint_url`."
    } else {
        "The log of its Job has the cause."
    };
    let summary = format!(
        "The restore of {} from {} has failed",
        database.address(),
        restore.source
    );
    Diagnostic::error(summary, format!("{cause}\n\n{log}")).at("restore")
}
