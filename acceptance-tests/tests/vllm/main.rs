//! The real vLLM in pods, behind the real gateway, through the real OpenTofu and OpenAI's Python client. Run as root by
//! `make test-vllm`.

mod image;
mod platform;
mod pods;
mod weights;

use std::process::ExitCode;
use std::time::Instant;

use acceptance_tests::Lazy;
use anyhow::Result;
use libtest_mimic::{Arguments, Trial};

use crate::platform::Platform;

/// Never dropped: the node cleans up after the process.
static PLATFORM: Lazy<Platform> = Lazy::new();

/// Functions of `python/client.py`.
const CLIENT_CHECKS: [&str; 7] = [
    "chat",
    "stream",
    "adapter",
    "embeddings",
    "rerank",
    "models",
    "errors",
];

macro_rules! trials {
    ($($module:ident::$name:ident,)*) => {
        [$(trial(concat!(stringify!($module), "::", stringify!($name)), $module::$name)),*]
    };
}

fn main() -> ExitCode {
    let checks = CLIENT_CHECKS
        .map(|name| trial(&format!("client::{name}"), |platform| platform.check(name)));
    // A start of vLLM takes a minute, so all share one platform. Those that change it come last.
    let scenarios = trials![
        pods::a_second_plan_is_empty,
        pods::the_server_uses_what_the_prefetch_downloaded,
        pods::the_liveness_probe_passes_until_the_engine_freezes,
        pods::a_surge_to_weights_from_s3_fails_no_request,
        pods::a_pod_of_an_unknown_image_finishes_its_stream,
    ];
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    libtest_mimic::run(&arguments, checks.into_iter().chain(scenarios).collect()).exit_code()
}

fn trial(name: &str, body: impl FnOnce(&Platform) -> Result<()> + Send + 'static) -> Trial {
    Trial::test(name, || {
        let start = Instant::now();
        let outcome = PLATFORM.get(Platform::start).and_then(|platform| {
            platform.node.enter()?;
            body(platform).map_err(|error| platform.explain(&error))
        });
        print!("({:.0?}) ", start.elapsed());
        outcome.map_err(|error| format!("{error:#}").into())
    })
}
