//! What one run of the CLI costs.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use acceptance_tests::Workspace;
use anyhow::Result;

/// A plan that fails unless it is empty.
pub const PLAN: [&str; 2] = ["plan", "-detailed-exitcode"];

/// `/proc` counts in these.
const TICKS_PER_SECOND: f64 = 100.0;

/// The server that a measured run talks to.
pub trait RequestCounter {
    /// How many requests it has served so far.
    fn requests(&self) -> Result<f64>;
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    /// Of the CLI and its providers, in seconds.
    pub cpu: f64,
    pub provider_cpu: f64,
    pub provider_mib: f64,
    pub cli_mib: f64,
    pub requests: f64,
}

/// The user and system time of the children that have ended, and of theirs.
fn children_cpu() -> Option<f64> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // Fields 16 and 17. The name in brackets is the second.
    let fields = stat.rsplit_once(") ")?.1.split(' ').skip(13).take(2);
    let ticks = fields.filter_map(|ticks| ticks.parse::<f64>().ok());
    Some(ticks.sum::<f64>() / TICKS_PER_SECOND)
}

/// The seconds that each thread has run. The ticks of `stat` are too coarse for a small plan.
fn thread_cpu(process: i32) -> impl Iterator<Item = (PathBuf, f64)> {
    let threads = fs::read_dir(format!("/proc/{process}/task"));
    threads.into_iter().flatten().filter_map(|thread| {
        let file = thread.ok()?.path().join("schedstat");
        let counters = fs::read_to_string(&file).ok()?;
        let nanoseconds: f64 = counters.split(' ').next()?.parse().ok()?;
        Some((file, nanoseconds / 1e9))
    })
}

/// Until it has started its own program, a child has its parent's name and memory.
pub fn peak_mib(process: impl Display, name: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let (_, peak) = status
        .strip_prefix(&format!("Name:\t{name}"))?
        .split_once("VmHWM:")?;
    Some(peak.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}

pub fn once(server: &dyn RequestCounter, workspace: &Workspace, args: &[&str]) -> Result<Cost> {
    let (served, spent) = (server.requests()?, children_cpu().unwrap_or_default());
    let (mut running, mut times, mut provider_mib) =
        (workspace.spawn(args)?, BTreeMap::new(), 0.0f64);
    let mut cli_mib = 0.0f64;
    let run = loop {
        cli_mib = cli_mib.max(peak_mib(running.id(), "tofu").unwrap_or_default());
        for provider in running.providers() {
            times.extend(thread_cpu(provider));
            provider_mib =
                provider_mib.max(peak_mib(provider, "terraform-prov").unwrap_or_default());
        }
        match running.finished()? {
            Some(run) => break run.succeeded()?,
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    };
    Ok(Cost {
        seconds: run.took.as_secs_f64(),
        cpu: children_cpu().unwrap_or_default() - spent,
        provider_cpu: times.values().fold(0.0, |sum, time| sum + time),
        provider_mib,
        cli_mib,
        requests: server.requests()? - served,
    })
}

/// The median by time of five runs, or of as many as start within ten seconds.
pub fn median(server: &dyn RequestCounter, workspace: &Workspace, args: &[&str]) -> Result<Cost> {
    let mut costs: Vec<Cost> = Vec::new();
    while costs.len() < 5 && costs.iter().map(|cost| cost.seconds).sum::<f64>() < 10.0 {
        costs.push(once(server, workspace, args)?);
    }
    Ok(median_of(costs))
}

/// The median by time of at least one run.
pub fn median_of(mut costs: Vec<Cost>) -> Cost {
    costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    costs[(costs.len() - 1) / 2]
}
