//! The steps of a create, update or destroy.

use crate::{Definition, Run};
use async_trait::async_trait;
use tfplugin::Diagnostic;

/// What [`Definition::next_step`] decides.
pub enum Step<D: Definition> {
    /// Writes the rendered objects or, in a destroy, deletes the resource's objects.
    Commit,
    /// Does something else.
    Act {
        /// Says what, for the log. It also tells this action from the others of a run.
        name: String,
        /// The action.
        action: Box<dyn Action<D>>,
    },
    /// Shows a warning.
    Warn(Diagnostic),
    /// Ends the run with success.
    Done,
}

/// Something that a run does beside its commit. It starts from what is live, so that a run which
/// resumes a killed one can repeat it.
#[async_trait]
pub trait Action<D: Definition>: Send {
    /// Does it. The engine observes again afterwards.
    async fn perform(self: Box<Self>, run: &mut Run<'_, D>) -> Result<(), Diagnostic>;
}

impl<D: Definition> Step<D> {
    /// An action with its name.
    pub fn act(name: impl Into<String>, action: impl Action<D> + 'static) -> Self {
        Self::Act {
            name: name.into(),
            action: Box::new(action),
        }
    }

    /// What a run remembers of a step that it has taken.
    pub fn name(&self) -> &str {
        match self {
            Self::Commit => "commit",
            Self::Act { name, .. } => name,
            Self::Warn(warning) => &warning.summary,
            Self::Done => "done",
        }
    }
}
