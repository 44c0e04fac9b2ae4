//! What the operator reports about one Cluster, step by step, after each edit.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{FENCE, Operator};
use crate::kubectl::{name_of, namespace_of};
use crate::sandbox::stand_in::now;
use crate::{lock, random_hex, text};

const HEALTHY: &str = "Cluster in healthy state";
const UNRECOVERABLE: &str = "Cluster is unrecoverable and needs manual intervention";
const HIBERNATION: &str = "cnpg.io/hibernation";
const DEFAULT_IMAGE: &str = "ghcr.io/cloudnative-pg/postgresql:18.4-system-trixie";

/// What real sites learn from each other's WAL. Clusters of one namespace and name are sites of one database.
static DATABASES: Mutex<BTreeMap<(String, String), Database>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Database {
    system_id: String,
    timeline: u64,
    /// The one token that matches the end of the WAL, from a demotion until the next promotion.
    token: Option<String>,
}

pub(super) enum Step {
    /// Merges into the status.
    Status(Value),
    /// Sets or lifts the fence.
    Fence(bool),
}

#[derive(Default)]
pub(super) struct Site {
    /// What is left to do about the last edit. Each entry happens at once.
    pub steps: VecDeque<Vec<Step>>,
    /// The spec that the steps lead to; null before the bootstrap.
    spec: Value,
    fenced: bool,
    writable: bool,
    timeline: u64,
    /// What else the steps take into account.
    circumstances: Circumstances,
    /// The token of a demotion that waits for the archive.
    withheld_token: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Circumstances {
    hibernates: bool,
    archive_fails: bool,
    disk_is_full: bool,
}

impl Site {
    pub(super) fn is_running(&self) -> bool {
        !self.spec.is_null()
    }

    /// Queues the answer to whatever has changed since the last call.
    pub(super) fn notice(&mut self, cluster: &Value, operator: Operator) -> Result<()> {
        let spec = &cluster["spec"];
        let fenced = text(&cluster["metadata"]["annotations"][FENCE]).contains('"');
        if let Some(token) = self.withheld_token.take_if(|_| spec["plugins"].is_null()) {
            self.end_demotion(cluster, token, operator);
        }
        let circumstances = Circumstances {
            hibernates: cluster["metadata"]["annotations"][HIBERNATION] == "on",
            archive_fails: operator == Operator::ArchiveFails,
            disk_is_full: operator == Operator::DiskFull,
        };
        let is_unchanged =
            (spec, fenced, circumstances) == (&self.spec, self.fenced, self.circumstances);
        if is_unchanged || self.withheld_token.is_some() || !self.steps.is_empty() {
            return Ok(());
        }
        (self.fenced, self.circumstances) = (fenced, circumstances);
        let mut databases = lock(&DATABASES);
        let database = databases
            .entry((namespace_of(cluster).into(), name_of(cluster).into()))
            .or_default();
        let rolls = ["imageName", "instances", "resources"]
            .iter()
            .any(|field| spec[field] != self.spec[field]);
        match (self.writable, names_itself_primary(cluster)) {
            _ if !self.is_running() => self.bootstrap(cluster, database)?,
            (true, false) => self.demote(cluster, database, operator)?,
            (false, true) if !fenced => self.promote(cluster, database),
            _ if circumstances.disk_is_full && spec["storage"] == self.spec["storage"] => {
                self.report(phase(
                    "Not enough disk space",
                    "Insufficient disk space detected in instances",
                ));
            }
            (writable, _) => {
                if rolls {
                    self.report(phase("Upgrading cluster", ""));
                }
                if !writable {
                    self.timeline = database.timeline;
                }
                self.report(self.healthy(cluster));
            }
        }
        self.spec = spec.clone();
        Ok(())
    }

    fn bootstrap(&mut self, cluster: &Value, database: &mut Database) -> Result<()> {
        if cluster["spec"]["bootstrap"]["pg_basebackup"].is_null() {
            let system_id = u64::from_str_radix(&random_hex(7)?, 16)?.to_string();
            *database = Database {
                system_id,
                timeline: 1,
                token: None,
            };
        }
        (self.writable, self.timeline) = (names_itself_primary(cluster), database.timeline);
        self.report(phase("Setting up primary", ""));
        let mut status = self.healthy(cluster);
        status["systemID"] = database.system_id.as_str().into();
        self.report(status);
        Ok(())
    }

    /// The phase stays healthy throughout, and the token comes before the demotion has ended.
    fn demote(
        &mut self,
        cluster: &Value,
        database: &mut Database,
        operator: Operator,
    ) -> Result<()> {
        let content = json!({
            "latestCheckpointTimelineID": self.timeline.to_string(),
            "databaseSystemIdentifier": database.system_id,
            "latestCheckpointREDOLocation": format!("0/{}", random_hex(4)?.to_uppercase()),
            "timeOfLatestCheckpoint": now(),
        });
        let token = BASE64_STANDARD.encode(content.to_string());
        // A site that was left behind by a forced failover has a WAL that no other site follows.
        if self.timeline == database.timeline {
            database.token = Some(token.clone());
        }
        (self.writable, self.fenced) = (false, false);
        self.steps
            .push_back(vec![Step::Fence(true), demoting(true)]);
        if operator == Operator::ArchiveFailsInDemotion {
            self.report(json!({ "conditions": [archiving_failure()] }));
            self.withheld_token = Some(token);
        } else {
            self.end_demotion(cluster, token, operator);
        }
        Ok(())
    }

