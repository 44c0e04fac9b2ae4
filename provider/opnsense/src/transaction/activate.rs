//! Testing and reloading. `reconfigure` answers "ok" whatever happens, and activates everyone's saved edits.

use super::{Failure, Transaction};
use crate::haproxy::{self, BACKEND, FRONTEND, HAPROXY, sections};
use crate::{ErrorKind, Item, Mark, Snapshot};
use serde_json::json;
use std::collections::BTreeSet;
use std::time::Duration;

/// How often, half a second apart, a service is asked whether it has come back.
const STATUS_POLLS: u32 = 10;

/// When a reload fails, OPNsense restarts HAProxy: it stops listening and then waits for every open connection. Only
/// another reload, with a file that works, ends that.
const RELOAD_LIMIT: Duration = Duration::from_secs(30);

impl Transaction<'_> {
    /// Renders the saved settings into the staging file, and gives HAProxy's fatal complaints about it.
    async fn alerts(&self) -> Result<Vec<String>, ErrorKind> {
        let output = self
            .session
            .text("haproxy/service/configtest", None, "result")
            .await?;
        Ok(output
            .lines()
            .filter(|line| line.contains("[ALERT]"))
            .map(|line| line.trim().to_owned())
            .collect())
    }

    /// The sections in which the staging file differs from the live one.
    async fn undeployed(&self) -> Result<Vec<sections::Section>, ErrorKind> {
        let diff = self
            .session
            .text("haproxy/export/diff", None, "response")
            .await?;
        let staging = match sections::needs_staging(&diff) {
            true => {
                self.session
                    .text("haproxy/export/config", None, "response")
                    .await?
            }
            false => String::new(),
        };
        Ok(sections::changed(&diff, &staging))
    }

    /// The titles that our sections have, had or will have.
    fn own_titles(&self) -> BTreeSet<String> {
        let mut titles = BTreeSet::new();
        for job in self.jobs {
            let (before, now) = (job.owned_items(self.before), job.owned_items(&self.now));
            let held = before
                .all()
                .chain(now.all())
                .map(|item| (item.kind.name, item.get("name")));
            titles.extend(
                held.chain(job.change.ownership.imported_names())
                    .map(|(kind, name)| format!("{kind} {name}")),
            );
        }
        titles
    }

    fn others_items<'s>(&self, snapshot: &'s Snapshot) -> Vec<&'s Item> {
        let owned_items: Vec<_> = self
            .jobs
            .iter()
            .map(|job| job.owned_items(self.before))
            .collect();
        let ours: BTreeSet<_> = owned_items
            .iter()
            .flat_map(|held| held.all())
            .map(|item| &item.uuid)
            .collect();
        snapshot
            .items
            .iter()
            .filter(|item| !ours.contains(&item.uuid) && Mark::on(item).is_none())
            .collect()
    }

    pub async fn refuse_pending_edits(&self) -> Result<(), Failure> {
        if self.session.firewall.allow_pending_changes {
            return Ok(());
        }
        let alerts = self.alerts().await?;
        // The edits of a killed run of harmony's were meant to go live. Stopping for them could deadlock two resources.
        let markers = self
            .before
            .items
            .iter()
            .filter_map(Mark::on)
            .filter(Mark::is_marker);
        let stacks = self.jobs.iter().map(|job| {
            crate::mark::resource_digest(job.change.stack.r#type, &job.change.stack.name)
        });
        let (meant, titles): (BTreeSet<_>, _) = (
            markers.map(|mark| mark.resource).chain(stacks).collect(),
            self.own_titles(),
        );
        let is_meant = |section: &sections::Section| {
            section.is_removed && !self.before.is_enabled()
                || titles.contains(&section.title)
                || section
                    .mark
                    .as_ref()
                    .is_some_and(|mark| meant.contains(&mark.resource))
        };
        let mut sections: BTreeSet<_> = self
            .undeployed()
            .await?
            .into_iter()
            .filter(|section| !is_meant(section))
            .map(|section| section.title)
            .collect();
        if !self.before.is_enabled() {
            // Turning the service on starts these, although their file was deployed long ago.
            let dormant = self
                .others_items(self.before)
                .into_iter()
                .filter(|item| item.kind == &FRONTEND && item.get("enabled") == "1");
            sections.extend(dormant.map(|item| format!("frontend {}", item.get("name"))));
        }
        if sections.is_empty() {
            Ok(())
        } else {
            Err(ErrorKind::PendingEdits {
                sections: Vec::from_iter(sections),
                alerts,
            }
            .into())
        }
    }

    pub async fn test(&self) -> Result<(), Failure> {
        let alerts = self.alerts().await?;
        if alerts.is_empty() {
            let edited_meanwhile = self.others_items(self.before) != self.others_items(&self.now);
            return if edited_meanwhile {
                self.refuse_pending_edits().await
            } else {
                Ok(())
            };
        }
        // Of the names that an alert holds, a server's is the longest and says the most.
        let owned_items = self
            .jobs
            .iter()
            .map(|job| job.owned_items(&self.now))
            .enumerate();
        let items = owned_items.flat_map(|(position, held)| {
            held.current
                .into_iter()
                .map(move |(key, item)| (position, key, item))
        });
        let words: BTreeSet<_> = alerts
            .iter()
            .flat_map(|alert| alert.split(['\'', '/']))
            .collect();
        let named = items.filter(|(_, _, item)| words.contains(item.get("name")));
        let field_ref = named.max_by_key(|(_, _, item)| {
            (
                item.kind != &FRONTEND && item.kind != &BACKEND,
                item.get("name").len(),
            )
        });
        Err(match field_ref {
            Some((position, key, _)) => Failure::of(position, &key, "", ErrorKind::Alerts(alerts)),
            None => ErrorKind::Alerts(alerts).into(),
        })
    }

    /// Reloads, and gives the service's status once it is `running` or has had its time.
    pub async fn reload(&mut self, confirm_file: bool) -> Result<String, ErrorKind> {
        let path = format!("{}/service/reconfigure", self.service.module);
        for attempts_left in (0..3).rev() {
            self.session.pause(self.write_lock.until_reload()).await?;
            tracing::info!(
                firewall = self.session.firewall.name,
                "reloading {}",
                self.service.title
            );
            self.has_reloaded = true;
            // Also before, for the process that comes after if this one is killed.
            self.write_lock.note_reload();
            let limit = if self.service == &HAPROXY {
                RELOAD_LIMIT
            } else {
                Duration::MAX
            };
            let answer =
                tokio::time::timeout(limit, self.session.attempt(&path, Some(&json!({})))).await;
            self.write_lock.note_reload();
            let Ok(answer) = answer else {
                return Ok("stuck in a restart".to_owned());
            };
            match answer {
                Err(kind) if kind.is_transient() && attempts_left > 0 => continue,
                answer => answer?,
            };
            break;
        }
        if confirm_file {
            let titles = self.own_titles();
            let stale = self
                .undeployed()
                .await?
                .into_iter()
                .filter(|section| titles.contains(&section.title));
            let stale: Vec<_> = stale.map(|section| section.title).collect();
            if !stale.is_empty() {
                return Err(ErrorKind::NotDeployed(stale));
            }
        }
        let mut polls = 1..STATUS_POLLS;
        loop {
            let status = self.session.status(self.service).await?;
            if matches!(&*status, "running" | "disabled") || polls.next().is_none() {
                return Ok(status);
            }
            self.session.pause(Duration::from_millis(500)).await?;
        }
    }

    pub async fn activate(&mut self) -> Result<(), Failure> {
        let is_haproxy = self.service == &HAPROXY;
        let status = self.reload(is_haproxy).await?;
        // With its last frontend gone HAProxy may decline to run, which is all that a destroy asks for.
        if status == "running"
            || is_haproxy
                && self
                    .now
                    .of(&FRONTEND)
                    .all(|frontend| frontend.get("enabled") != "1")
        {
            return Ok(());
        }
        let advice = match is_haproxy {
            true => haproxy::why_stopped(self.jobs.iter().flat_map(|job| &job.change.stack.items)),
            false => "Its log is under Services > Dnsmasq DNS & DHCP. Another DHCP or DNS server may hold its port."
                .to_owned(),
        };
        Err(ErrorKind::NotRunning {
            service: self.service.title,
            status,
            advice,
        }
        .into())
    }
}
