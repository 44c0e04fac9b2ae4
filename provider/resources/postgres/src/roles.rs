//! Further roles that can sign in.

use crate::database::{Database, SqlName, distinct};
use crate::names::{Names, RELOAD_LABEL};
use crate::password::{Login, Password};
use crate::status::{ClusterStatus, takes_writes};
use harmony_engine::types::Word;
use harmony_kubernetes::backend::Live;
use harmony_kubernetes::wait::{Condition, FAILURE_GRACE, Progress, RelatedObjects, RelatedWatch};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Model, Parsed, Path};

/// Annotation on a role's Secret: its `database`, if that is given.
pub const DATABASE: &str = "harmony/database";
const UNLIMITED: i64 = -1;

/// A role that signs in with a password, which is the same at every site. Its connection Secret is in `role_secrets`.
/// Removing the block deletes that Secret, and leaves the role and all that it owns.
#[derive(Model)]
pub struct LoginRole {
    /// Its name.
    pub name: Parsed<SqlName>,
    /// Roles whose rights it has, such as `pg_read_all_data`. Other memberships are revoked.
    member_of: Vec<Word>,
    /// The most sessions that it may have. Default: no limit.
    #[tf(range = 0..=1_000_000)]
    connection_limit: Option<u32>,
    /// The database that its Secret names. Default: the first `extra_database` that it owns, or else `database`.
    pub database: Option<Parsed<SqlName>>,
    #[tf(flatten)]
    password: Password,
}

pub fn sound(roles: &[LoginRole], owner: &SqlName) -> Result<(), Diagnostic> {
    for (index, role) in roles.iter().enumerate() {
        let at = Path::from("role").index(index).attribute("name");
        if *role.name == *owner {
            return Diagnostic::invalid(at, "That is the `owner`, which needs no block.");
        }
        if role.name.as_str().starts_with("cnpg_") {
            return Diagnostic::invalid(
                at,
                "Names that start with \"cnpg_\" are the operator's own.",
            );
        }
    }
    distinct("role", roles.iter().map(|role| &*role.name))
}

pub fn logins(database: &Database) -> impl Iterator<Item = Login<'_>> {
    database.role.iter().enumerate().map(|(index, role)| {
        let mut extra = database.extra_database.iter();
        let owned = extra.find(|extra| extra.owner.as_ref() == Some(&role.name));
        let target = role.database.as_ref().or(owned.map(|extra| &extra.name));
        Login {
            user: role.name.as_str(),
            database: target.unwrap_or(&database.database).as_str(),
            password: &role.password,
            secret: database.names().role(&role.name),
            path: Path::from("role").index(index),
        }
    })
}

/// The output `role_secrets`.
pub fn secret_names(database: &Database) -> BTreeMap<String, String> {
    logins(database)
        .map(|login| (login.user.to_owned(), login.secret.name))
        .collect()
}

/// The roles of `other` that `database` lacks.
pub fn absent_from<'a>(
    database: &'a Database,
    other: &'a Database,
) -> impl Iterator<Item = &'a LoginRole> {
    other
        .role
        .iter()
        .filter(|role| database.role.iter().all(|it| it.name != role.name))
}

/// The warning for a role whose block is removed.
pub fn stays(role: &LoginRole) -> Diagnostic {
    let detail = "Only its Secret is deleted. It keeps what it owns, and its password still works. To lock it out, \
                  run `ALTER ROLE … NOLOGIN` or `DROP ROLE` after this apply.";
    Diagnostic::warning(
        format!("Role \"{}\" stays in PostgreSQL", role.name),
        detail,
    )
}

/// The Cluster's `managed.roles`, which the operator compares with the catalog from time to time.
pub fn managed(database: &Database) -> Vec<Json> {
    let render = |role: &LoginRole| {
        let mut managed = json!({
            "name": role.name, "ensure": "present", "login": true, "inherit": true,
            "connectionLimit": role.connection_limit.map_or(UNLIMITED, i64::from),
            "passwordSecret": {"name": database.names().role(&role.name).name},
        });
        harmony_workload::put(&mut managed, "inRoles", &role.member_of);
        managed
    };
    database.role.iter().map(render).collect()
}

/// The inverse of [`managed`].
pub fn import(names: &Names, managed: &Json, live: &Live) -> Json {
    let import = |role: &Json| {
        let secret = live.get(&names.role(&role.text("/name").parse().ok()?));
        let mut block = json!({
            "name": role["name"], "member_of": role["inRoles"], "connection_limit": role["connectionLimit"].as_u64(),
            "database": secret.at("/metadata/annotations")[DATABASE],
        });
        Password::import(secret, &mut block);
        Some(block)
    };
    managed.items("").iter().filter_map(import).collect()
}

/// The primary has all of the Cluster's roles, with the passwords that their Secrets hold now.
pub struct RolesApplied(pub ObjectRef);

impl Condition for RolesApplied {
    fn subject(&self) -> &ObjectRef {
        &self.0
    }

    fn related(&self) -> Vec<RelatedWatch> {
        vec![RelatedWatch::labelled(
            kinds::SECRET.all(&self.0.namespace),
            RELOAD_LABEL,
        )]
    }

    fn assess(&mut self, cluster: Option<&Json>, related: &RelatedObjects) -> Progress {
        let Some(cluster) = cluster.filter(|cluster| takes_writes(cluster)) else {
            return Progress::Ready;
        };
        let status = ClusterStatus::of(cluster).managed_roles_status;
        for role in cluster.items("/spec/managed/roles") {
            let name = role.text("/name");
            let is_reconciled = status.by_status.reconciled.iter().any(|it| it == name);
            // The operator keeps an error after the change that caused it has been taken back.
            if let Some(errors) = status.cannot_reconcile.get(name).filter(|_| !is_reconciled) {
                return Progress::failed(
                    format!("Role {name:?}: {}", errors.join("; ")),
                    FAILURE_GRACE,
                );
            }
            let applied = status
                .password_status
                .get(name)
                .map(|it| &*it.resource_version);
            let mut secrets = related.of(kinds::SECRET);
            let secret = secrets.find(|secret| secret.name() == role.text("/passwordSecret/name"));
            let has_password =
                secret.is_none_or(|it| applied == Some(it.text("/metadata/resourceVersion")));
            if !(is_reconciled && has_password) {
                return Progress::unanswered(format!(
                    "The primary has not applied the role {name:?} yet."
                ));
            }
        }
        Progress::Ready
    }
}
