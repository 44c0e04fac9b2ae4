//! Metrics and alerts, for the Prometheus operator.

use crate::database::{Database, is_ours};
use crate::names::{CLUSTER_LABEL, Names};
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::{Desired, Live};
use serde_json::{Value as Json, json};
use tfplugin::Model;

const LAG_ALERT: &str = "PostgresReplicationLag";

/// Has Prometheus scrape the instances, with [alerts](../guides/postgres.md#monitoring) for replication and backups.
/// On OKD that needs `harmony_okd_user_workload_monitoring`.
#[derive(Model)]
pub struct PodMonitor {
    /// Whether to make the PrometheusRule.
    #[tf(default = true)]
    alerts: bool,
    /// How far a standby or a replica site may be behind before its alert fires.
    #[tf(default = 300, range = 1..=86_400)]
    max_lag_seconds: u32,
}

impl PodMonitor {
    pub fn render(&self, database: &Database) -> Vec<Desired> {
        let names = database.names();
        let spec = json!({
            "selector": {"matchLabels": {CLUSTER_LABEL: database.name, "cnpg.io/podRole": "instance"}},
            "podMetricsEndpoints": [{"port": "metrics"}],
        });
        let mut objects = vec![Desired::new(
            names.pod_monitor,
            "pod_monitor",
            json!({"spec": spec}),
        )];
        if self.alerts {
            let groups = json!([{"name": names.alerts.name, "rules": self.rules(database)}]);
            objects.push(Desired::new(
                names.alerts,
                "pod_monitor",
                json!({"spec": {"groups": groups}}),
            ));
        }
        objects
    }

    fn rules(&self, database: &Database) -> Vec<Json> {
        let pods = format!(
            r#"{{namespace="{}",pod=~"{}-[0-9]+"}}"#,
            database.namespace, database.name
        );
        let rule = |alert: &str, severity: &str, expression: String, problem: &str| {
            json!({
                "alert": alert, "expr": expression, "for": "5m", "labels": {"severity": severity},
                "annotations": {"summary": format!("PostgreSQL {} {problem}.", database.address())},
            })
        };
        let mut rules = vec![
            rule(
                LAG_ALERT,
                "warning",
                format!("cnpg_pg_replication_lag{pods} > {}", self.max_lag_seconds),
                "has a standby that is far behind",
            ),
            rule(
                "PostgresReplicationStopped",
                "warning",
                format!(
                    "cnpg_pg_replication_in_recovery{pods} > cnpg_pg_replication_is_wal_receiver_up{pods}"
                ),
                "has a standby that does not stream",
            ),
        ];
        if let Some(backup) = &database.backup {
            let archiver = "cnpg_pg_stat_archiver";
            let last_backup = "barman_cloud_cloudnative_pg_io_last_available_backup_timestamp";
            rules.extend([
                rule(
                    "PostgresArchivingFails",
                    "critical",
                    format!(
                        "{archiver}_last_failed_time{pods} > {archiver}_last_archived_time{pods}"
                    ),
                    "cannot archive its WAL",
                ),
                rule(
                    "PostgresBackupOverdue",
                    "critical",
                    format!(
                        "time() - max by (namespace) ({last_backup}{pods}) > {}",
                        backup.schedule.longest_age().as_secs()
                    ),
                    "has no recent backup",
                ),
            ]);
        }
        rules
    }

    /// The inverse of [`PodMonitor::render`].
    pub fn import(names: &Names, live: &Live) -> Option<Json> {
        let alerts = live.get(&names.alerts);
        let expression = alerts
            .item("/spec/groups/0/rules", "alert", LAG_ALERT)
            .text("/expr");
        let lag = expression
            .rsplit(' ')
            .next()
            .and_then(|it| it.parse::<u32>().ok());
        is_ours(live.get(&names.pod_monitor))
            .then(|| json!({"alerts": is_ours(alerts), "max_lag_seconds": lag}))
    }
}
