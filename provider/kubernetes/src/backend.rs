//! A cluster as a backend of the engine.
//!
//! A resource renders [`Objects`] in stages. The first object is its anchor: it is written first and
//! deleted last, lists the others, and is marked until the create has finished. That is how a run
//! resumes a killed one without any state.

pub mod actions;
mod address;
mod block;
mod claims;
mod contents;
mod desired;
mod error;
mod followed_secret;
pub mod import;
mod layout;
mod live;
mod masks;
mod placement;
mod prerequisite;
mod progress;
mod recreation;
mod refusals;
mod removal;
mod review;
mod routes;
mod search;
mod secrets;
pub mod stamps;
mod terminating_claims;
mod text;
mod write;
mod writer;

pub use address::Address;
pub use block::KubernetesBlock;
pub use desired::{Desired, Mask, Objects, Stage};
pub use error::{Advice, Error};
pub use followed_secret::FollowedSecret;
pub use layout::Layout;
pub use live::Live;
pub use placement::{
    OnCluster, common_metadata, own_metadata, split_cluster, split_keys, storable_annotations,
    unreserved_labels,
};
pub use prerequisite::Operator;
pub use removal::Removal;
pub use routes::is_route;
pub use search::Scope;
pub use secrets::{
    SecretSource, StoredSecret, is_intact as is_secret_intact, revision as secret_revision,
    tied_revisions as secret_revisions_of_pods,
};
pub use text::MASKED;
pub use writer::Writer;

use crate::session::lock;
use crate::wait::{Condition, Gone};
use crate::{Cluster, Object, ObjectRef, Session};
use async_trait::async_trait;
use futures::future::BoxFuture;
use harmony_engine::backend::{Access, Backend, ChangeSet, Commit, Observed, Query};
use harmony_engine::{Connections, Target};
use serde::{Deserialize, Serialize};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use tfplugin::{CancellationToken, Diagnostic};

/// The provider's `kubernetes` blocks.
pub type Clusters = Connections<KubernetesBlock>;

/// One operation's connection to a cluster.
pub struct Kubernetes {
    /// Its requests.
    pub session: Session,
    /// The `public_domain` of the cluster's block.
    pub public_domain: Option<String>,
    access: Access,
    /// What a commit has just left, if it waited for nothing. It serves as the next observation.
    committed: Mutex<Option<Live>>,
}

/// The fact that a cluster serves an API group.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Served {
    /// It does.
    #[serde(rename = "served")]
    Yes,
}

impl Kubernetes {
    /// Whether the cluster serves an API group that is part of a distribution.
    pub async fn served(&self, group: &str) -> Result<Option<Served>, Diagnostic> {
        Ok(self
            .session
            .serves_group(group)
            .await?
            .then_some(Served::Yes))
    }

    async fn read(&self, query: &Query<'_, Self>) -> Result<Live, Error> {
        if let Some(live) = lock(&self.committed)
            .take()
            .filter(|_| query.is_after_commit)
        {
            return Ok(live);
        }
        let (session, layout) = (&self.session, query.layout);
        if matches!(self.access, Access::Create(_) | Access::Update(_)) {
            layout.await_kinds(session).await?;
        }
        let known = query.known.iter().filter_map(|key| key.parse().ok());
        let is_create = matches!(self.access, Access::Create(_));
        // Where the namespace is missing, one request stands for one about each object.
        let namespace = layout
            .owned()
            .map(|it| &it.reference.namespace)
            .find(|it| !it.is_empty());
        let missing = match namespace {
            Some(name) if is_create && session.lacks_namespace(name).await? => Some(name.clone()),
            _ => None,
        };
        let mut live = Live::observe(session, layout, known, missing).await?;
        if is_create {
            self.await_terminating(&mut live).await?;
        }
        // A manifest has no `ready`, and may have hundreds of routes.
        if !layout.has_any_kinds && !matches!(self.access, Access::Destroy(_)) {
            live.read_routers(session, |_| true).await?;
            followed_secret::read(session, layout, &mut live).await?;
        }
        Ok(live)
    }

