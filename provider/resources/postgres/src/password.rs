//! The passwords of the owner and the roles. Each is generated or given, and kept only in Secrets.

use crate::database::Database;
use harmony_engine::types::Token;
use harmony_engine::{Goal, Run};
use harmony_kubernetes::backend::{is_secret_intact, stamps};
use harmony_kubernetes::{Object, ObjectRef};
use serde_json::Value as Json;
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Model, Path};

/// Annotation: which `password_wo_version` or `password_generation` a password is for. The first generation has none.
const REVISION: &str = "harmony/password";

/// Passwords, by the name of their role.
pub type Passwords = BTreeMap<String, String>;

#[derive(Model)]
#[tf(rule = one_source(password_wo, password_wo_version, password_generation))]
pub struct Password {
    /// The password, in place of a generated one. It is needed on create and when its version changes.
    #[tf(write_only)]
    password_wo: Option<Token>,
    /// Goes with `password_wo`. Changing it sets the password.
    password_wo_version: Option<u32>,
    /// Changing it generates a new password. Default: `1`.
    password_generation: Option<u32>,
}

fn one_source(
    given: &Option<Token>,
    version: &Option<u32>,
    generation: &Option<u32>,
) -> Result<(), Diagnostic> {
    if given.is_some() && version.is_none() {
        let detail = "It needs `password_wo_version`, since no plan can see a change in the password itself.";
        return Diagnostic::invalid("password_wo", detail);
    }
    if version.is_some() && generation.is_some() {
        return Diagnostic::invalid(
            "password_generation",
            "It is for a generated password, and `password_wo_version` for a given one. Remove one.",
        );
    }
    Ok(())
}

impl Password {
    fn revision(&self) -> Option<String> {
        match (self.password_wo_version, self.password_generation) {
            (Some(version), _) => Some(format!("given:{version}")),
            (None, None | Some(1)) => None,
            (None, Some(generation)) => Some(format!("generated:{generation}")),
        }
    }

    /// Notes on an object which password it is for. Null removes an earlier note.
    pub fn put_on(&self, object: &mut Json) {
        object["metadata"]["annotations"][REVISION] = self.revision().into();
    }

    /// Whether the object is for this password.
    pub fn is_on(&self, object: &Json) -> bool {
        object.annotation(REVISION) == self.revision().unwrap_or_default()
    }

    /// The inverse of [`Password::put_on`].
    pub fn import(object: &Json, arguments: &mut Json) {
        let (source, number) = object
            .annotation(REVISION)
            .split_once(':')
            .unwrap_or_default();
        let argument = if source == "given" {
            "password_wo_version"
        } else {
            "password_generation"
        };
        arguments[argument] = number.parse::<u32>().ok().into();
    }
}

/// A role that signs in with a password: the owner, or a `role` block.
pub struct Login<'a> {
    pub user: &'a str,
    /// The database that its URIs name.
    pub database: &'a str,
    pub password: &'a Password,
    /// The Secret from which the operator takes the password.
    pub secret: ObjectRef,
    /// Where its arguments are.
    pub path: Path,
}

impl Login<'_> {
    fn value_needed(&self) -> Diagnostic {
        let detail = format!(
            "The password of {:?} has to be set, and `password_wo` has no value.",
            self.user
        );
        Diagnostic::error("A password is needed", detail)
            .at(self.path.clone().attribute("password_wo_version"))
    }

    /// Whether `prior` has this role with this very password.
    fn is_in(&self, prior: &Database) -> bool {
        let is_same = |old: Login<'_>| {
            old.user == self.user && old.password.revision() == self.password.revision()
        };
        prior.logins().any(is_same)
    }

    /// The password in force: that of the first of `secrets` which is for these arguments, or else a new one.
    ///
    /// A given password wins over one that was edited by hand, and over one that a failed apply has left under the same
    /// version. A run that only reads has no given password.
    pub fn choose<D: crate::Postgres>(
        &self,
        run: &Run<'_, D>,
        secrets: &[&Json],
    ) -> Result<String, Diagnostic> {
        let mut secrets = secrets.iter().filter(|secret| self.password.is_on(secret));
        let found = secrets.find_map(|secret| Some((secret, secret.secret_text("password")?)));
        let is_stored = run
            .prior
            .is_some_and(|prior| self.is_in(prior.args.resource.database()));
        let is_edited = |secret: &Json| {
            !secret.annotation(stamps::CHECKSUM).is_empty() && !is_secret_intact(secret)
        };
        let is_writing = matches!(run.goal, Goal::Create | Goal::Update);
        match (found, &self.password.password_wo) {
            (Some((secret, live)), Some(_)) if is_stored && !is_edited(secret) => Ok(live),
            (_, Some(given)) => Ok(given.0.expose().to_owned()),
            (Some((_, live)), None) => Ok(live),
            (None, None) if is_writing && self.password.password_wo_version.is_some() => {
                Err(self.value_needed())
            }
            (None, None) => Ok(stamps::random_secret()),
        }
    }
}

impl Database {
    pub fn owner_login(&self) -> Login<'_> {
        Login {
            user: self.owner.as_str(),
            database: self.database.as_str(),
            password: &self.password,
            secret: self.names().application,
            path: Path::default(),
        }
    }

    /// The owner, and then the roles.
    pub fn logins(&self) -> impl Iterator<Item = Login<'_>> {
        [self.owner_login()]
            .into_iter()
            .chain(crate::roles::logins(self))
    }
}

/// A warning for each password that an update changes.
pub fn review(
    prior: &Database,
    new: &Database,
    is_known: bool,
) -> Result<Vec<Diagnostic>, Diagnostic> {
    let mut warnings = Vec::new();
    for login in new.logins().filter(|login| !login.is_in(prior)) {
        let Password {
            password_wo,
            password_wo_version,
            ..
        } = login.password;
        if is_known && password_wo_version.is_some() && password_wo.is_none() {
            return Err(login.value_needed());
        }
        if prior.logins().any(|old| old.user == login.user) {
            let summary = format!(
                "Role {:?} of {} gets a new password",
                login.user,
                new.address()
            );
            let detail = "Open sessions stay. New ones need the new password, so restart the clients that read it at their start.";
            warnings.push(Diagnostic::warning(summary, detail));
        }
    }
    Ok(warnings)
}
