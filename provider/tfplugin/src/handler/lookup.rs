//! Data sources and ephemeral resources.

use super::{Typed, known, with_outputs};
use crate::schema::Block;
use crate::{Context, DataSource, Decoder, Diagnostic, Provides, Value};
use async_trait::async_trait;

#[async_trait]
pub(crate) trait LookupHandler<P>: Send + Sync {
    fn block(&self) -> &Block;
    fn manual(&self) -> &'static str;
    fn validate(&self, config: &Value) -> Vec<Diagnostic>;
    async fn read(&self, cx: &Context<P>, config: Value) -> Result<Value, Diagnostic>;
}

#[async_trait]
impl<D: DataSource, P: Provides<D::Provider>> LookupHandler<P> for Typed<D> {
    fn block(&self) -> &Block {
        self.block_of::<D::Args, D::Outputs>()
    }

    fn manual(&self) -> &'static str {
        D::MANUAL
    }

    fn validate(&self, config: &Value) -> Vec<Diagnostic> {
        Decoder::check::<D::Args>(config).1
    }

    async fn read(&self, cx: &Context<P>, mut config: Value) -> Result<Value, Diagnostic> {
        let outputs = D::read(&cx.part(), known(&config)?).await?;
        self.block_of::<D::Args, D::Outputs>().settle(&mut config);
        Ok(with_outputs(config, &outputs))
    }
}
