//! A run that is cut short anywhere ends, one apply later, where an undisturbed run ends.

use acceptance_tests::firewall::Call;

use super::nodes::Client;
use super::ownership::ADOPT_EXISTING;
use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_balancer_killed_at_any_call_converges,
        hosts_and_boot_files_killed_at_any_call_converge,
        a_killed_update_can_be_taken_back,
        a_reload_that_hangs_is_rolled_back_and_drops_no_connection,
        a_slow_reload_is_left_to_finish,
        lost_answers_leave_no_duplicates,
        a_save_that_is_overwritten_before_the_reload_is_repeated,
        a_save_that_is_overwritten_before_every_reload_fails,
        a_rollback_that_is_overwritten_before_its_reload_is_repeated,
        a_rollback_that_is_overwritten_as_it_ends_leaves_no_item_without_a_marker,
        ctrl_c_ends_a_hanging_call_and_the_next_apply_converges: both,
    ]
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Create,
    Update,
    Repair,
    Destroy,
}

const STEPS: [Step; 4] = [Step::Create, Step::Update, Step::Repair, Step::Destroy];

#[derive(Clone, Copy, Debug)]
enum Subject {
    Balancer,
    Hosts,
    BootFiles,
}

impl Subject {
    /// Gets ready for the apply of a step. The update adds, changes and removes items.
    fn prepare(self, site: &Site, step: Step) -> Result<()> {
        let hcl = match (self, step) {
            (_, Step::Destroy) => String::new(),
            (_, Step::Repair) => return self.damage(site),
            (Self::Balancer, Step::Create) => {
                let services = site.service("web", 8080, &[21, 22], "")
                    + &site.service("old", 8081, &[21], "");
                resource(HAPROXY, "shop", &services)
            }
            (Self::Balancer, Step::Update) => {
                let services = site.service("web", 8080, &[21, 23], r#"balance = "leastconn""#)
                    + &site.service("new", 8081, &[24], "");
                resource(HAPROXY, "shop", &services)
            }
            (Self::Hosts, Step::Create) => lab(&(host("a", 21, "") + &host("b", 22, ""))),
            (Self::Hosts, Step::Update) => {
                lab(&(host("a", 24, r#"aliases = ["*.apps.lab.test"]"#) + &host("c", 23, "")))
            }
            (Self::BootFiles, Step::Create) => boot(r#"uefi_file = "a.efi";ipxe_file = "a.ipxe""#),
            (Self::BootFiles, Step::Update) => boot(r#"bios_file = "b.kpxe";ipxe_file = "b.ipxe""#),
        };
        site.ws.write(hcl)?;
        site.fw.reset_counts();
        Ok(())
    }

    /// Deploys an edit, so that a repair which is only saved looks complete and is not.
    fn damage(self, site: &Site) -> Result<()> {
        let (service, kind, field, from, to) = match self {
            Self::Balancer => (
                Service::Haproxy,
                "backend",
                "algorithm",
                "leastconn",
                "source",
            ),
            Self::Hosts => (
                Service::Dnsmasq,
                "host",
                "ip",
                "192.168.1.23",
                "192.168.1.99",
            ),
            Self::BootFiles => (Service::Dnsmasq, "boot", "filename", "b.kpxe", "stray.kpxe"),
        };
        site.fw.set(
            service,
            kind,
            &site.uuid(service, kind, field, from)?,
            json!({ field: to }),
        )?;
        site.fw.reset_counts();
        site.fw.activate(service)
    }
}

/// What is saved and what runs, without the ids and addresses in which two firewalls differ.
#[derive(Debug, PartialEq)]
struct Outcome {
    items: [usize; KINDS.len()],
    live: Vec<String>,
    pending: bool,
    running: [bool; 2],
}

impl Outcome {
    fn of(site: &Site) -> Self {
        let network = site.fw.address(1).to_string();
        let network = network.trim_end_matches('1');
        let is_id = |word: &&str| word.len() >= 8 && word.chars().all(|c| c.is_ascii_hexdigit());
        let general = |line: &String| {
            let line = line.replace(network, "");
            line.split(|c: char| !c.is_alphanumeric())
                .filter(|word| !is_id(word))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let mut live: Vec<_> = site.live().iter().map(general).collect();
        live.sort();
        Self {
            items: KINDS.map(|(service, kind)| site.fw.items(service, kind).len()),
            live,
            pending: site.fw.pending(),
            running: [Service::Haproxy, Service::Dnsmasq].map(|service| site.fw.running(service)),
        }
    }
}

/// Takes the subject through all steps undisturbed. Then takes it through them again and again, and has `disturbed`
/// apply each step with a fault at the next of the calls that `matters` picks.
fn sweep(
    cli: Cli,
    subject: Subject,
    matters: impl Fn(Step, &Call) -> bool,
    disturbed: impl Fn(&Site, usize) -> Result<()> + Sync,
) -> Result<()> {
    let (site, mut expected) = (Site::with(cli, Options::default())?, Vec::new());
    for step in STEPS {
        subject.prepare(&site, step)?;
        site.ws.apply()?;
        let calls = (1..)
            .zip(site.fw.calls())
            .filter(|(_, call)| matters(step, call));
        expected.push((
            step,
            calls
                .map(|(nth, call)| (nth, call.path))
                .collect::<Vec<_>>(),
            Outcome::of(&site),
        ));
    }
    let rounds: Vec<_> = (0..expected
        .iter()
        .map(|(_, calls, _)| calls.len())
        .max()
        .unwrap_or_default())
        .collect();
    ensure!(!rounds.is_empty(), "no call to disturb");
    each(&rounds, |&round| {
        let site = Site::with(cli, Options::default())?;
        let last = expected
            .iter()
            .rposition(|(_, calls, _)| round < calls.len())
            .unwrap_or_default();
        for (step, calls, outcome) in &expected[..=last] {
            let place = || format!("{subject:?}, {step:?}, call {:?}", calls.get(round));
            subject.prepare(&site, *step)?;
            match calls.get(round) {
                Some((nth, _)) => disturbed(&site, *nth),
                None => site.ws.apply().map(drop),
            }
            .with_context(place)?;
            let found = Outcome::of(&site);
            ensure!(
                found == *outcome,
                "{}: {found:?}\nis not {outcome:?}\nafter {:?}",
                place(),
                site.paths()
            );
        }
        Ok(())
    })
}

/// Kills the run once the firewall has carried out its nth call, and applies again.
fn killed(site: &Site, nth: usize) -> Result<()> {
    site.fw.fault_at(nth, Fault::HangAfter);
    kill_at_the_fault(site)?;
    let has_marker = site
        .saved()
        .values()
        .flat_map(BTreeMap::values)
        .any(|value| value.contains("unfinished"));
    let run = site.ws.attempt(&["apply"])?;
    // A create that is killed after removing its marker has finished, and only its state is lost.
    if !has_marker && run.contains("already exists") {
        site.ws.set_env(ADOPT_EXISTING, "true");
        let adoption = site.ws.apply();
        site.ws.set_env(ADOPT_EXISTING, "");
        return adoption.map(drop);
    }
    run.succeeded().map(drop)
}

/// Tells whether the run got that far.
pub fn kill_at_the_fault(site: &Site) -> Result<bool> {
    let mut apply = site.ws.spawn(&["apply"])?;
    // A run may poll the status less often than the undisturbed one did, and so end before its nth call.
    acceptance_tests::eventually("the call", || {
        Ok((site.fw.faults_fired() > 0 || apply.finished()?.is_some()).then_some(()))
    })?;
    match apply.finished()? {
        Some(run) => run.succeeded()?,
        None => apply.kill()?,
    };
    let has_fired = site.fw.faults_fired() > 0;
    site.fw.clear_faults();
    Ok(has_fired)
}

/// A kill after a read leaves the firewall as a kill after the write before it does.
fn writes(call: &Call) -> bool {
    call.saved || call.path.ends_with("reconfigure")
}

fn a_balancer_killed_at_any_call_converges(cx: &Context) -> Result<()> {
    sweep(
        cx.cli,
        Subject::Balancer,
        |step, call| matches!(step, Step::Create | Step::Update) || writes(call),
        killed,
    )
}

fn hosts_and_boot_files_killed_at_any_call_converge(cx: &Context) -> Result<()> {
    let cli = cx.cli;
    each(&[Subject::Hosts, Subject::BootFiles], |&subject| {
        sweep(cli, subject, |_, call| writes(call), killed)
    })
}

fn a_killed_update_can_be_taken_back(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    Subject::Balancer.prepare(&site, Step::Create)?;
    site.ws.apply()?;
    let before = Outcome::of(&site);
    for (call, nth) in [
        ("settings/set", 1),
        ("settings/set", 2),
        ("settings/del", 1),
        ("reconfigure", 1),
    ] {
        Subject::Balancer.prepare(&site, Step::Update)?;
        site.fw.fault_on(call, nth, Fault::HangAfter);
        ensure!(kill_at_the_fault(&site)?, "there was no {call} {nth}");
        Subject::Balancer.prepare(&site, Step::Create)?;
        site.ws
            .apply()
            .with_context(|| format!("after {call} {nth}"))?;
        assert_eq!(Outcome::of(&site), before, "after {call} {nth}");
    }
    Ok(())
}

fn lost_answers_leave_no_duplicates(cx: &Context) -> Result<()> {
    let cli = cx.cli;
    let unanswered = |site: &Site, nth| {
        site.fw.clear_faults();
        site.fw.fault_at(nth, Fault::LoseAnswer);
        site.ws.apply()?;
        ensure!(site.fw.faults_fired() == 1, "no answer was lost");
        Ok(())
    };
    each(&[Subject::Balancer, Subject::BootFiles], |&subject| {
        sweep(
            cli,
            subject,
            |step, call| matches!(step, Step::Create | Step::Update) && writes(call),
            unanswered,
        )
    })
}

fn a_save_that_is_overwritten_before_the_reload_is_repeated(cx: &Context) -> Result<()> {
    let cli = cx.cli;
    let overwritten = |site: &Site, _| {
        site.fw.clear_faults();
        site.fw.fault_on("reconfigure", 1, Fault::AfterLostSave);
        site.ws.apply()?;
        ensure!(site.fw.faults_fired() == 1, "no save was overwritten");
        site.ws.expect_no_changes().map(drop)
    };
    let subjects = [Subject::Balancer, Subject::Hosts, Subject::BootFiles];
    each(&subjects, |&subject| {
        sweep(cli, subject, |_, call| call.reloads(), overwritten)
    })
}

fn a_save_that_is_overwritten_before_every_reload_fails(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.apply(&lab(&host("a", 21, "")))?;
    let before = (site.saved(), site.live());
    for nth in 1..=3 {
        site.fw.fault_on("reconfigure", nth, Fault::AfterLostSave);
    }
    site.ws
        .write(lab(&host("a", 22, "")))?
        .fails(&["apply"])?
        .complains(&["keeps losing what we save"])?;
    assert_eq!((site.saved(), site.live()), before);
    Ok(())
}

fn a_rollback_that_is_overwritten_before_its_reload_is_repeated(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.apply(&lab(&host("a", 21, "")))?;
    let before = (site.saved(), site.live());
    site.fw.fault_on("reconfigure", 1, Fault::Status(403));
    site.fw.fault_on("reconfigure", 2, Fault::AfterLostSave);
    site.ws
        .write(lab(&host("a", 22, "")))?
        .fails(&["apply"])?
        .complains(&["put back"])?;
    assert_eq!(site.fw.faults_fired(), 2);
    assert_eq!((site.saved(), site.live()), before);
    Ok(())
}

fn a_rollback_that_is_overwritten_as_it_ends_leaves_no_item_without_a_marker(
    cx: &Context,
) -> Result<()> {
    let site = Site::new(cx)?;
    site.turn_dns_on()?;
    let before = site.saved();
    let failed_create = || {
        site.fw.fault_on("reconfigure", 1, Fault::Status(403));
        site.ws
            .fails(&["apply"])?
            .complains(&["put back"])
            .map(drop)
    };
    site.ws.write(lab(&host("a", 21, "")))?;
    failed_create()?;
    // The last deletion of a rollback is that of the marker.
    let paths = site.fw.calls().into_iter().map(|call| call.path);
    let deletions = paths.filter(|path| path.contains("settings/del")).count();
    site.fw.clear_faults();
    site.fw
        .fault_on("settings/del", deletions, Fault::AfterLostSave);
    failed_create()?;
    assert_eq!((site.fw.faults_fired(), site.saved()), (2, before));
    site.ws.apply().map(drop)
}

fn ctrl_c_ends_a_hanging_call_and_the_next_apply_converges(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _nodes = site.nodes([21, 22], &[8000])?;
    for host in [21, 22] {
        site.fw.fault_on("reconfigure", 1, Fault::Hang);
        let mut apply = site.ws.write(site.shop(&[host], ""))?.spawn(&["apply"])?;
        apply.until("the reload", || {
            Ok((site.fw.faults_fired() > 0).then_some(()))
        })?;
        apply.interrupted()?;
        site.fw.clear_faults();
        site.ws.apply()?;
        site.serves(8080, &[host])?;
        assert_eq!(site.fw.items(Service::Haproxy, "server").len(), 1);
    }
    site.ws.expect_no_changes().map(drop)
}

/// The firewall's own setting, which the rollback puts back, is a hard reload.
fn a_reload_that_hangs_is_rolled_back_and_drops_no_connection(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _node = site.legacy()?;
    site.fw.configure(
        Service::Haproxy,
        json!({ "general": { "defaults": { "timeoutClient": "1h", "timeoutServer": "1h" } } }),
    )?;
    site.fw.activate(Service::Haproxy)?;
    let (before, mut open) = (
        site.saved(),
        Client::connect(&site.fw, 200, site.fw.socket(1, 9000))?,
    );
    open.ask()?;
    // The bind fails, so OPNsense restarts HAProxy, which waits for the open connection.
    site.fw.quirks(|quirks| quirks.web_gui = true);
    site.fw.fault_on("reconfigure", 1, Fault::HangAfter);
    site.ws
        .write(site.shop(&[21], "").replace(":8080", ":80"))?
        .fails(&["apply"])?
        .complains(&["stuck in a restart"])?;
    assert_eq!(site.saved(), before);
    site.serves(9000, &[90])?;
    open.ask().map(drop)
}

fn a_slow_reload_is_left_to_finish(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _nodes = (site.legacy()?, site.nodes([21], &[8000])?);
    // Longer than the provider waits before it asks whether a reload is stuck.
    let delay = std::time::Duration::from_secs(33);
    site.fw.quirks(|quirks| quirks.slow_reload = Some(delay));
    site.fw.reset_counts();
    site.apply(&site.shop(&[21], ""))?;
    assert_eq!(site.fw.counts().reloads, 1);
    site.serves(8080, &[21])
}
