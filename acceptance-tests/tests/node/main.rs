//! Resources on real pods, through the real OpenTofu. Run as root by `make test-node`.

mod client;
mod clusters;
mod failures;
mod gateway;
mod health;
mod image;
mod scenario;
mod serving;
mod webapp;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};

use crate::clusters::{Cluster, Clusters};
use crate::scenario::Scenario;

/// The scenarios mostly wait for a kubelet, so more of them run at once than there are cores.
const THREADS: usize = 8;

type Body = fn(&Scenario) -> Result<()>;

macro_rules! scenarios {
    ($($cluster:ident $module:ident::$name:ident,)*) => {
        [$((concat!(stringify!($module), "::", stringify!($name)), Cluster::$cluster, $module::$name as Body)),*]
    };
}

fn main() -> ExitCode {
    // The longest come first.
    let scenarios = scenarios![
        Plain gateway::a_new_model_and_a_new_key_drop_no_stream,
        Plain gateway::a_surge_fails_no_request_and_a_bad_model_leaves_the_old_one,
        Okd serving::a_change_on_the_only_gpu_is_proved_by_the_new_pod,
        Plain failures::a_load_beyond_the_startup_timeout_shows_the_probe_and_the_exit,
        Plain serving::the_startup_probe_lets_a_slow_load_finish,
        Plain serving::replicas_that_hold_every_gpu_roll_one_at_a_time,
        Plain webapp::answers_a_request_and_serves_on_through_a_failed_change,
        Plain webapp::keeps_its_volume_and_gets_its_files_and_derived_variables,
        Plain serving::a_generated_key_guards_the_api_and_rotates,
        Plain serving::a_given_key_changes_with_its_version,
        Plain failures::a_crash_loop_shows_the_log_without_the_given_secrets,
        Plain failures::a_crash_loop_shows_the_log_without_the_values_of_existing_secrets,
        Plain failures::a_crash_loop_mended_from_outside_needs_no_new_arguments,
        Plain failures::a_missing_image_is_named,
        Plain failures::a_missing_secret_is_named,
        Plain failures::an_unbound_volume_is_named,
        Plain failures::a_misspelled_storage_class_can_be_corrected,
        Plain failures::too_few_gpus_are_named,
        Plain failures::running_out_of_memory_shows_the_log,
        Okd failures::a_refused_route_shows_the_routers_reason,
        Plain serving::the_defaults_serve_under_restricted_pod_security,
        Plain serving::the_cache_outlives_its_pod,
        Plain serving::arguments_and_environment_reach_the_process_unchanged,
        Plain serving::a_deployment_may_be_named_vllm,
        Okd serving::the_pod_runs_as_the_user_that_okd_assigns,
        Plain serving::two_gpus_get_tensor_parallelism_and_shared_memory,
        Plain image::refuses_what_vllm_refuses,
    ];

    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(THREADS);
    let clusters = Arc::new(Clusters::default());
    let trials = scenarios
        .into_iter()
        .enumerate()
        .map(|(index, (name, cluster, body))| {
            let clusters = Arc::clone(&clusters);
            Trial::test(name, move || {
                let run =
                    || Scenario::run(clusters.node(cluster)?, &format!("scenario-{index}"), body);
                run().map_err(|error| format!("{error:#}").into())
            })
        });
    let health = Trial::test(
        "health::stopping_the_router_takes_the_node_out_of_the_pool",
        || {
            health::stopping_the_router_takes_the_node_out_of_the_pool()
                .map_err(|error| format!("{error:#}").into())
        },
    );
    libtest_mimic::run(&arguments, [health].into_iter().chain(trials).collect()).exit_code()
}
