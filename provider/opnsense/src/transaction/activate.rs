//! Testing and reloading. `reconfigure` answers "ok" whatever happens, and activates everyone's saved edits.

use super::{Failure, Transaction, checks};
use crate::service::{Progress, TestFailure};
use crate::{ErrorKind, Service};
use serde_json::json;
use std::time::Duration;

const RUNNING: &str = "running";
/// How often, half a second apart, a service is asked whether it has come back.
const STATUS_POLLS: u32 = 10;
/// How often a reload is requested when it meets transient faults.
const RELOAD_ATTEMPTS: u32 = 3;
/// How long a reload runs before the service is asked whether it is stuck, and how often it is asked then.
const STUCK_AFTER: Duration = Duration::from_secs(30);
const STUCK_POLL: Duration = Duration::from_secs(5);

impl Transaction<'_> {
    pub fn progress(&self) -> Progress<'_> {
        checks::progress(self.session, self.batch, self.before, &self.now)
    }

    /// Runs a service's configuration test, and attributes a failure to the item that it names.
    pub async fn test(&self, service: &'static dyn Service) -> Result<(), Failure> {
        let progress = self.progress();
        let Some(TestFailure { alerts, uuid }) = service.test(&progress).await? else {
            return Ok(());
        };
        let kind = ErrorKind::Alerts {
            service: service.info().title,
            alerts,
        };
        for (position, owned_items) in progress.owned_now.iter().enumerate() {
            let mut items = owned_items.current.iter();
            if let Some((key, _)) = items.find(|(_, item)| Some(&item.uuid) == uuid.as_ref()) {
                return Err(Failure::of_item(position, key, "", kind));
            }
        }
        Err(kind.into())
    }

    /// Reloads a service, and gives its status once that is `running` or the service has had its time.
    ///
    /// With `confirm`, it fails if the service reports that our items were not deployed.
    pub async fn reload(
        &mut self,
        service: &'static dyn Service,
        confirm: bool,
    ) -> Result<String, ErrorKind> {
        let info = service.info();
        let Some(path) = info.reload_path else {
            return Ok(RUNNING.to_owned());
        };
        for attempts_left in (0..RELOAD_ATTEMPTS).rev() {
            self.session
                .pause(self.write_lock.until_reload(service))
                .await?;
            tracing::info!(
                firewall = self.session.firewall.name,
                "reloading {}",
                info.title
            );
            if !self.reloaded.contains(&service) {
                self.reloaded.push(service);
            }
            // The time is noted before the request too, for the next process in case this one is killed.
            self.write_lock.note_reload(service);
            let body = json!({});
            let answer = tokio::select! {
                answer = self.session.attempt(path, Some(&body)) => Some(answer),
                () = self.until_stuck(service) => None,
            };
            self.write_lock.note_reload(service);
            let Some(answer) = answer else {
                return Ok("stuck in a restart".to_owned());
            };
            match answer {
                Err(kind) if kind.is_transient() && attempts_left > 0 => continue,
                answer => answer?,
            };
            break;
        }
        if confirm {
            service.confirm_reload(&self.progress()).await?;
        }
        if info.daemon.is_none() {
            return Ok(RUNNING.to_owned());
        }
        let mut polls = 1..STATUS_POLLS;
        loop {
            let status = self.session.status(service).await?;
            if matches!(&*status, RUNNING | "disabled") || polls.next().is_none() {
                return Ok(status);
            }
            self.session.pause(Duration::from_millis(500)).await?;
        }
    }

    /// Ends once a reload is known to be stuck. One that is only slow is left to finish.
    async fn until_stuck(&self, service: &dyn Service) {
        tokio::time::sleep(STUCK_AFTER).await;
        // The moment between the old process and the new one looks the same, so it takes two looks.
        let mut was_stuck = false;
        loop {
            let is_stuck = service.is_reload_stuck(self.session).await;
            if is_stuck && was_stuck {
                return;
            }
            was_stuck = is_stuck;
            tokio::time::sleep(if is_stuck {
                Duration::from_secs(1)
            } else {
                STUCK_POLL
            })
            .await;
        }
    }

    /// Reloads a service, and fails unless it then runs with our items.
    pub async fn activate(&mut self, service: &'static dyn Service) -> Result<(), ErrorKind> {
        let status = self.reload(service, true).await?;
        if status == RUNNING || service.may_stay_stopped(&self.now) {
            return Ok(());
        }
        Err(ErrorKind::NotRunning {
            service: service.info().title,
            status,
            advice: service.why_stopped(&self.progress()),
        })
    }
}
