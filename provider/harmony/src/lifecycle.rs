//! The behaviour of every Kubernetes resource, written once.
//!
//! A resource is a [`Blueprint`]: pure functions from its arguments to objects and back. [`Managed`] turns one
//! into a resource that plans, creates, reads, updates, deletes and imports.

mod address;
pub(crate) mod adoption;
mod blueprint;
mod claims;
pub(crate) mod common;
pub(crate) mod converge;
mod desired;
mod error;
mod imported;
pub(crate) mod layout;
mod observe;
mod operations;
mod plan;
mod prerequisite;
pub(crate) mod progress;
pub(crate) mod record;
pub(crate) mod removal;
mod secrets;
pub(crate) mod stamps;
mod steps;
pub(crate) mod text;

pub use address::Address;
pub use blueprint::{APPS_DOMAIN, Blueprint, DOMAIN, Facts};
pub use common::Common;
pub(crate) use common::{Timeouts, own_metadata};
pub use converge::Run;
pub use desired::{Desired, Stage};
pub use error::Error;
pub use imported::imported;
pub use observe::Live;
pub use prerequisite::Operator;
pub use removal::Removal;
pub use secrets::{SecretSource, StoredSecret};
pub use steps::Steps;
pub(crate) use text::yaml;

use crate::{Clusters, Harmony};
use common::Tracking;
use std::marker::PhantomData;
use tfplugin::{Context, Diagnostic, Failed, Plan, Provider, Resource, State, async_trait};

fn clusters_of<P: AsRef<Harmony>>(cx: &Context<P>) -> &Clusters {
    &(*cx.provider).as_ref().clusters
}

/// Blueprint `B` as a resource of provider `P`.
pub struct Managed<B, P = Harmony>(PhantomData<(B, P)>);

#[async_trait]
impl<B: Blueprint, P: Provider + AsRef<Harmony>> Resource for Managed<B, P> {
    const NAME: &'static str = B::NAME;
    const MANUAL: &'static str = B::MANUAL;
    const VERSION: i64 = B::VERSION;
    type Provider = P;
    type Args = (B, Common);
    type Outputs = (B::Outputs, Tracking);

    fn upgrade(from: i64, state: &mut serde_json::Value) -> Result<(), Diagnostic> {
        B::upgrade(from, state)
    }

    async fn plan(cx: &Context<P>, plan: &mut Plan<'_, Self>) -> Result<(), Diagnostic> {
        plan::plan(cx, plan).await
    }

    async fn plan_destroy(cx: &Context<P>, prior: &State<Self>) -> Result<(), Diagnostic> {
        plan::destroy(cx, prior).await
    }

    async fn create(
        cx: &Context<P>,
        args: &Self::Args,
        private: &mut Vec<u8>,
    ) -> Result<Self::Outputs, Failed<Self::Outputs>> {
        *private = stamps::random();
        operations::create(cx, args, private).await
    }

    async fn read(cx: &Context<P>, state: State<Self>) -> Result<Option<State<Self>>, Diagnostic> {
        operations::read(cx, state).await
    }

    async fn update(
        cx: &Context<P>,
        prior: &State<Self>,
        args: &Self::Args,
    ) -> Result<Self::Outputs, Failed<Self::Outputs>> {
        operations::update(cx, prior, args).await
    }

    async fn delete(cx: &Context<P>, prior: &State<Self>) -> Result<(), Diagnostic> {
        // The plan has not asked if the instance is tainted or replaced with -replace.
        plan::refuse_destroy(prior)?;
        operations::delete(cx, prior).await
    }

    async fn import(cx: &Context<P>, id: &str) -> Result<State<Self>, Diagnostic> {
        operations::import(cx, id).await
    }
}