    /// Waits for what is being deleted, such as the objects of the instance that a create replaces. A
    /// claim cannot go before the pods that mount it, so that is not waited for.
    async fn await_terminating(&self, live: &mut Live) -> Result<(), Error> {
        let staying = live
            .objects
            .values()
            .filter(|object| !object.is_terminating());
        let mounted: Vec<ObjectRef> = staying.flat_map(claims::mounted_by).collect();
        let terminating = live.objects.extract_if(.., |reference, object| {
            object.is_terminating() && !mounted.contains(reference)
        });
        let gone = terminating.map(|(reference, object)| {
            Box::new(Gone {
                reference,
                uid: object.uid().to_owned(),
            }) as Box<dyn Condition>
        });
        let gone = gone.collect();
        Ok(self.session.wait(gone).await?)
    }
}

#[async_trait]
impl Backend for Kubernetes {
    type Block = KubernetesBlock;
    type Objects = Objects;
    type Layout = Layout;
    type Live = Live;

    fn open(
        block: &KubernetesBlock,
        cluster: Arc<Cluster>,
        stop: &CancellationToken,
        access: Access,
    ) -> Self {
        let session = match access {
            Access::Refresh => cluster.refreshing(stop, stamps::OWNER),
            Access::Read => cluster.reading(stop),
            Access::AfterFailure => cluster.reading(stop).winding_up(),
            Access::Create(timeout) | Access::Update(timeout) | Access::Destroy(timeout) => {
                cluster.changing(stop, timeout)
            }
        };
        Self {
            session,
            public_domain: block.public_domain.as_ref().map(ToString::to_string),
            access,
            committed: Mutex::default(),
        }
    }

    async fn target(&self, known: Option<&Target>) -> Result<Target, Diagnostic> {
        let connection = &self.session.cluster.connection;
        let mut target = Target {
            name: connection.name.clone(),
            server: connection.server.clone(),
            uid: known.and_then(|known| known.uid.clone()),
            authority: connection.authority_sha256.clone(),
        };
        if known != Some(&target) {
            target.uid = self.session.cluster_uid().await?;
        }
        Ok(target)
    }

    async fn observe(&self, query: Query<'_, Self>) -> Result<Observed<Live>, Diagnostic> {
        let mut live = self
            .read(&query)
            .await
            .map_err(|error| query.layout.explain(error))?;
        let mut objects = Vec::new();
        live.objects.retain(|reference, object| {
            let layout = match query.before {
                Some(before) if query.layout.get(reference).is_none() => before,
                _ => query.layout,
            };
            if layout.is_shared(reference) {
                return true;
            }
            let info = layout.info(reference, object);
            let is_kept = (query.keep)(&info);
            objects.push(info);
            is_kept
        });
        Ok(Observed { live, objects })
    }

    async fn commit(&self, commit: Commit, set: ChangeSet<'_, Self>) -> Result<(), Diagnostic> {
        let mut conditions = if commit == Commit::Apply {
            set.layout.take_conditions()
        } else {
            Vec::new()
        };
        for stage in &mut conditions {
            stage.retain(|condition| set.wait || condition.is_mandatory());
        }
        let waits = conditions.iter().any(|stage| !stage.is_empty());
        let is_last_word = commit == Commit::Apply && !waits;
        let mut writer = Writer::new(self, set);
        let outcome = match commit {
            Commit::Claim => writer.claim().await,
            Commit::Apply => writer.apply(conditions).await,
            Commit::Finish => writer.finish().await,
            Commit::GiveUp => writer.give_up().await,
            Commit::Destroy => writer.remove_all().await,
        };
        *lock(&self.committed) = (is_last_word && outcome.is_ok()).then(|| writer.live.clone());
        outcome.map_err(|error| writer.layout.explain(error))
    }

    async fn outdated(&self, layout: &Layout) -> Result<Vec<String>, Diagnostic> {
        Ok(followed_secret::with_stale_pods(&self.session, layout).await?)
    }

    fn heartbeat(&self, layout: &Layout, owner_id: &str) -> BoxFuture<'static, Infallible> {
        Box::pin(progress::heartbeat(
            self.session.afterwards(),
            layout.anchor().cloned(),
            owner_id.to_owned(),
        ))
    }
}
