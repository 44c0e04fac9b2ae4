//! The part of a plan that both resources share: refusals, warnings and known outputs.

use super::Database;
use crate::backup::folder::NEW_FOLDER;
use crate::backup::restore;
use crate::{Postgres, password, roles, storage, synchronous, upgrade};
use harmony_engine::Change;
use tfplugin::Diagnostic;

impl Database {
    /// Refuses what the operator would refuse, or would accept and then ignore.
    pub fn check_update(&self, new: &Self) -> Result<(), Diagnostic> {
        storage::check_update(self, new)?;
        let fixed = [
            ("database", self.database != new.database),
            ("owner", self.owner != new.owner),
            ("storage_class", self.storage_class != new.storage_class),
            (
                "wal_storage_class",
                self.wal_storage_size.is_some() && self.wal_storage_class != new.wal_storage_class,
            ),
        ];
        fixed.into_iter().find(|(_, changed)| *changed).map_or(Ok(()), |(argument, _)| {
            let detail = "It counts only when the database is first made, so the change would have no effect. Put the old value back.";
            Err(Diagnostic::error(format!("{argument} cannot change"), detail).at(argument))
        })
    }

    /// Refuses a create with the `new` arguments that finds this database, which cannot become that.
    pub fn check_adoption(&self, new: &Self) -> Result<(), Diagnostic> {
        self.check_update(new)?;
        upgrade::refuse_downgrade(self.image.major, new)
    }

    /// `has_cluster` tells whether the last refresh found the database at any site.
    pub fn review<D: Postgres>(
        &self,
        change: &mut Change<'_, '_, D>,
        has_cluster: bool,
    ) -> Result<(), Diagnostic> {
        self.plan_exports(change, has_cluster);
        let prior = change.prior.map(|prior| prior.args.resource.database());
        if change.knows("synchronous")
            && prior.is_none_or(|prior| prior.synchronous != self.synchronous)
        {
            synchronous::cost(self)
                .into_iter()
                .for_each(|warning| change.warn(warning));
        }
        if !has_cluster && change.knows("restore") && change.knows("image") {
            restore::fits_image(self)?;
        }
        let Some(prior) = prior else {
            return Ok(());
        };
        prior.check_update(self)?;
        if !has_cluster {
            return Ok(());
        }
        let mut warnings = password::review(prior, self, change.is_known)?;
        if !warnings.is_empty() {
            // `harmony_postgres_credentials` waits for an unknown `id`.
            change.defer("id");
            self.defer_secret_names(change);
        }
        if change.knows("role") {
            if roles::absent_from(prior, self).next().is_some() {
                change.defer("id");
            }
            warnings.extend(roles::absent_from(self, prior).map(roles::stays));
        }
        if change.changes("restore") {
            warnings.extend(restore::review_update(prior, self)?);
        }
        if change.knows("backup") {
            warnings.extend(crate::backup::review_update(prior, self));
        }
        warnings
            .into_iter()
            .for_each(|warning| change.warn(warning));
        Ok(())
    }

    /// Plans the names of the connection Secrets as unknown, for a change of their hosts or passwords. A
    /// `harmony_webapp` that refers to one then restarts its pods in the same apply.
    pub fn defer_secret_names<D: Postgres>(&self, change: &mut Change<'_, '_, D>) {
        change.defer("connection_secret");
        if change.knows("role") {
            change.defer_values("role_secrets", roles::secret_names(self).into_keys());
        }
    }

    fn plan_exports<D: Postgres>(&self, change: &mut Change<'_, '_, D>, has_cluster: bool) {
        change.derive(
            &["name", "role"],
            "role_secrets",
            &roles::secret_names(self),
        );
        let Some(prior) = change.prior else {
            change.derive(
                &["name"],
                "connection_secret",
                &self.names().connection.name,
            );
            return;
        };
        if self.backup.is_none() {
            for output in ["backup_source", "last_backup", "recoverable_since"] {
                change.derive(&["backup"], output, &None::<String>);
            }
        } else if !has_cluster
            || prior
                .tracking
                .objects
                .values()
                .any(|text| text.contains(NEW_FOLDER))
        {
            change.defer("backup_source");
        }
    }
}
