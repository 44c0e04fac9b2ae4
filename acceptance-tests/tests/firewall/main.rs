//! The firewall stand-in's own promises, shown without the provider.

mod behaviour;
mod replay;

fn main() -> std::process::ExitCode {
    acceptance_tests::run_scenarios(
        [replay::all(), behaviour::all()]
            .into_iter()
            .flatten()
            .collect(),
        &[],
    )
}
