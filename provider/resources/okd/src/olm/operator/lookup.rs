//! Asking the catalog what it offers.

use super::Operator;
use super::package::Channel;
use crate::olm::catalog::Serving;
use crate::olm::{CATALOG, PACKAGE};
use harmony_kubernetes::backend::Error;
use harmony_kubernetes::{Object, Session};
use semver::Version;
use serde_json::Value as Json;
use std::time::Duration;
use tfplugin::Diagnostic;

/// How long the package server may lag behind a catalog that is ready.
const LISTING_WAIT: Duration = Duration::from_secs(15);
/// The same, while it lists nothing at all of that catalog.
const LOADING_WAIT: Duration = Duration::from_secs(300);

impl Operator {
    pub(super) async fn channel(
        &self,
        session: &Session,
        installed: Option<&Version>,
    ) -> Result<Channel, Error> {
        let (namespace, source, package) =
            (&**self.source_namespace, &**self.source, self.package());
        let catalog = CATALOG.named(namespace, source);
        session
            .await_kind(&catalog)
            .await
            .map_err(|error| Error::Refused("name", error))?;
        match session.get(&catalog).await {
            Err(error) if error.is_forbidden() => {}
            Ok(None) => {
                let all = session
                    .list(&CATALOG.all(namespace))
                    .await
                    .unwrap_or_default();
                let detail = format!(
                    "The catalogs in {namespace} are: {:?}. Check `source` and `source_namespace`. To install from a catalog of this \
                     apply, set `source` to its resource's `name`.",
                    all.iter().map(Object::name).collect::<Vec<_>>()
                );
                return Err(Diagnostic::error(format!("There is no {catalog}"), detail)
                    .at("source")
                    .into());
            }
            found => {
                found
                    .map(|_| session.wait(vec![Box::new(Serving::new(catalog.clone()))]))?
                    .await?
            }
        }
        // Several catalogs can have a package of one name, and only a list tells them apart.
        let (manifest, labels) = (
            PACKAGE.named(namespace, &package),
            format!("catalog={source},catalog-namespace={namespace}"),
        );
        let is_complete = |manifest: &Json| Channel::of(self, manifest, installed).is_ok();
        let mut found = session
            .await_listed(&manifest, &labels, LISTING_WAIT, is_complete)
            .await?;
        if found.is_none()
            && session
                .select(&PACKAGE.all(namespace), &labels)
                .await?
                .is_empty()
        {
            found = session
                .await_listed(&manifest, &labels, LOADING_WAIT, is_complete)
                .await?;
        }
        let manifest = found.ok_or_else(|| {
            let detail = format!("List its packages with: kubectl get packagemanifests --namespace {namespace} --selector catalog={source}");
            Diagnostic::error(format!("{catalog} has no package {package:?}"), detail).at(if self.package.is_some() { "package" } else { "name" })
        })?;
        Ok(Channel::of(self, &manifest, installed)?)
    }
}
