//! Keeps credentials fresh: renews them ahead of their expiry and after a 401, once for all who are waiting.

use std::sync::{Arc, Mutex, MutexGuard};

use futures::{
    FutureExt,
    future::{BoxFuture, WeakShared},
};
use jiff::{SignedDuration, Timestamp};

use super::{
    credentials::{Credentials, Grant, RenewalError},
    dial::{Client, Dialer},
    error::Problem,
};

/// How long a token or certificate file is trusted not to have changed.
const REREAD: SignedDuration = SignedDuration::from_secs(10);
/// Credentials are renewed when a fifth of their life is left, but no earlier than this before their expiry.
const MAX_MARGIN: SignedDuration = SignedDuration::from_secs(60);
/// Keeps a plugin whose tokens arrive expired, as under clock skew, from running for every request.
const MIN_LIFETIME: SignedDuration = SignedDuration::from_secs(1);

/// One grant, and the connections that present its certificate.
pub(super) struct Session {
    pub grant: Grant,
    pub client: Client,
    /// On the wall clock, which unlike the monotonic one keeps running while a laptop sleeps.
    renew_at: Option<Timestamp>,
}

type Renewal = Result<Arc<Session>, Arc<RenewalError>>;

#[derive(Default)]
struct State {
    current: Option<Arc<Session>>,
    /// The last renewal, until it finishes. It is weak so that it ends, and its plugin with it, when nobody waits.
    unfinished: Option<WeakShared<BoxFuture<'static, Renewal>>>,
}

pub(super) struct Sessions {
    pub credentials: Arc<Credentials>,
    pub dialer: Dialer,
    state: Mutex<State>,
}

impl Sessions {
    /// Blocks while it reads files, so that a bad one is reported before any request.
    pub fn new(credentials: Credentials, dialer: Dialer) -> Result<Self, Problem> {
        let grant = credentials.read()?;
        let sessions = Self {
            credentials: Arc::new(credentials),
            dialer,
            state: Mutex::default(),
        };
        if sessions.credentials.issuer.is_none() {
            sessions.state().current = Some(sessions.start(grant, None));
        }
        Ok(sessions)
    }

    pub fn latest(&self) -> Option<Arc<Session>> {
        self.state().current.clone()
    }

    /// Whether a renewal is under way, or was abandoned before it finished.
    pub fn is_stalled(&self) -> bool {
        self.state().unfinished.is_some()
    }

    /// The session to send a request in.
    pub async fn current(self: &Arc<Self>) -> Renewal {
        let Some(session) = self.latest() else {
            return self.replace(None).await;
        };
        if session.renew_at.is_none_or(|due| Timestamp::now() < due) {
            return Ok(session);
        }
        match self.replace(Some(&session)).await {
            Err(error)
                if session
                    .grant
                    .expires
                    .is_none_or(|expires| Timestamp::now() < expires) =>
            {
                tracing::warn!(%error, "keeping credentials that could not be renewed but have not expired");
                Ok(session)
            }
            renewed => renewed,
        }
    }

    /// Other credentials than those that the server has just refused, if there are any.
    pub async fn after_refusal(self: &Arc<Self>, refused: &Arc<Session>) -> Option<Renewal> {
        if self.credentials.issuer.is_none() && !self.credentials.has_files() {
            return None;
        }
        let (old, renewed) = (&refused.grant, self.replace(Some(refused)).await);
        let is_same =
            |new: &Grant| new.authorization == old.authorization && new.identity == old.identity;
        Some(renewed).filter(|renewed| {
            !renewed
                .as_ref()
                .is_ok_and(|session| is_same(&session.grant))
        })
    }

    /// Joins the renewal that is under way, or starts one unless `stale` has been replaced already.
    async fn replace(self: &Arc<Self>, stale: Option<&Arc<Session>>) -> Renewal {
        let renewal = {
            let mut state = self.state();
            let is_newer =
                |current: &&Arc<Session>| stale.is_none_or(|stale| !Arc::ptr_eq(stale, current));
            if let Some(newer) = state.current.as_ref().filter(is_newer) {
                return Ok(Arc::clone(newer));
            }
            state
                .unfinished
                .as_ref()
                .and_then(WeakShared::upgrade)
                .unwrap_or_else(|| {
                    let renewal = Arc::clone(self).renew(stale.cloned()).boxed().shared();
                    state.unfinished = renewal.downgrade();
                    renewal
                })
        };
        renewal.await
    }

    async fn renew(self: Arc<Self>, stale: Option<Arc<Session>>) -> Renewal {
        let header = stale
            .as_ref()
            .and_then(|stale| stale.grant.authorization.clone());
        let grant = Arc::clone(&self.credentials).obtain(header).await;
        let mut state = self.state();
        state.unfinished = None;
        let session = self.start(grant?, stale.as_deref());
        state.current = Some(Arc::clone(&session));
        Ok(session)
    }

    fn start(&self, grant: Grant, previous: Option<&Session>) -> Arc<Session> {
        // A connection keeps the certificate that it was opened with, so a new certificate needs a new pool.
        let client = match previous.filter(|previous| previous.grant.identity == grant.identity) {
            Some(previous) => previous.client.clone(),
            None => self.dialer.client(grant.identity.as_ref()),
        };
        let now = Timestamp::now();
        let until_margin = grant.expires.map(|expires| {
            let life = expires.duration_since(now);
            (life - (life / 5).min(MAX_MARGIN)).max(MIN_LIFETIME)
        });
        // Where there is an issuer, files are reread when it is asked, and never a reason to ask it.
        let rereads = self.credentials.issuer.is_none() && self.credentials.has_files();
        let wait = until_margin.or(rereads.then_some(REREAD));
        Arc::new(Session {
            grant,
            client,
            renew_at: wait.and_then(|wait| now.checked_add(wait).ok()),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        crate::session::lock(&self.state)
    }
}
