//! Actions.

use super::{Typed, known};
use crate::schema::Block;
use crate::{Action, Context, Decoder, Diagnostic, Model, Provides, ShowProgress, Value};
use async_trait::async_trait;

#[async_trait]
pub(crate) trait ActionHandler<P>: Send + Sync {
    fn block(&self) -> &Block;
    fn manual(&self) -> &'static str;
    fn validate(&self, config: &Value) -> Vec<Diagnostic>;
    async fn invoke(
        &self,
        cx: &Context<P>,
        config: &Value,
        progress: ShowProgress,
    ) -> Result<(), Diagnostic>;
}

#[async_trait]
impl<A: Action, P: Provides<A::Provider>> ActionHandler<P> for Typed<A> {
    fn block(&self) -> &Block {
        self.block.get_or_init(A::Args::block)
    }

    fn manual(&self) -> &'static str {
        A::MANUAL
    }

    fn validate(&self, config: &Value) -> Vec<Diagnostic> {
        Decoder::check::<A::Args>(config).1
    }

    async fn invoke(
        &self,
        cx: &Context<P>,
        config: &Value,
        progress: ShowProgress,
    ) -> Result<(), Diagnostic> {
        A::invoke(&cx.part(), known(config)?, progress).await
    }
}
