//! Checking what new pods depend on, before a Deployment with the strategy Recreate stops those that serve.
//!
//! Only what the old pods do without is checked, and only as far as the credentials may read it.

use super::{Desired, Error, Writer};
use crate::wait::ARRIVAL_GRACE;
use crate::{Kind, Object, ObjectRef, kinds};
use serde_json::Value as Json;
use std::collections::BTreeSet;
use tfplugin::Diagnostic;

const RUNTIME_CLASS: Kind = Kind {
    api_version: "node.k8s.io/v1",
    name: "RuntimeClass",
};

/// The objects without which a Deployment's pods cannot start, each with the key that it must have, if any.
fn dependencies<'a>(namespace: &str, deployment: &'a Json) -> BTreeSet<(ObjectRef, &'a str)> {
    let pod = deployment.at("/spec/template/spec");
    let mut sources = vec![
        (kinds::PRIORITY_CLASS.all(""), pod, "priorityClassName"),
        (RUNTIME_CLASS.all(""), pod, "runtimeClassName"),
        (
            kinds::SERVICE_ACCOUNT.all(namespace),
            pod,
            "serviceAccountName",
        ),
    ];
    let [secrets, maps, claims] =
        [kinds::SECRET, kinds::CONFIG_MAP, kinds::CLAIM].map(|it| it.all(namespace));
    for volume in pod.items("/volumes") {
        sources.push((secrets.clone(), &volume["secret"], "secretName"));
        sources.push((maps.clone(), &volume["configMap"], "name"));
        sources.push((
            claims.clone(),
            &volume["persistentVolumeClaim"],
            "claimName",
        ));
    }
    for container in pod
        .items("/containers")
        .iter()
        .chain(pod.items("/initContainers"))
    {
        let keys = container
            .items("/env")
            .iter()
            .map(|it| it.at("/valueFrom/secretKeyRef"));
        let whole = container
            .items("/envFrom")
            .iter()
            .map(|it| &it["secretRef"]);
        sources.extend(
            keys.chain(whole)
                .map(|source| (secrets.clone(), source, "name")),
        );
    }
    let needed = |(collection, source, field): (ObjectRef, &'a Json, &str)| {
        let name = source[field]
            .as_str()
            .filter(|_| source["optional"] != true)?
            .to_owned();
        Some((ObjectRef { name, ..collection }, source.text("/key")))
    };
    sources.into_iter().filter_map(needed).collect()
}

impl Writer<'_> {
    /// Whether the object, or this key of it, is known not to exist. Another resource of the same apply may be making it.
    async fn is_missing(&self, reference: &ObjectRef, key: &str) -> Result<bool, Error> {
        match self.session.await_object(reference, ARRIVAL_GRACE).await {
            Err(error) if error.is_forbidden() => Ok(false),
            found => Ok(found?.is_none_or(|it| !key.is_empty() && it["data"][key].is_null())),
        }
    }

    /// The class of a new claim of ours, if nothing could ever bind that. Volumes that were made by hand need no class object.
    async fn missing_class(&self, claim: &Desired) -> Result<Option<ObjectRef>, Error> {
        let name = claim.body.text("/spec/storageClassName");
        let class = kinds::STORAGE_CLASS.named("", name);
        if name.is_empty() || !self.is_missing(&class, "").await? {
            return Ok(None);
        }
        let volumes = self.session.list(&kinds::VOLUME.all("")).await;
        let has_none =
            volumes.is_ok_and(|all| all.iter().all(|it| it["spec"]["storageClassName"] != name));
        Ok(has_none.then_some(class))
    }

    pub(super) async fn refuse_hopeless_recreation(&self) -> Result<(), Error> {
        let stops_serving_pods = |it: &&Desired| {
            it.body.at("/spec/strategy/type") == "Recreate"
                && self
                    .live
                    .get(&it.reference)
                    .count("/status/availableReplicas")
                    > 0
                && !self.layout.has_any_kinds
        };
        for deployment in self.layout.owned().filter(stops_serving_pods) {
            let namespace = &deployment.reference.namespace;
            let old = dependencies(namespace, self.live.get(&deployment.reference));
            for (needed, key) in dependencies(namespace, &deployment.body).difference(&old) {
                let missing = match self.layout.get(needed) {
                    Some(own) => self.missing_class(own).await?.map(|it| it.to_string()),
                    None if !self.is_missing(needed, key).await? => None,
                    None if key.is_empty() => Some(needed.to_string()),
                    None => Some(format!("{needed} with the key {key}")),
                };
                if let Some(missing) = missing {
                    let summary =
                        format!("The new pods of {} could not start", deployment.reference);
                    let detail = format!(
                        "There is no {missing}. The old pods would be stopped first, so nothing was changed.\n\n\
                         Create that, or correct the argument that names it."
                    );
                    return Err(Diagnostic::error(summary, detail).into());
                }
            }
        }
        Ok(())
    }
}
