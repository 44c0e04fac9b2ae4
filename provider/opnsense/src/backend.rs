//! A firewall as a backend of the engine.
//!
//! A resource renders a [`DesiredState`]. Its create, update or destroy is one transaction, which
//! keeps a marker item from its first save until the change is live. The marker shows that a create
//! is unfinished, and carries its heartbeat.

mod block;
mod diagnostics;
mod import;
mod layout;
mod live;
mod placement;
mod search;

pub use block::OpnsenseBlock;
pub use import::{Imported, import};
pub use layout::Layout;
pub use live::Live;
pub use placement::OnFirewall;
pub use search::Scope;

use crate::shared_reads::ServiceState;
use crate::transaction::{Change, Operation};
use crate::{DesiredState, Error, ErrorKind, Firewall, Services, Session, Snapshot, lock};
use async_trait::async_trait;
use harmony_engine::backend::{Access, Backend, ChangeSet, Commit, Observed, Query};
use harmony_engine::{Connections, Definition, Identity, Report, ResourceType, Run, Target};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tfplugin::{CancellationToken, Diagnostic};

/// The limit of a create or an update, unless `timeouts` gives one.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// How long to look at what a failed run has left.
const AFTER_FAILURE_TIMEOUT: Duration = Duration::from_secs(5);
/// The same after Ctrl-C, which must end a run within two seconds.
const AFTER_INTERRUPT_TIMEOUT: Duration = Duration::from_millis(500);

/// The provider's `opnsense` blocks.
pub type Firewalls = Connections<OpnsenseBlock>;

/// The type of a firewall resource. A failed create has been rolled back, or has left a marker for
/// the retry, so it needs no state.
pub const fn resource_type(name: &'static str, manual: &'static str) -> ResourceType {
    ResourceType::new(name, manual)
        .without_namespace()
        .never_tainted()
}

/// The identity of the firewall resource with this name.
pub fn identity(name: &str) -> Identity {
    Identity::new(name).within(DEFAULT_TIMEOUT)
}

/// The report of a firewall resource that has no outputs of its own.
pub fn report<D: Definition<Placement = OnFirewall>>(run: &Run<'_, D>) -> Report<()> {
    Report {
        warnings: diagnostics::refresh_warnings(run.site().layout(), run.live()),
        ..Report::from(())
    }
}

/// One operation's connection to a firewall.
pub struct Opnsense {
    firewall: Arc<Firewall>,
    stop: CancellationToken,
    access: Access,
    /// The snapshot with which a transaction has just checked its result. It serves as the next
    /// observation.
    committed: Mutex<Option<Arc<Snapshot>>>,
}

impl Opnsense {
    /// The time that a change may take; `None` if the connection is only for reading.
    fn timeout(&self) -> Option<Duration> {
        match self.access {
            Access::Create(timeout) | Access::Update(timeout) | Access::Destroy(timeout) => {
                Some(timeout)
            }
            Access::Refresh | Access::Read | Access::AfterFailure => None,
        }
    }

    fn session(&self) -> Session {
        let (firewall, stop) = (&self.firewall, &self.stop);
        match self.timeout() {
            Some(timeout) => firewall.changing(stop, timeout),
            None if self.access != Access::AfterFailure => firewall.reading(stop),
            None if stop.is_cancelled() => {
                firewall.changing(&CancellationToken::new(), AFTER_INTERRUPT_TIMEOUT)
            }
            None => firewall.changing(stop, AFTER_FAILURE_TIMEOUT),
        }
    }

    /// Observes the services. Only refreshes share a read, so no write depends on an old one.
    async fn read(&self, services: Services) -> Result<Live, Error> {
        let mut live = Live {
            firewall: self.firewall.name.clone(),
            ..Live::default()
        };
        if let Some(snapshot) = lock(&self.committed).take() {
            live.snapshot = snapshot;
            live.is_applied = true;
            return Ok(live);
        }
        let _announcement = self.timeout().map(|_| self.firewall.queue.announce());
        let (session, shared) = (self.session(), &self.firewall.shared_reads);
        let request = self.request_state(&session, services);
        let state = if self.access == Access::Refresh {
            let read = shared.get_or_read(services, request);
            session.bounded(read).await.flatten()
        } else {
            request.await
        };
        let ServiceState { snapshot, stopped } = state.map_err(|kind| self.firewall.error(kind))?;
        Ok(Live {
            snapshot,
            stopped,
            ..live
        })
    }

    /// Reads the services with one request each, however many items there are. Where the result
    /// goes into `objects`, a second request asks whether the service runs.
    async fn request_state(
        &self,
        session: &Session,
        services: Services,
    ) -> Result<ServiceState, ErrorKind> {
        let snapshot = Arc::new(session.load(services).await?);
        let mut stopped = Vec::new();
        if matches!(self.access, Access::Refresh | Access::AfterFailure) {
            for &service in services {
                if session.status(service).await? != "running" {
                    stopped.push(service);
                }
            }
        }
        Ok(ServiceState { snapshot, stopped })
    }
}

#[async_trait]
impl Backend for Opnsense {
    type Block = OpnsenseBlock;
    type Objects = DesiredState;
    type Layout = Layout;
    type Live = Live;

    fn open(
        _: &OpnsenseBlock,
        firewall: Arc<Firewall>,
        stop: &CancellationToken,
        access: Access,
    ) -> Self {
        Self {
            firewall,
            stop: stop.clone(),
            access,
            committed: Mutex::default(),
        }
    }

    /// A key may read nothing but one service, so only the URL and the certificate name a firewall.
    /// The certificate is known once it has answered.
    async fn target(&self, _: Option<&Target>) -> Result<Target, Diagnostic> {
        let certificate = self.firewall.verifier.presented().sha256;
        Ok(Target {
            name: self.firewall.name.clone(),
            ..placement::target(self.firewall.url.clone(), certificate)
        })
    }

    async fn observe(&self, query: Query<'_, Self>) -> Result<Observed<Live>, Diagnostic> {
        let live = self.read(query.layout.desired.services).await?;
        Ok(live.describe(&query, self.access))
    }

    async fn commit(&self, commit: Commit, set: ChangeSet<'_, Self>) -> Result<(), Diagnostic> {
        let mut layout = set.layout.clone();
        let operation = match (commit, set.before) {
            // The transaction writes and removes its marker itself.
            (Commit::Claim | Commit::Finish | Commit::GiveUp, _) => return Ok(()),
            (Commit::Apply, None) => Operation::Create {
                judged: set.live.owners.clone(),
            },
            (Commit::Apply, Some(before)) => Operation::Update {
                prior_keys: before.desired.keys().map(str::to_owned).collect(),
            },
            (Commit::Destroy, _) => {
                layout.desired.items.clear();
                Operation::Delete
            }
        };
        let change = Change {
            layout: layout.clone(),
            ownership: set.ownership.clone(),
            operation,
            timeout: self.timeout().unwrap_or(DEFAULT_TIMEOUT),
        };
        let applied = self.firewall.apply(change, &self.stop).await;
        let applied = applied.map_err(|error| diagnostics::explain(error, &layout.desired))?;
        diagnostics::apply_warnings(&self.firewall.name, &layout.desired, &applied)
            .for_each(set.warn);
        set.live.snapshot = applied.snapshot.clone();
        *lock(&self.committed) = Some(applied.snapshot);
        Ok(())
    }
}
