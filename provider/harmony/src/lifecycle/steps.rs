//! What a resource does beyond writing its own objects, where that depends on what is live.

use super::converge::Run;
use super::{Error, Facts, Live};
use crate::Harmony;
use harmony_kubernetes::Session;
use tfplugin::{CancellationToken, Diagnostic, async_trait};

/// The I/O of a [`Blueprint`](super::Blueprint) that needs some. Each step starts from what it finds on the cluster, so
/// that it can be repeated after a kill. `all` is the resource's objects and those that it consults.
#[async_trait]
pub trait Steps: Send + Sync {
    /// Warnings for the plan of a create or of a change, which may look at the cluster. It must be brief, and cannot fail.
    async fn plan_warnings(
        &self,
        _provider: &Harmony,
        _cluster: Option<&str>,
        _stop: &CancellationToken,
    ) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// Finds facts before a create, and before an update that lacks some. Writes nothing.
    async fn survey(&self, _session: &Session, _facts: &mut Facts) -> Result<(), Error> {
        Ok(())
    }

    /// Reads the objects of others that the resource acts on. Writes nothing.
    async fn consult(&self, _session: &Session, _live: &Live) -> Result<Live, Error> {
        Ok(Live::default())
    }

    /// What an apply would change in those objects, a sentence for each. Any of it plans an update.
    fn drift(&self, _all: &Live) -> Vec<String> {
        Vec::new()
    }

    /// A warning for each refresh.
    fn concern(&self, _all: &Live) -> Option<Diagnostic> {
        None
    }

    /// Whether a destroy has work to do although the resource's own objects are gone.
    fn remains(&self, _all: &Live) -> bool {
        false
    }

    /// Before a create or update writes anything.
    async fn before_write(&self, _run: &mut Run<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// After its objects are written and ready. A create is unfinished until this succeeds.
    async fn after_write(&self, _run: &mut Run<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// Before a destroy deletes anything.
    async fn before_delete(&self, _run: &mut Run<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// After its objects are deleted.
    async fn after_delete(&self, _run: &mut Run<'_>) -> Result<(), Error> {
        Ok(())
    }
}

impl Steps for () {}
