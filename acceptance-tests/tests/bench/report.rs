//! The two tables that the benchmark prints: each run, and the results beside their targets.

use std::fmt;

use anyhow::{Result, ensure};

use crate::measure::Cost;

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(limit) => write!(f, "{limit} or more"),
            Self::AtMost(limit) => write!(f, "{limit} or less"),
        }
    }
}

/// One result.
pub struct Row {
    measure: &'static str,
    result: f64,
    target: Option<Target>,
    is_enforced: bool,
}

impl Row {
    /// A figure that explains another, and has no target.
    pub fn note(measure: &'static str, result: f64) -> Self {
        Self {
            measure,
            result,
            target: None,
            is_enforced: false,
        }
    }

    /// A time, which varies too much to fail on.
    pub fn time(measure: &'static str, result: f64, target: Target) -> Self {
        Self {
            target: Some(target),
            ..Self::note(measure, result)
        }
    }

    /// A count or a size. The benchmark fails if it misses its target.
    pub fn count(measure: &'static str, result: f64, target: Target) -> Self {
        Self {
            is_enforced: true,
            ..Self::time(measure, result, target)
        }
    }

    fn meets_target(&self) -> bool {
        self.target.is_none_or(|target| match target {
            Target::AtLeast(limit) => self.result >= limit,
            Target::AtMost(limit) => self.result <= limit,
        })
    }
}

pub fn print_runs_header() {
    println!(
        "| Provider | Count | Step | Wall s | CPU s | Provider's CPU s | Provider's MiB | Requests |"
    );
    println!("|---|---|---|---|---|---|---|---|");
}

pub fn print_run(subject: &str, count: u32, step: &str, cost: Cost) {
    let Cost {
        seconds,
        cpu,
        provider_cpu,
        provider_mib,
        requests,
        ..
    } = cost;
    println!(
        "| {subject} | {count} | {step} | {seconds:.2} | {cpu:.2} | {provider_cpu:.3} | {provider_mib:.0} | {requests} |"
    );
}

/// Prints the results, and fails if a count misses its target.
pub fn conclude(rows: &[Row]) -> Result<()> {
    println!("\n| Measure | Result | Target |\n|---|---|---|");
    for row in rows {
        let decimals = if row.result.fract() == 0.0 { 0 } else { 2 };
        let target = row.target.map(|it| it.to_string()).unwrap_or_default();
        let verdict = if row.meets_target() { "" } else { ", missed" };
        let (measure, result) = (row.measure, row.result);
        println!("| {measure} | {result:.decimals$} | {target}{verdict} |");
    }
    let missed: Vec<_> = rows
        .iter()
        .filter(|row| row.is_enforced && !row.meets_target())
        .map(|row| row.measure)
        .collect();
    ensure!(missed.is_empty(), "missed:\n{}", missed.join("\n"));
    Ok(())
}
