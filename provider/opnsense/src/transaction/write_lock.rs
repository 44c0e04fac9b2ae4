//! The right to change one firewall, and the time between its reloads.

use crate::{ErrorKind, Firewall, Service, Session};
use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use tokio::sync::OwnedMutexGuard;

/// Reloads in quick succession can leave a daemon stopped.
const RELOAD_SPACING: Duration = Duration::from_millis(2500);
const LOCK_POLL: Duration = Duration::from_millis(50);

/// When this process last reloaded each service, by its module.
pub(super) type ReloadTimes = HashMap<&'static str, SystemTime>;

/// The right to change one firewall.
///
/// Provider aliases are separate processes, so it includes a lock file, and each daemon has a file whose modification
/// time is that of its last reload. Runs on other machines are noticed only by reading back.
pub(super) struct WriteLock {
    firewall: Arc<Firewall>,
    reload_times: Mutex<OwnedMutexGuard<ReloadTimes>>,
    _file: Option<File>,
}

fn shared_file(firewall: &Firewall, extension: &str) -> std::io::Result<File> {
    let name = format!("harmony-opnsense-{:.16}", crate::sha256(&firewall.url));
    let path = std::env::temp_dir().join(name).with_extension(extension);
    let created = File::create_new(&path)
        .and_then(|file| file.set_modified(SystemTime::UNIX_EPOCH).map(|()| file));
    created
        .or_else(|_| File::options().write(true).open(&path))
        .or_else(|_| File::open(&path))
}

impl WriteLock {
    pub async fn take(
        session: &Session,
        guard: OwnedMutexGuard<ReloadTimes>,
    ) -> Result<Self, ErrorKind> {
        let file = shared_file(&session.firewall, "lock")
            .inspect_err(|error| tracing::warn!("going on without a lock file: {error}"))
            .ok();
        while file
            .as_ref()
            .is_some_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
        {
            session.pause(LOCK_POLL).await?;
        }
        Ok(Self {
            firewall: session.firewall.clone(),
            reload_times: Mutex::new(guard),
            _file: file,
        })
    }

    /// `None` for a service without a daemon, whose reloads need no spacing.
    fn reload_file(&self, service: &dyn Service) -> Option<File> {
        let info = service.info();
        info.daemon.as_ref()?;
        shared_file(&self.firewall, info.module).ok()
    }

    /// How long until the next reload of this service may start.
    pub fn until_reload(&self, service: &dyn Service) -> Duration {
        let ours = crate::lock(&self.reload_times)
            .get(service.info().module)
            .copied();
        let file = self.reload_file(service);
        let last = ours.max(file.and_then(|file| file.metadata().ok()?.modified().ok()));
        last.map_or(Duration::ZERO, |last| {
            RELOAD_SPACING.saturating_sub(last.elapsed().unwrap_or_default())
        })
    }

    pub fn note_reload(&self, service: &dyn Service) {
        let (info, now) = (service.info(), SystemTime::now());
        if info.daemon.is_some() {
            crate::lock(&self.reload_times).insert(info.module, now);
        }
        // Another user's file cannot be touched; the time above then has to do.
        let _ = self.reload_file(service).map(|file| file.set_modified(now));
    }
}
