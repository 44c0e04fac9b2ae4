//! Identities and list resources.

use super::{Instance, Typed};
use crate::schema::Block;
use crate::{Context, Diagnostic, ListResource, Listed, Provides, Value};
use async_trait::async_trait;
use futures::StreamExt;

/// How many results are imported at once.
const CONCURRENT_IMPORTS: usize = 8;

#[async_trait]
pub(crate) trait ListHandler<P>: Send + Sync {
    fn identity_block(&self) -> Block;
    fn identity(&self, state: &Value) -> Option<Value>;
    async fn import(&self, cx: &Context<P>, identity: &Value) -> Result<Instance, Diagnostic>;
    fn filter_block(&self) -> Block;
    fn validate(&self, filter: &Value) -> Result<(), Diagnostic>;
    /// At most `limit` results, each with its state if that is asked for.
    async fn list(
        &self,
        cx: &Context<P>,
        filter: &Value,
        limit: usize,
        with_state: bool,
    ) -> Result<Vec<(Listed, Option<Value>)>, Diagnostic>;
}

#[async_trait]
impl<R: ListResource, P: Provides<R::Provider>> ListHandler<P> for Typed<R> {
    fn identity_block(&self) -> Block {
        R::identity_block()
    }

    fn identity(&self, state: &Value) -> Option<Value> {
        R::identity(state)
    }

    async fn import(&self, cx: &Context<P>, identity: &Value) -> Result<Instance, Diagnostic> {
        Ok(self.found(R::import_identity(&cx.part(), identity).await?))
    }

    fn filter_block(&self) -> Block {
        R::filter_block()
    }

    fn validate(&self, filter: &Value) -> Result<(), Diagnostic> {
        R::check_filter(filter)
    }

    async fn list(
        &self,
        cx: &Context<P>,
        filter: &Value,
        limit: usize,
        with_state: bool,
    ) -> Result<Vec<(Listed, Option<Value>)>, Diagnostic> {
        let mut all = R::list(&cx.part(), filter).await?;
        if all.len() > limit {
            cx.warn(Diagnostic::warning(
                format!("The list of {} is cut short", R::NAME),
                format!("It has {} results, and `limit` is {limit}.", all.len()),
            ));
            all.truncate(limit);
        }
        if !with_state {
            return Ok(all.into_iter().map(|listed| (listed, None)).collect());
        }
        let import = |listed: Listed| async move {
            let imported = self.import(cx, &listed.identity).await;
            (listed, imported)
        };
        let mut imports = futures::stream::iter(all)
            .map(import)
            .buffered(CONCURRENT_IMPORTS);
        let mut results = Vec::new();
        while let Some((listed, imported)) = imports.next().await {
            match imported {
                Ok(instance) => results.push((listed, Some(instance.value))),
                Err(error) if cx.stop.is_cancelled() => return Err(error),
                // An error would end the whole query, and a result without state would be
                // generated as a resource without arguments.
                Err(error) => cx.warn(Diagnostic::warning(
                    format!("{} is left out of the list", listed.display_name),
                    format!("{}. {}", error.summary, error.detail),
                )),
            }
        }
        Ok(results)
    }
}
