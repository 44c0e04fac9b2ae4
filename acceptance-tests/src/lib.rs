//! The harness of the acceptance tests: real CLIs, real control planes, and stand-ins for the rest.
//!
//! It shares no code with the provider, so one wrong belief cannot pass on both sides. `docs/guides/testing.md` shows
//! how to add a scenario.

pub mod auth_proxy;
mod context;
pub mod cost;
pub mod faults;
pub mod firewall;
pub mod https;
pub mod hub;
pub mod kubectl;
pub mod lifecycle;
pub mod llm_gateway;
pub mod node;
pub mod openai;
pub mod process;
pub mod providers;
pub mod proxy;
mod proxy_protocol;
pub mod query;
mod refusals;
pub mod registry;
pub mod relay;
pub mod released;
mod run;
mod runner;
pub mod sandbox;
pub mod stamps;
mod support;
pub mod visitor;
mod workspace;

pub use context::Context;
pub use refusals::Refused;
pub use run::{Diagnostic, Run, Running};
pub use runner::{
    Scenario, Skip, completion, optional_upstream_file, run_scenarios, upstream_file,
};
pub use support::{
    Lazy, Task, block_on, eventually, items, lock, port_of, random_hex, retry, text,
};
pub use workspace::{Cli, Plan, Workspace, block, quoted};
