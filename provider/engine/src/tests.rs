//! The engine's policy, in process, on a backend in memory. The operations are called without a
//! plan, so the guards at apply must hold alone.

mod memory;
mod policy;
mod property;
mod store;
mod workspace;