    fn end_demotion(&mut self, cluster: &Value, token: String, operator: Operator) {
        if operator != Operator::WithholdsToken {
            self.report(json!({ "demotionToken": token }));
        }
        if operator == Operator::ErasesToken {
            self.report(json!({ "demotionToken": null }));
        }
        self.steps.push_back(vec![
            Step::Fence(false),
            Step::Status(self.healthy(cluster)),
            demoting(false),
        ]);
    }

    fn promote(&mut self, cluster: &Value, database: &mut Database) {
        let token = cluster["spec"]["replica"]["promotionToken"]
            .as_str()
            .filter(|token| !token.is_empty());
        if token.is_some() {
            self.report(phase("Promoting to primary cluster", ""));
            if token != database.token.as_deref() {
                return self.report(phase(
                    UNRECOVERABLE,
                    "Promotion token content is not correct for current instance",
                ));
            }
        }
        (database.timeline, database.token) = (database.timeline + 1, None);
        (self.writable, self.timeline) = (true, database.timeline);
        if token.is_some() {
            self.report(json!({ "lastPromotionToken": token, "demotionToken": null }));
            self.report(self.healthy(cluster));
        } else {
            // After a forced failover, the timeline and the instances' roles stay stale until the next edit.
            let mut status = phase(HEALTHY, "");
            status["demotionToken"] = Value::Null;
            self.report(status);
        }
    }

    fn report(&mut self, status: Value) {
        self.steps.push_back(vec![Step::Status(status)]);
    }

    /// A fenced site is "healthy" too.
    fn healthy(&self, cluster: &Value) -> Value {
        let (name, spec) = (name_of(cluster), &cluster["spec"]);
        let instances = spec["instances"].as_u64().unwrap_or(1);
        let names: Vec<_> = (1..=instances)
            .map(|serial| format!("{name}-{serial}"))
            .collect();
        let primary = format!("{name}-1");
        let state = |pod: &String| json!({ "isPrimary": self.writable && *pod == primary, "timeLineID": self.timeline });
        let image = spec["imageName"].as_str().unwrap_or(DEFAULT_IMAGE);
        let tag = image
            .split('@')
            .next()
            .and_then(|image| image.rsplit(':').next())
            .unwrap_or_default();
        let major: u64 = tag
            .split(|c: char| !c.is_ascii_digit())
            .next()
            .and_then(|n| n.parse().ok())
            .unwrap_or(0);
        let mut status = phase(HEALTHY, "");
        let Circumstances {
            hibernates,
            archive_fails,
            ..
        } = self.circumstances;
        let conditions = [
            Some(status["conditions"][0].take()),
            hibernates.then(|| condition(HIBERNATION, "True", "Hibernated", "")),
            archive_fails.then(archiving_failure),
        ];
        status["conditions"] = conditions.into_iter().flatten().collect();
        for (field, value) in [
            ("instances", json!(instances)),
            (
                "readyInstances",
                json!((!self.fenced && !hibernates).then_some(instances)),
            ),
            ("instanceNames", json!(names)),
            (
                "instancesReportedState",
                names.iter().map(|pod| (pod.clone(), state(pod))).collect(),
            ),
            ("currentPrimary", json!(primary)),
            ("targetPrimary", json!(primary)),
            ("timelineID", json!(self.timeline)),
            ("image", json!(image)),
            (
                "pgDataImageInfo",
                json!({ "image": image, "majorVersion": major }),
            ),
            ("writeService", json!(format!("{name}-rw"))),
            ("readService", json!(format!("{name}-r"))),
        ] {
            status[field] = value;
        }
        status
    }
}

fn demoting(on: bool) -> Step {
    Step::Status(json!({ "switchReplicaClusterStatus": { "inProgress": on } }))
}

fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({ "type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": now() })
}

fn archiving_failure() -> Value {
    let message = "unexpected failure invoking barman-cloud-wal-archive: exit status 4";
    condition(
        "ContinuousArchiving",
        "False",
        "ContinuousArchivingFailing",
        message,
    )
}

pub(super) fn names_itself_primary(cluster: &Value) -> bool {
    let replica = &cluster["spec"]["replica"];
    match replica["primary"].as_str() {
        Some(primary) => primary == replica["self"].as_str().unwrap_or(name_of(cluster)),
        None => replica["enabled"] != true,
    }
}

/// The condition merely mirrors the phase, and nothing says which generation either is about.
fn phase(phase: &str, reason: &str) -> Value {
    let (status, why) = if phase == HEALTHY {
        ("True", "ClusterIsReady")
    } else {
        ("False", "ClusterIsNotReady")
    };
    let ready = condition("Ready", status, why, "");
    json!({ "phase": phase, "phaseReason": Some(reason).filter(|reason| !reason.is_empty()), "conditions": [ready] })
}
