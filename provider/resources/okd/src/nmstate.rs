//! kubernetes-nmstate: `harmony_nmstate` and `harmony_nmstate_bond`.

mod bond;
mod instance;

pub use bond::Bond;
pub(crate) use bond::POLICY;
pub(crate) use instance::NMSTATE;
pub use instance::Nmstate;
