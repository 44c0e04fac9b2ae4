//! What a backend and a resource add to have an identity and a list resource.

use crate::{Backend, BackendOf, Definition, Placement, ResourceType};
use async_trait::async_trait;
use tfplugin::Diagnostic;

/// A kind of target on which resources can be found without any state.
#[async_trait]
pub trait Search: Backend {
    /// Where on a target the resources of one type are.
    type Scope: Send + Sync;

    /// The parts of the names of a type. A name is those that are not empty, with slashes between.
    fn name_parts(kind: &ResourceType) -> &'static [NamePart];

    /// The value of each part; `None` if no resource of the type can have this name.
    fn split_name(kind: &ResourceType, name: &str) -> Option<Vec<String>>;

    /// Finds the resources of a type that harmony made. Writes nothing.
    async fn search(&self, query: SearchQuery<'_, Self>) -> Result<Vec<Found>, Diagnostic>;
}

/// A resource that a query can find.
pub trait Searchable: Definition<Placement: Placement<Backend: Search>> {
    /// Where to look.
    fn scope() -> <BackendOf<Self> as Search>::Scope;
}

/// A part of a resource's name, and so an attribute of its identity.
pub struct NamePart {
    /// The attribute's name.
    pub attribute: &'static str,
    /// Its description.
    pub description: &'static str,
    /// Whether every name has it.
    pub is_required: bool,
}

impl NamePart {
    /// A part that every name has.
    pub const fn required(attribute: &'static str, description: &'static str) -> Self {
        Self {
            attribute,
            description,
            is_required: true,
        }
    }
}

/// What to search one target for.
pub struct SearchQuery<'a, B: Search> {
    /// The resource's type in HCL.
    pub type_name: &'static str,
    /// See [`Searchable::scope`].
    pub scope: &'a B::Scope,
    /// The only namespace to look in.
    pub namespace: Option<&'a str>,
    /// Shows a warning.
    pub warn: &'a (dyn Fn(Diagnostic) + Sync),
}

/// A resource at one target.
pub struct Found {
    /// Its name there.
    pub name: String,
    /// The owner id on its objects.
    pub owner_id: String,
}
