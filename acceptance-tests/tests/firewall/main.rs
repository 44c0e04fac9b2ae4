//! The firewall stand-in's own promises, shown without the provider.

mod behaviour;
mod edge;
mod edge_replay;
mod exchange;
mod key_pairs;
mod quirks;
mod replay;

fn main() -> std::process::ExitCode {
    acceptance_tests::run_scenarios(
        [
            replay::all(),
            edge_replay::all(),
            behaviour::all(),
            edge::all(),
            quirks::all(),
        ]
        .into_iter()
        .flatten()
        .collect(),
        &[],
    )
}
