//! Data sources and ephemeral resources.

use super::{Typed, known, with_outputs};
use crate::schema::Block;
use crate::{Context, DataSource, Decoder, Diagnostic, Value};
use async_trait::async_trait;

#[async_trait]
pub(crate) trait LookupHandler<P>: Send + Sync {
    fn block(&self) -> &Block;
    fn manual(&self) -> &'static str;
    fn validate(&self, config: &Value) -> Vec<Diagnostic>;
    async fn read(&self, cx: &Context<P>, config: Value) -> Result<Value, Diagnostic>;
}

#[async_trait]
impl<D: DataSource> LookupHandler<D::Provider> for Typed<D> {
    fn block(&self) -> &Block {
        self.block_of::<D::Args, D::Outputs>()
    }

    fn manual(&self) -> &'static str {
        D::MANUAL
    }

    fn validate(&self, config: &Value) -> Vec<Diagnostic> {
        Decoder::check::<D::Args>(config).1
    }

    async fn read(
        &self,
        cx: &Context<D::Provider>,
        mut config: Value,
    ) -> Result<Value, Diagnostic> {
        let outputs = D::read(cx, known(&config)?).await?;
        self.block().settle(&mut config);
        Ok(with_outputs(config, &outputs))
    }
}
