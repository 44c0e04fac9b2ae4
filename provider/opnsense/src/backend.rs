//! A firewall as a backend of the engine.
//!
//! A resource renders a [`DesiredState`]. Its create, update or destroy is one transaction, which
//! keeps a marker item from its first save until the change is live. The marker shows that a create
//! is unfinished, and carries its heartbeat.

mod block;
mod diagnostics;
mod filter_warnings;
mod import;
mod layout;
mod live;
mod placement;
mod read;
mod replacement;
mod search;

pub use block::OpnsenseBlock;
pub use import::{Imported, import};
pub use layout::Layout;
pub use live::Live;
pub use placement::OnFirewall;

use crate::transaction::{Change, Operation};
use crate::{DesiredState, Firewall, Item, OwnedItems, Session, Snapshot, lock, service};
use async_trait::async_trait;
use harmony_engine::backend::{Access, Backend, ChangeSet, Commit, Observed, Query};
use harmony_engine::{
    Connections, Definition, Identity, ObjectInfo, Report, ResourceType, Run, Target,
};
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

/// The resource's item with this key, as last observed.
pub fn item<'a, D: Definition<Placement = OnFirewall>>(
    run: &'a Run<'_, D>,
    key: &str,
) -> Option<&'a Item> {
    let (live, layout) = (run.live(), run.site().layout());
    live.owned_items(layout).current.get(key).copied()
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

    async fn refuse_copies(&self, recorded: &Target) -> Result<(), Diagnostic> {
        let found = self.target(None).await?;
        if found.is(recorded) {
            return Ok(());
        }
        let certificates = found.authority.as_ref().zip(recorded.authority.as_ref());
        let is_other_machine =
            found.server != recorded.server && certificates.is_some_and(|(a, b)| a != b);
        let verdict = self.session().refuse_copies(is_other_machine).await;
        Ok(verdict.map_err(|kind| self.firewall.error(kind))?)
    }

    async fn check_replacement(
        &self,
        layout: &Layout,
        live: &Live,
        replaced: &(dyn for<'a> Fn(&'a ObjectInfo) -> bool + Sync),
    ) -> Result<Option<String>, Diagnostic> {
        replacement::check(&self.session(), layout, &live.snapshot, replaced).await
    }

    async fn observe(&self, query: Query<'_, Self>) -> Result<Observed<Live>, Diagnostic> {
        let live = self.read_resource(&query).await;
        let live = live.map_err(|kind| self.firewall.error(kind))?;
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
            (Commit::Apply, Some(before)) => {
                layout.desired = layout.desired.after(&before.desired);
                Operation::Update {
                    prior_keys: before.desired.keys().map(str::to_owned).collect(),
                }
            }
            (Commit::Destroy, _) => {
                layout.desired = layout.desired.emptied();
                Operation::Delete
            }
        };
        let (needed, observed) = (layout.desired.services(), &set.live.snapshot.services);
        let change = Change {
            layout: layout.clone(),
            ownership: set.ownership.clone(),
            services: service::select(|it| needed.contains(&it) || observed.contains(&it)),
            operation,
            is_unsynced: set.written.contains_key(layout::UNSYNCED),
            timeout: self.timeout().unwrap_or(DEFAULT_TIMEOUT),
        };
        let applied = self.firewall.apply(change, &self.stop).await;
        let applied = applied.map_err(|error| diagnostics::explain(error, &layout.desired))?;
        set.written.remove(layout::UNSYNCED);
        if applied.sync.failure.is_some() {
            set.written
                .insert(layout::UNSYNCED.to_owned(), String::new());
        }
        let filter_facts = self.filter_facts(&layout.desired, &applied.snapshot).await;
        let owned_items = OwnedItems::of(&layout, &applied.snapshot, &|it| set.ownership.owns(it));
        let mut warnings = diagnostics::apply_warnings(&self.firewall, &layout.desired, &applied);
        warnings.extend(filter_facts.warnings(&owned_items));
        warnings.into_iter().for_each(set.warn);
        set.live.snapshot = applied.snapshot.clone();
        *lock(&self.committed) = Some(applied.snapshot);
        Ok(())
    }
}
