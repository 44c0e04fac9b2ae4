//! What balancers cost the firewall. `--nocapture` shows the counts.

use acceptance_tests::cost::balancers;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        the_number_of_calls_does_not_grow_with_the_cluster,
        a_plan_reads_each_service_once,
        ctrl_c_ends_every_refresh_that_waits_for_one_read
    ]
}

/// More than the ten that the CLI refreshes at once.
const BALANCERS: usize = 12;

fn site_with_balancers(cx: &Context, more: &str) -> Result<Site> {
    let site = Site::new(cx)?;
    site.ws.write(balancers(&site.fw, BALANCERS) + more)?;
    site.ws.run(&["apply", "-parallelism=20"])?;
    site.fw.reset_counts();
    Ok(site)
}

fn a_plan_reads_each_service_once(cx: &Context) -> Result<()> {
    let dnsmasq = lab(&host("n21", 21, "")) + &boot(r#"bios_file = "undionly.kpxe""#);
    let site = site_with_balancers(cx, &dnsmasq)?;
    site.ws.expect_no_changes()?;
    let mut paths = site.paths();
    paths.sort();
    let expected = [
        "dnsmasq/service/status",
        "dnsmasq/settings/get",
        "haproxy/service/status",
        "haproxy/settings/get",
    ];
    assert_eq!(paths, expected);

    // From that one read, each resource still finds its own drift and no other's.
    let server = site.fw.items(Service::Haproxy, "server").remove(0);
    let edit = json!({ "port": "8001" });
    site.fw
        .set(Service::Haproxy, "server", &server.uuid, edit)?;
    site.fw.activate(Service::Haproxy)?;
    site.ws
        .apply()?
        .says(&["0 added, 1 changed, 0 destroyed"])?;
    site.ws.expect_no_changes().map(drop)
}

fn ctrl_c_ends_every_refresh_that_waits_for_one_read(cx: &Context) -> Result<()> {
    let site = site_with_balancers(cx, "")?;
    site.fw.fault_on("settings/get", 1, Fault::Hang);
    let mut plan = site.ws.spawn(&["plan"])?;
    plan.until(
        "the read",
        || Ok((site.fw.faults_fired() > 0).then_some(())),
    )?;
    plan.interrupted()?;
    assert_eq!(site.paths(), ["haproxy/settings/get"]);
    Ok(())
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
