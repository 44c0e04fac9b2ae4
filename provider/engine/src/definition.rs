//! What a resource says about itself.

use crate::objects::Texts;
use crate::{Backend, Change, Goal, Import, Placement, Run, Step, Tracking};
use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::time::Duration;
use tfplugin::{Diagnostic, Model, Value};

/// The backend of a resource.
pub type BackendOf<D> = <<D as Definition>::Placement as Placement>::Backend;

/// A resource, implemented on the struct of its own arguments.
///
/// Only `discover`, `observe` and `import` make requests, and they only read. All that is written
/// comes from `render` and `next_step`, which are pure, so a killed run resumes from what it observes.
#[async_trait]
pub trait Definition: Model {
    /// Its type.
    const TYPE: ResourceType;

    /// Where it lives.
    type Placement: Placement;
    /// What rendering needs to know beyond the arguments. Facts are kept in state for each site, so
    /// that a plan needs no connection. Every field must be optional, and serialize as text.
    type Facts: Serialize + DeserializeOwned + Default + Clone + Send + Sync;
    /// What one run has observed beyond its own objects.
    type Status: Default + Send + Sync;
    /// What it exports beside `id`, `objects` and `record`.
    type Outputs: Model;

    /// Its name at its target.
    fn identity(&self, facts: &Self::Facts) -> Identity;

    /// See [`tfplugin::Resource::set_defaults`].
    fn set_defaults(_config: &mut Value, _prior: &Value) {}

