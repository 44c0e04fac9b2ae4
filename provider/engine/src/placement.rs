//! The arguments that say where a resource lives.

use crate::backend::Header;
use crate::types::Span;
use crate::{Backend, Record, ResourceType, Tracking};
use tfplugin::{Diagnostic, Model, Path, Value};

/// The arguments and outputs that all resources on one kind of target share.
pub trait Placement: Model {
    /// The kind of target.
    type Backend: Backend;
    /// The shape in which `id`, `objects` and `record` are stored.
    type Tracking: Model + Clone + From<Tracking> + Into<Tracking>;

    /// The argument or block that chooses the targets.
    const ARGUMENT: &'static str;
    /// Whether it has several named sites. A run then goes on while one of them does not answer.
    const HAS_SITES: bool = false;
    /// The length of its owner ids, in hexadecimal digits. At most 32.
    const OWNER_ID_DIGITS: usize = 32;

    /// Where the resource lives: one place without a name, unless [`Placement::HAS_SITES`].
    fn sites(&self) -> Vec<SiteChoice>;

    /// The `timeouts` block.
    fn timeouts(&self) -> &Timeouts;

    /// Whether a run waits until objects are ready, or gone.
    fn wait(&self) -> bool;

    /// The import id of the resource with this name.
    fn id(&self, kind: &ResourceType, name: &str) -> String;

    /// The inverse of [`Placement::id`]: the provider's block for each site, and the name.
    fn parse_id(kind: &ResourceType, id: &str)
    -> Result<(Vec<Option<String>>, String), Diagnostic>;

    /// Gives rendered objects the resource's name and common arguments.
    fn layout(
        &self,
        objects: <Self::Backend as Backend>::Objects,
        header: &Header,
        record: &Record,
    ) -> <Self::Backend as Backend>::Layout;

    /// As [`Definition::arguments_of`](crate::Definition::arguments_of): a map of the common arguments
    /// that the objects show.
    fn arguments_of(&self, _edited: &<Self::Backend as Backend>::Live) -> Value {
        Value::Null
    }

    /// At an import, sets the common arguments that the live objects show.
    fn import(
        &mut self,
        _layout: &<Self::Backend as Backend>::Layout,
        _live: &<Self::Backend as Backend>::Live,
    ) {
    }
}

/// One place where a resource lives.
#[derive(Clone, Debug, Default)]
pub struct SiteChoice {
    /// The site's name; empty for a resource with one target.
    pub name: String,
    /// The name of the provider's block, if the arguments give one.
    pub block: Option<String>,
    /// Whether the resource's own arguments declare the site lost.
    pub is_lost: bool,
    /// The site's block in the configuration.
    pub path: Path,
}

/// The `timeouts` block.
#[derive(Model, Default)]
pub struct Timeouts {
    /// For creating it.
    pub create: Option<Span>,
    /// For changing it.
    pub update: Option<Span>,
    /// For destroying it. Default: `"10m"`.
    pub delete: Option<Span>,
}
