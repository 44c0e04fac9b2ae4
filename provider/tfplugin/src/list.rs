//! Resource identity, and the list resources that `terraform query` runs.

use crate::schema::Block;
use crate::{Context, Diagnostic, Resource, State, Value};
use async_trait::async_trait;

/// One result of a list.
pub struct Listed {
    /// What [`ListResource::import_identity`] takes.
    pub identity: Value,
    /// What the CLI prints beside it.
    pub display_name: String,
}

/// A resource that has an identity, and whose instances can be found without any state.
#[async_trait]
pub trait ListResource: Resource {
    /// The attributes of its identity. An import must give the required ones.
    fn identity_block() -> Block;

    /// The identity of the instance with this state or planned state; `None` while it is unknown.
    ///
    /// It may change in an update. The rule that it must not is one of Terraform's SDKs, and not of the CLI.
    fn identity(state: &Value) -> Option<Value>;

    /// As [`Resource::import`].
    async fn import_identity(
        cx: &Context<Self::Provider>,
        identity: &Value,
    ) -> Result<State<Self>, Diagnostic>;

    /// The arguments of a `list` block's `config`.
    fn filter_block() -> Block;

    /// Refuses a wrong `config`, which may have unknown parts.
    fn check_filter(filter: &Value) -> Result<(), Diagnostic>;

    /// Finds the instances, in an order that does not change between runs.
    async fn list(cx: &Context<Self::Provider>, filter: &Value) -> Result<Vec<Listed>, Diagnostic>;
}
