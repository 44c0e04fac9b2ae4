//! The action `harmony_postgres_backup`.

use super::folder::archives;
use super::take;
use crate::primary;
use crate::status::is_hibernating;
use harmony_engine::types::Span;
use harmony_kubernetes::backend::Clusters;
use std::time::Duration;
use tfplugin::{Action, Context, Diagnostic, Model, ShowProgress, async_trait};

/// Takes a backup of a `harmony_postgres_cluster` or `harmony_postgres_failover` now, and waits until it is complete.
#[derive(Model)]
pub struct BackupNow {
    /// The resource's `id`.
    id: String,
    /// How long to wait, as `"90s"` or `"1h30m"`. The backup goes on after that. Default: `"1h"`.
    timeout: Option<Span>,
}

#[async_trait]
impl Action for BackupNow {
    const NAME: &'static str = "harmony_postgres_backup";
    const MANUAL: &'static str = include_str!("action.md");
    type Provider = Clusters;
    type Args = Self;

    async fn invoke(
        cx: &Context<Clusters>,
        args: Self,
        progress: ShowProgress,
    ) -> Result<(), Diagnostic> {
        let site = primary::find(cx, &args.id).await?;
        let address = &site.address;
        let obstacle = if site.is_standby {
            Some("No site that takes writes has answered.")
        } else if !archives(&site.cluster) {
            Some("It has no `backup` block, or that has not been applied.")
        } else {
            is_hibernating(&site.cluster).then_some("It is hibernated.")
        };
        if let Some(why) = obstacle {
            return Err(Diagnostic::error(format!("Cannot back up {address}"), why).at("id"));
        }
        let timeout = args
            .timeout
            .map_or(Duration::from_secs(3600), |span| span.0);
        let session = site.connection.changing(&cx.stop, timeout);
        progress(format!(
            "Backing up {address} on cluster {:?}",
            session.cluster_name()
        ));
        take::take(&session, &site.cluster, Some(progress)).await
    }
}
