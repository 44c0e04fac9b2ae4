//! What a cluster serves and which cluster it is. Each question is asked once for the process, and only
//! about the groups in use, so the cost does not grow with the number of CRDs.

use crate::session::lock;
use crate::{Error, ErrorKind, Object, ObjectRef, Session, kinds};
use http::Method;
use serde_json::Value as Json;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::OnceCell;

#[derive(Default)]
pub(crate) struct Discovered {
    /// By API version and kind. Only what is served is kept, since the rest may yet arrive.
    kinds: Mutex<HashMap<String, Arc<OnceCell<Served>>>>,
    api_versions: OnceCell<Vec<String>>,
    version: OnceCell<String>,
    uid: OnceCell<Option<String>>,
    /// Those that exist, or that we may not read.
    namespaces: Mutex<HashSet<String>>,
}

#[derive(Clone)]
struct Served {
    plural: String,
    namespaced: bool,
}

fn cache_key(of: &ObjectRef) -> String {
    format!("{}/{}", of.api_version, of.kind)
}

/// Served where OKD's security context constraints are. Such a cluster assigns each pod's UID, and makes Routes of Ingresses.
pub const SCC_GROUP: &str = "security.openshift.io";

pub(crate) fn prefix(api_version: &str) -> String {
    format!(
        "/{}/{api_version}",
        if api_version.contains('/') {
            "apis"
        } else {
            "api"
        }
    )
}

impl Session {
    /// The API server's version, such as `v1.34.3`.
    pub async fn version(&self) -> Result<String, Error> {
        let ask = async {
            let answer = self
                .exchange(
                    "read the version",
                    Method::GET,
                    "/version",
                    None,
                    "gitVersion",
                )
                .await?;
            Ok(answer.text("/gitVersion").to_owned())
        };
        self.once(&self.cluster.discovered.version, ask)
            .await
            .cloned()
    }

    /// Every group and version that is served now, such as `apps/v1`.
    pub async fn api_versions(&self) -> Result<Vec<String>, Error> {
        let answer = self
            .exchange("list the API groups", Method::GET, "/apis", None, "groups")
            .await?;
        let versions = answer
            .items("/groups")
            .iter()
            .flat_map(|group| group.items("/versions"));
        Ok(["v1"]
            .into_iter()
            .chain(versions.map(|version| version.text("/groupVersion")))
            .map(Into::into)
            .collect())
    }

    /// Whether an API group that is part of a distribution is served.
    pub async fn serves_group(&self, group: &str) -> Result<bool, Error> {
        let versions = self
            .once(&self.cluster.discovered.api_versions, self.api_versions())
            .await?;
        Ok(versions
            .iter()
            .any(|version| version.split('/').next() == Some(group)))
    }

    /// The UID of `kube-system`, which lasts as long as the cluster; `None` if we may not read it.
    pub async fn cluster_uid(&self) -> Result<Option<String>, Error> {
        let ask = async {
            match self.get(&kinds::NAMESPACE.named("", "kube-system")).await {
                Err(error) if error.is_forbidden() => Ok(None),
                found => Ok(found?.map(|namespace| namespace.uid().to_owned())),
            }
        };
        self.once(&self.cluster.discovered.uid, ask).await.cloned()
    }

    /// Whether a namespace is known to be missing. One that exists is asked about only once.
    pub(crate) async fn lacks_namespace(&self, name: &str) -> Result<bool, Error> {
        let namespaces = &self.cluster.discovered.namespaces;
        if lock(namespaces).contains(name) {
            return Ok(false);
        }
        match self.get(&kinds::NAMESPACE.named("", name)).await {
            Ok(None) => return Ok(true),
            Err(error) if !error.is_forbidden() => return Err(error),
            _ => lock(namespaces).insert(name.to_owned()),
        };
        Ok(false)
    }

