//! kubernetes-nmstate: `harmony_nmstate` and `harmony_nmstate_bond`.

mod bond;
mod instance;

pub use bond::Bond;
pub use instance::Nmstate;
