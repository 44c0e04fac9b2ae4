//! What one run of the CLI costs.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use acceptance_tests::kubectl::Kubectl;
use acceptance_tests::{Workspace, text};
use anyhow::Result;

/// `/proc` counts in these.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    /// Of the CLI and its providers, in seconds.
    pub cpu: f64,
    pub provider_cpu: f64,
    pub provider_mib: f64,
    pub requests: f64,
}

/// The user and system time that start at this field of `stat`, counted from 1.
fn cpu(process: &str, field: usize) -> Option<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let fields = stat.rsplit_once(") ")?.1.split(' ').skip(field - 3).take(2);
    Some(
        fields
            .filter_map(|ticks| ticks.parse::<f64>().ok())
            .sum::<f64>()
            / TICKS_PER_SECOND,
    )
}

fn peak_mib(process: i32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    // Until it has started the provider, a child has the CLI's name and memory.
    let peak = status
        .strip_prefix("Name:\tterraform-prov")?
        .split_once("VmHWM:")?
        .1;
    Some(peak.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}

/// What the API server has served to service accounts, of which only the benchmark has one.
fn requests(kubectl: &Kubectl) -> Result<f64> {
    let metrics = kubectl.raw("/metrics")?;
    let counter =
        r#"apiserver_flowcontrol_dispatched_requests_total{flow_schema="service-accounts""#;
    let counts = text(&metrics)
        .lines()
        .filter(|line| line.starts_with(counter));
    Ok(counts
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .sum())
}

pub fn once(kubectl: &Kubectl, workspace: &Workspace, args: &[&str]) -> Result<Cost> {
    let children_cpu = || cpu("self", 16).unwrap_or_default();
    let (served, spent) = (requests(kubectl)?, children_cpu());
    let (mut running, mut times, mut provider_mib) =
        (workspace.spawn(args)?, BTreeMap::new(), 0.0f64);
    let run = loop {
        for provider in running.providers() {
            times.extend(cpu(&provider.to_string(), 14).map(|time| (provider, time)));
            provider_mib = provider_mib.max(peak_mib(provider).unwrap_or_default());
        }
        match running.finished()? {
            Some(run) => break run.succeeded()?,
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    };
    Ok(Cost {
        seconds: run.took.as_secs_f64(),
        cpu: children_cpu() - spent,
        provider_cpu: times.values().fold(0.0, |sum, time| sum + time),
        provider_mib,
        requests: requests(kubectl)? - served,
    })
}

/// The median by time of five runs, or of as many as start within ten seconds.
pub fn median(kubectl: &Kubectl, workspace: &Workspace, args: &[&str]) -> Result<Cost> {
    let mut costs: Vec<Cost> = Vec::new();
    while costs.len() < 5 && costs.iter().map(|cost| cost.seconds).sum::<f64>() < 10.0 {
        costs.push(once(kubectl, workspace, args)?);
    }
    costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Ok(costs[(costs.len() - 1) / 2])
}
