//! Asking the catalog what it offers.

use super::Operator;
use super::package::Channel;
use super::steps::NO_COPIES;
use crate::olm::catalog::Serving;
use crate::olm::{CATALOG, CSV, PACKAGE};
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
    /// OLM copies an operator's CSV into each namespace that it watches, and takes the copy there for an installation.
    pub(super) async fn refuse_other_installation(
        &self,
        session: &Session,
        channel: &Channel,
    ) -> Result<(), Diagnostic> {
        // A tenant sees only the copies, and a namespace that is yet to be made has none.
        let csvs = match session.select(&CSV.all(""), NO_COPIES).await {
            Err(error) if error.is_forbidden() => session.list(&CSV.all(&self.namespace)).await?,
            all => all?,
        };
        for csv in csvs.iter().filter(|csv| !csv.is_terminating()) {
            let home = match csv.label("olm.copiedFrom") {
                "" => csv.text("/metadata/namespace"),
                home => home,
            };
            let watches_ours =
                match csv.at("/metadata/annotations")["olm.targetNamespaces"].as_str() {
                    Some(targets) => {
                        targets.is_empty() || targets.split(',').any(|it| it == &**self.namespace)
                    }
                    None => !csv.label("olm.copiedFrom").is_empty(),
                };
            let is_same_package = channel.versions.contains_key(csv.name())
                || csv
                    .at("/metadata/labels")
                    .get(self.package_label(home))
                    .is_some();
            if home != &**self.namespace && watches_ours && is_same_package {
                let detail = format!(
                    "{} in namespace {home} watches {} too, and OLM installs no second one there. Use that installation, or \
                     narrow the namespaces that it watches.",
                    csv.name(),
                    self.namespace
                );
                let summary = format!("{} is already installed in {home}", self.package());
                return Err(Diagnostic::error(summary, detail).at("namespace"));
            }
        }
        Ok(())
    }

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