    /// Finds the facts of a new site, or those that [`Rendered::lacks_facts`], before any object is read. With
    /// [`ResourceType::has_facts_about_others`], a plan calls it too.
    async fn discover(
        &self,
        _backend: &BackendOf<Self>,
        _facts: &mut Self::Facts,
        _goal: Goal,
    ) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Reads into `run.status` what `next_step` and `outputs` need, each time that the resource's own
    /// objects have been read. It may change the facts, which is kept unless this is an update or a
    /// destroy: those must do what was planned.
    async fn observe(&self, _run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Refines or refuses the plan of a create or an update. If the resource turns out to be replaced,
    /// the error and the warnings are dropped, and the CLI plans it again as a create. The plan of a
    /// create has `id` from the default facts, so this defers it where that would be wrong.
    fn check(&self, _change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// The objects that it becomes at one site. The first must exist whatever the arguments, if
    /// possible: it is written first and deleted last, and carries the bookkeeping.
    fn render(&self, inputs: &Inputs<'_, Self>) -> Rendered<BackendOf<Self>>;

    /// What a create, update or destroy does next. An error from its first call leaves all as it was.
    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        Ok(run.first_pending([]))
    }

    /// Its outputs, from what was observed.
    fn outputs(&self, run: &Run<'_, Self>) -> Report<Self::Outputs>;

    /// The arguments that would render these objects, which are its own after someone has edited them.
    /// The engine takes from the result only what accounts for an edit.
    fn arguments_of(&self, _edited: &<BackendOf<Self> as Backend>::Live) -> Option<Self> {
        None
    }

    /// The name and live value of each argument that someone has changed where `objects` cannot show it,
    /// as in a Secret or in the cluster's own configuration. A refresh then reports as if they had been written.
    fn observed_arguments(&self, _run: &Run<'_, Self>) -> Vec<(&'static str, Value)> {
        Vec::new()
    }

    /// Whether the apply of another resource can make its objects outdated, so that a plan without changes asks
    /// [`Backend::outdated`].
    fn follows_others(&self) -> bool {
        false
    }

    /// Completes stored arguments that name something outside the state, such as files, from what the
    /// state says was made of them.
    fn restore(&self, _tracking: &Tracking) {}

    /// What converts the state of other providers' resources, if a `moved` block may lead here from any.
    fn mover() -> Option<&'static dyn crate::Mover<Self>> {
        None
    }

    /// The arguments that render what exists under an import id.
    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic>;
}

/// A resource type, apart from its arguments.
pub struct ResourceType {
    /// Its name in HCL.
    pub name: &'static str,
    /// Markdown for the reference page, after the arguments.
    pub manual: &'static str,
    /// What this type alone changes in state of the format with this position, after the engine's
    /// upgrader from that format. Adding an optional argument needs none.
    pub upgraders: &'static [fn(&mut serde_json::Value)],
    /// Whether a failed create returns no state, because the destroy that follows a taint could lose
    /// something. That is so anyway if one of its objects holds data.
    pub is_never_tainted: bool,
    /// Whether its name starts with a namespace and a slash.
    pub has_namespace: bool,
    /// Whether its name is that of its first object, and so changes with the arguments.
    pub is_named_after_objects: bool,
    /// Whether its facts are about other resources, which the same apply may change. A plan then discovers them again.
    /// If they differ from the stored ones or cannot be found, it leaves `objects` unknown, and the update discovers them.
    pub has_facts_about_others: bool,
}

impl ResourceType {
    /// A type with a name of its own in a namespace, whose failed creates are tainted.
    pub const fn new(name: &'static str, manual: &'static str) -> Self {
        Self {
            name,
            manual,
            upgraders: &[],
            is_never_tainted: false,
            has_namespace: true,
            is_named_after_objects: false,
            has_facts_about_others: false,
        }
    }

    /// See [`ResourceType::has_facts_about_others`].
    pub const fn with_facts_about_others(self) -> Self {
        Self {
            has_facts_about_others: true,
            ..self
        }
    }

    /// See [`ResourceType::has_namespace`].
    pub const fn without_namespace(self) -> Self {
        Self {
            has_namespace: false,
            ..self
        }
    }

    /// See [`ResourceType::is_never_tainted`].
    pub const fn never_tainted(self) -> Self {
        Self {
            is_never_tainted: true,
            ..self
        }
    }
}

/// A resource's name, and how long it takes to make.
pub struct Identity {
    /// Its name at its target, which ends its import id.
    pub name: String,
    /// The limit of a create or update, unless `timeouts` gives one.
    pub timeout: Duration,
}

impl Identity {
    /// With a timeout of 20 minutes.
    pub fn new(name: impl ToString) -> Self {
        Self {
            name: name.to_string(),
            timeout: Duration::from_secs(20 * 60),
        }
    }

    /// With another timeout.
    pub fn within(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

/// All that a render may depend on beside the resource's own arguments.
pub struct Inputs<'a, D: Definition> {
    /// The common arguments.
    pub placement: &'a D::Placement,
    /// The site's name; empty for a resource with one target.
    pub site: &'a str,
    /// The site's facts.
    pub facts: &'a D::Facts,
    /// The facts of every site, by name.
    pub all_facts: &'a BTreeMap<String, D::Facts>,
}

/// What a resource renders at one site.
pub struct Rendered<B: Backend> {
    /// The objects.
    pub objects: B::Objects,
    /// The resource's `deletion_protection`, which guards the objects that hold data.
    pub is_protected: bool,
    /// Whether [`Definition::discover`] must find more before these objects can be written.
    pub lacks_facts: bool,
    /// Why a destroy or a replacement would do harm.
    pub destroy_refusal: Option<Diagnostic>,
}

impl<B: Backend> Rendered<B> {
    /// Objects that are unprotected and complete.
    pub fn new(objects: B::Objects) -> Self {
        Self {
            objects,
            is_protected: false,
            lacks_facts: false,
            destroy_refusal: None,
        }
    }
}

/// A resource's outputs, and what else a refresh has found.
pub struct Report<O> {
    /// The outputs.
    pub outputs: O,
    /// What an apply would change in objects of others, a sentence for each. Any of it plans an update.
    pub drift: Vec<String>,
    /// Warnings for a refresh.
    pub warnings: Vec<Diagnostic>,
    /// Whether a destroy has work to do although the resource's own objects are gone.
    pub remains: bool,
    /// By site, texts that `objects` shows in place of those of the live objects.
    pub site_texts: BTreeMap<String, Texts>,
}

impl<O> From<O> for Report<O> {
    fn from(outputs: O) -> Self {
        Self {
            outputs,
            drift: Vec::new(),
            warnings: Vec::new(),
            remains: false,
            site_texts: BTreeMap::new(),
        }
    }
}

#[derive(Model)]
#[allow(
    missing_docs,
    reason = "a doc comment would replace the resource's description"
)]
pub struct Args<D: Definition> {
    /// The resource's own arguments.
    #[tf(flatten)]
    pub resource: D,
    /// The common ones.
    #[tf(flatten)]
    pub placement: D::Placement,
}

/// All outputs of a resource.
#[derive(Model)]
pub struct Outputs<D: Definition> {
    /// Its own.
    #[tf(flatten)]
    pub resource: D::Outputs,
    /// The common ones.
    #[tf(flatten)]
    pub tracking: <D::Placement as Placement>::Tracking,
}
