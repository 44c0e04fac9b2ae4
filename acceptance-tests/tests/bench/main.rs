//! `make bench`. Arguments choose sections, each of which starts its own API server or firewall.

mod firewall;
mod floor;
mod gateway;
mod interrupt;
mod long_text;
mod manifest;
mod measure;
mod peer;
mod report;
mod scale;
mod stacks;

use anyhow::{Context, Result, ensure};
use report::Row;

type Section = fn() -> Result<Vec<Row>>;

const SECTIONS: [(&str, Section); 8] = [
    ("peer", peer::run),
    ("floor", floor::run),
    ("scale", scale::run),
    ("manifest", manifest::run),
    ("long_text", long_text::run),
    ("firewall", firewall::run),
    ("interrupt", interrupt::run),
    ("gateway", gateway::run),
];

fn main() -> Result<()> {
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    let names = SECTIONS.map(|(name, _)| name);
    for name in &chosen {
        ensure!(
            names.contains(&name.as_str()),
            "there is no section {name:?}, only {}",
            names.join(", ")
        );
    }
    report::print_runs_header();
    let mut rows = Vec::new();
    for (name, section) in SECTIONS {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            rows.extend(section().with_context(|| format!("in the section {name}"))?);
        }
    }
    report::conclude(&rows)
}
