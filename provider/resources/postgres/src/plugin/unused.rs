//! The plugin is destroyed only once no database uses it: the operator stops reconciling a Cluster whose plugin is gone.

use super::BackupPlugin;
use crate::destroy::is_marked;
use crate::names::OBJECT_STORE;
use harmony_engine::{Action, Run};
use harmony_kubernetes::backend::Error;
use harmony_kubernetes::wait::{
    ARRIVAL_GRACE, Condition, Ending, Progress, RelatedObjects, RelatedWatch, WaitError,
};
use harmony_kubernetes::{Object, ObjectRef};
use serde_json::Value as Json;
use tfplugin::{Diagnostic, async_trait};

/// Waits for databases that the same run destroys, and refuses if there are others.
pub struct AwaitUnused;

#[async_trait]
impl Action<BackupPlugin> for AwaitUnused {
    async fn perform(self: Box<Self>, run: &mut Run<'_, BackupPlugin>) -> Result<(), Diagnostic> {
        let unused = Unused(run.args.resource.names(&run.site().facts).deployment);
        match run
            .site()
            .backend()?
            .session
            .wait(vec![Box::new(unused)])
            .await
        {
            Err(WaitError::Unmet {
                ending: Ending::Stuck,
                cluster,
                report,
                ..
            }) => {
                let summary = format!("The backup plugin on cluster {cluster:?} is still in use");
                Err(Diagnostic::error(summary, report.detail))
            }
            outcome => Ok(outcome.map_err(Error::from)?),
        }
    }
}

/// No ObjectStore exists.
struct Unused(ObjectRef);

impl Condition for Unused {
    fn subject(&self) -> &ObjectRef {
        &self.0
    }

    fn related(&self) -> Vec<RelatedWatch> {
        vec![OBJECT_STORE.all("").into()]
    }

    fn assess(&mut self, _: Option<&Json>, related: &RelatedObjects) -> Progress {
        let title =
            |store: &Json| OBJECT_STORE.named(store.text("/metadata/namespace"), store.name());
        if let Some(store) = related.of(OBJECT_STORE).find(|store| !is_marked(store)) {
            let detail = format!(
                "{} needs it, so nothing was deleted. First destroy that database, or remove its `backup` block.",
                title(store)
            );
            return Progress::failed(detail, ARRIVAL_GRACE);
        }
        match related.of(OBJECT_STORE).next() {
            Some(store) => Progress::pending(format!(
                "The database of {} is being destroyed.",
                title(store)
            )),
            None => Progress::Ready,
        }
    }
}
