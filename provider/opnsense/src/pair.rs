//! High-availability pairs: telling the primary from the backup, and syncing to the peer.

use crate::service::PeerSync;
use crate::{ErrorKind, Mark, Service, Session, Snapshot};
use serde::Deserialize;
use serde_json::{Value as Json, json};

const USE_THE_PRIMARY: &str = "The next sync from the primary would undo any change made here. Point `url` at the \
    primary's own address, and not at a CARP address.";

/// A firewall's settings as a node of a pair.
#[derive(Clone)]
pub(crate) struct Pair {
    /// Whether it sends its configuration to a peer, as only a primary does.
    has_peer: bool,
    /// Whether it shares its connection states, as both nodes do.
    shares_states: bool,
    /// The parts of the configuration that it sends.
    synced: Vec<String>,
}

#[derive(Deserialize)]
struct Answer {
    hasync: Settings,
}

/// The firewall also sends the peer's password, which is not read.
#[derive(Deserialize)]
struct Settings {
    synchronizetoip: String,
    pfsyncinterface: Json,
    syncitems: Json,
}

fn selected(options: &Json) -> Vec<String> {
    let options = options.as_object().into_iter().flatten();
    let selected = options
        .filter(|(key, it)| !key.is_empty() && (it["selected"] == 1 || it["selected"] == true));
    selected.map(|(key, _)| key.clone()).collect()
}

impl Pair {
    fn is_backup(&self) -> bool {
        self.shares_states && !self.has_peer
    }
}

/// What became of a change on the peer.
#[derive(Clone, Debug, Default)]
pub struct SyncOutcome {
    /// Why the peer may not have the change.
    pub failure: Option<String>,
    /// The labels of the changed parts that the pair is not set to synchronize.
    pub unselected: Vec<&'static str>,
}

/// The peer's answer in what the firewall has passed on, or why there is none. The status is 200 either way.
fn peers_answer(answer: Json) -> Result<Json, String> {
    match (answer["message"].as_str(), &answer["response"]) {
        (Some(message), _) => Err(message.trim().to_owned()),
        (None, Json::Null | Json::Bool(false)) => Err("It did not answer.".to_owned()),
        (None, response) => Ok(response.clone()),
    }
}

impl Session {
    /// `Err` inside if the key may not read the settings.
    async fn pair(&self) -> Result<Result<Pair, ErrorKind>, ErrorKind> {
        let read = async || match self.json::<Answer>("core/hasync/get", None).await {
            Ok(Answer { hasync }) => Ok(Ok(Pair {
                has_peer: !hasync.synchronizetoip.is_empty(),
                shares_states: !selected(&hasync.pfsyncinterface).is_empty(),
                synced: selected(&hasync.syncitems),
            })),
            Err(kind) if kind.is_unavailable() => Ok(Err(kind)),
            Err(kind) => Err(kind),
        };
        self.firewall.pair.get_or_try_init(read).await.cloned()
    }

    /// With `ha_sync`, fails unless this is the primary. Without that setting, a resource that `is_new` is refused a
    /// backup that holds marks.
    pub(crate) async fn refuse_backup(
        &self,
        snapshot: &Snapshot,
        is_new: bool,
    ) -> Result<(), ErrorKind> {
        let has_marks = || snapshot.items.iter().any(|item| Mark::on(item).is_some());
        let backup = |advice: &str| {
            ErrorKind::Backup(format!(
                "It holds harmony's items, and sends its configuration to no peer. {USE_THE_PRIMARY}{advice}"
            ))
        };
        match self.firewall.ha_sync {
            Some(true) => match self.pair().await?? {
                pair if pair.has_peer => Ok(()),
                _ if has_marks() => Err(backup(
                    "\n\nIf this firewall is not part of a pair, take out `ha_sync`.",
                )),
                _ => Err(ErrorKind::NoPeer),
            },
            None if is_new && has_marks() && self.pair().await?.is_ok_and(|it| it.is_backup()) => {
                Err(backup(
                    "\n\nIf this node's configuration is managed on its own, set `ha_sync = false`.",
                ))
            }
            _ => Ok(()),
        }
    }

    /// For a firewall that has a resource's items, and another URL or certificate than the state: fails if they are
    /// copies. If `is_other_machine`, both differ, and only a primary is above suspicion.
    pub(crate) async fn refuse_copies(&self, is_other_machine: bool) -> Result<(), ErrorKind> {
        if self.firewall.ha_sync == Some(false) && !is_other_machine {
            return Ok(());
        }
        let is_copy = match self.pair().await? {
            Ok(pair) => pair.is_backup() || is_other_machine && !pair.has_peer,
            Err(_) => is_other_machine,
        };
        if !is_copy {
            return Ok(());
        }
        Err(ErrorKind::Backup(format!(
            "It is not the firewall that the state names, and yet it holds this resource's items, as the backup of a \
             pair does. {USE_THE_PRIMARY}\n\nIf this node has taken the other's place for good, set \
             `allow_target_change = true` in the provider block for one run."
        )))
    }

    /// With `ha_sync`, fails unless the peer answers the firewall.
    pub(crate) async fn probe_peer(&self) -> Result<(), ErrorKind> {
        if self.firewall.ha_sync != Some(true) {
            return Ok(());
        }
        let version = peers_answer(self.json("core/hasync_status/version", None).await?);
        match version.map_err(ErrorKind::PeerUnreachable)? {
            Json::String(complaint) => Err(ErrorKind::PeerUnreachable(complaint)),
            _ => Ok(()),
        }
    }

    /// With `ha_sync`, sends the configuration to the peer and restarts these services there.
    pub(crate) async fn sync_peer(
        &self,
        services: &[&'static dyn Service],
        snapshot: &Snapshot,
    ) -> SyncOutcome {
        let mut outcome = SyncOutcome::default();
        if self.firewall.ha_sync == Some(true)
            && let Err(kind) = self.try_sync(services, snapshot, &mut outcome).await
        {
            outcome.failure = Some(kind.to_string());
        }
        outcome
    }

    async fn try_sync(
        &self,
        services: &[&'static dyn Service],
        snapshot: &Snapshot,
        outcome: &mut SyncOutcome,
    ) -> Result<(), ErrorKind> {
        let (pair, mut restarts) = (self.pair().await??, Vec::new());
        for &service in services {
            let sync = &service.info().peer_sync;
            let restart = match snapshot.is_enabled(service) {
                true => sync.restart,
                false => PeerSync::FILTER,
            };
            if !pair.synced.iter().any(|item| item == sync.item) {
                outcome.unselected.push(sync.label);
            } else if !restarts.contains(&restart) {
                restarts.push(restart);
            }
        }
        for service in restarts {
            tracing::info!(
                firewall = self.firewall.name,
                "syncing {service} to the peer"
            );
            let path = format!("core/hasync_status/restart/{service}");
            // One attempt, since the change is done and the next plan offers the sync again.
            let answer = self.attempt(&path, Some(&json!({}))).await?;
            outcome.failure =
                match peers_answer(serde_json::from_slice(&answer).unwrap_or_default()) {
                    Ok(Json::String(text))
                        if text.starts_with("Could not") || text.contains("failed") =>
                    {
                        Some(text)
                    }
                    Ok(_) => continue,
                    Err(why) => Some(why),
                };
            break;
        }
        Ok(())
    }
}