    /// Asks unless another operation has, or is doing so.
    async fn once<'a, T>(
        &self,
        cell: &'a OnceCell<T>,
        ask: impl Future<Output = Result<T, Error>>,
    ) -> Result<&'a T, Error> {
        // The grace lets our own request, which has the same deadline, fail first and say why.
        let overdue = self.deadline + Duration::from_millis(100);
        let answer = tokio::time::timeout_at(overdue, cell.get_or_try_init(|| Box::pin(ask))).await;
        answer.unwrap_or_else(|_| Err(self.error("discover the API", ErrorKind::TimedOut)))
    }

    /// The name of a kind in URLs.
    pub(crate) async fn plural(&self, of: &ObjectRef) -> Result<String, Error> {
        if let Some((_, plural)) = kinds::BUILT_IN.iter().find(|(kind, _)| of.is(*kind)) {
            return Ok((*plural).to_owned());
        }
        Ok(self.served(of).await?.plural)
    }

    /// Whether objects of this kind have a namespace.
    pub async fn is_namespaced(&self, of: &ObjectRef) -> Result<bool, Error> {
        Ok(self.served(of).await?.namespaced)
    }

    /// The reference without its namespace, if its kind is known to have none.
    pub async fn scoped(&self, reference: ObjectRef) -> Result<ObjectRef, Error> {
        match self.is_namespaced(&reference).await {
            Ok(false) => Ok(ObjectRef {
                namespace: String::new(),
                ..reference
            }),
            Err(error) if !error.is_not_served() => Err(error),
            _ => Ok(reference),
        }
    }

    async fn served(&self, of: &ObjectRef) -> Result<Served, Error> {
        let cell = lock(&self.cluster.discovered.kinds)
            .entry(cache_key(of))
            .or_default()
            .clone();
        self.once(&cell, self.look_up(of)).await.cloned()
    }

    /// Asks again about a kind that was served earlier in this process, and forgets it if it is gone.
    pub(crate) async fn is_no_longer_served(&self, of: &ObjectRef) -> bool {
        if of.is_built_in() {
            return false;
        }
        // The API's list of kinds can lag behind the deletion of a CRD.
        for pause in [0, 100, 400].map(Duration::from_millis) {
            tokio::time::sleep(pause).await;
            if self
                .look_up(of)
                .await
                .is_err_and(|error| error.is_not_served())
            {
                lock(&self.cluster.discovered.kinds).remove(&cache_key(of));
                return true;
            }
        }
        false
    }

    async fn look_up(&self, of: &ObjectRef) -> Result<Served, Error> {
        let action = format!("find {of}");
        let served = match self
            .exchange(
                &action,
                Method::GET,
                &prefix(&of.api_version),
                None,
                "resources",
            )
            .await
        {
            // A proxy's 404 looks the same, so only the API's own list shows that a group is absent.
            Err(error)
                if error.is_404() && !self.api_versions().await?.contains(&of.api_version) =>
            {
                Json::Null
            }
            answer => answer?,
        };
        let found = served
            .items("/resources")
            .iter()
            .find(|r| r["kind"] == *of.kind && !r.text("/name").contains('/'));
        found
            .map(|r| Served {
                plural: r.text("/name").to_owned(),
                namespaced: r["namespaced"] == true,
            })
            .ok_or_else(|| {
                self.error(
                    &action,
                    ErrorKind::NotServed {
                        api_version: of.api_version.clone(),
                        kind: of.kind.clone(),
                    },
                )
            })
    }

    /// An object's reference and plural in a version that is served: its own, or another once an upgrade has dropped
    /// that. `None` if no version of its group serves its kind, so that it cannot exist.
    pub(crate) async fn locate(
        &self,
        reference: &ObjectRef,
    ) -> Result<Option<(ObjectRef, String)>, Error> {
        match self.plural(reference).await {
            Err(error) if error.is_not_served() => {}
            plural => return Ok(Some((reference.clone(), plural?))),
        }
        for api_version in self.api_versions().await? {
            let sibling = ObjectRef {
                api_version,
                ..reference.clone()
            };
            if sibling.group() == reference.group() {
                match self.plural(&sibling).await {
                    Err(error) if error.is_not_served() => {}
                    plural => return Ok(Some((sibling, plural?))),
                }
            }
        }
        Ok(None)
    }
}
