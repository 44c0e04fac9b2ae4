//! What a cluster's balancer costs the firewall. `--nocapture` shows the counts.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![the_number_of_calls_does_not_grow_with_the_cluster]
}

fn the_number_of_calls_does_not_grow_with_the_cluster(cx: &Context) -> Result<()> {
    let cli = cx.cli;
    each(
        &[
            (Release::V26_7, 10),
            (Release::V26_7, 100),
            (Release::V25_7, 10),
            (Release::V25_7, 100),
        ],
        |&(release, workers)| {
            let site = Site::with(
                cli,
                Options {
                    release,
                    ..Options::default()
                },
            )?;
            let start = std::time::Instant::now();
            site.apply(&site.cluster(21..21 + workers, ""))?;
            // A create writes a heartbeat every 4 seconds, which takes up to two saves and three reads.
            let heartbeats = usize::try_from(start.elapsed().as_secs() / 4)?;
            let create = site.fw.counts();
            // Three reads only check the owner: before the lock, after the reload, and after the marker's deletion.
            ensure!(
                create.calls <= 15 + 5 * heartbeats
                    && create.saves <= 3 + 2 * heartbeats
                    && create.reloads == 1,
                "{create:?}: {:?}",
                site.paths()
            );
            assert_eq!(
                site.fw.server_states()?.len(),
                2 * 3 + 2 * (3 + usize::from(workers))
            );

            site.fw.reset_counts();
            site.ws.expect_no_changes()?;
            let plan = site.fw.counts();
            ensure!(plan.calls <= 3, "{:?}", site.paths());
            println!(
                "{release:?}, 3 + {workers} nodes: create {create:?}, no-change plan {plan:?}"
            );
            site.expect_no_writes()
        },
    )
}
