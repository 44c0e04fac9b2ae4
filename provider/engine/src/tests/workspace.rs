//! What the CLI does around the engine: a new provider for each run, and a state.

use super::memory::{Block, World};
use super::store::Store;
use crate::private::Private;
use crate::{Args, Connections, Outputs, Policy, Prior, Record, operations};
use std::sync::Arc;
use tfplugin::{CancellationToken, Context, Diagnostic, Failed, Known, Value};

pub struct Stored {
    pub args: Args<Store>,
    pub outputs: Outputs<Store>,
    pub is_tainted: bool,
}

impl Stored {
    fn prior(&self) -> Prior<'_, Store> {
        Prior::new(&self.args, &Value::Null, &self.outputs, Private::default())
    }

    pub fn record(&self) -> &Record {
        &self.outputs.tracking.record
    }
}

#[derive(Default)]
pub struct Workspace {
    pub state: Option<Stored>,
    pub policy: Policy,
    pub url: String,
    pub is_lost: bool,
}

impl Workspace {
    pub fn on(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            ..Self::default()
        }
    }

    fn provider(&self) -> Context<Connections<Block>> {
        let block = Block {
            url: self.url.clone(),
            lost: Some(self.is_lost),
        };
        let connections = Connections::new(Some(vec![Known::Yes(block)]), self.policy).unwrap();
        Context::new(Arc::new(connections), CancellationToken::new())
    }

    /// Creates or updates, with no refresh.
    pub async fn apply(&mut self, store: &Store) -> Result<(), Diagnostic> {
        let (cx, args) = (self.provider(), store.args());
        let outcome = match &self.state {
            None => operations::create(&cx, &args, &mut Private::new()).await,
            Some(stored) => {
                operations::update(
                    &cx,
                    &stored.prior(),
                    &args,
                    &Value::Null,
                    &mut Private::new(),
                )
                .await
            }
        };
        match outcome {
            Ok(outputs) => {
                self.state = Some(Stored {
                    args,
                    outputs,
                    is_tainted: false,
                })
            }
            Err(Failed { error, outputs }) => {
                match (&mut self.state, outputs) {
                    (Some(stored), Some(outputs)) => stored.outputs = outputs,
                    (None, Some(outputs)) => {
                        self.state = Some(Stored {
                            args,
                            outputs,
                            is_tainted: true,
                        })
                    }
                    (_, None) => {}
                }
                return Err(error);
            }
        }
        Ok(())
    }

    pub async fn refresh(&mut self) -> Result<(), Diagnostic> {
        let cx = self.provider();
        let Some(stored) = &mut self.state else {
            return Ok(());
        };
        let refreshed = operations::refresh(&cx, &stored.prior(), &mut Private::new()).await?;
        match refreshed {
            Some(refreshed) => stored.outputs = refreshed.outputs,
            None => self.state = None,
        }
        Ok(())
    }

    pub async fn destroy(&mut self) -> Result<(), Diagnostic> {
        if let Some(stored) = &self.state {
            operations::destroy(&self.provider(), &stored.prior()).await?;
        }
        self.state = None;
        Ok(())
    }

    pub async fn import(&mut self, store: &Store) -> Result<(), Diagnostic> {
        let id = format!("{} {}", store.name, store.keys.join(" "));
        let (args, outputs) =
            operations::import(&self.provider(), vec![None], id, &mut Private::new()).await?;
        self.state = Some(Stored {
            args,
            outputs,
            is_tainted: false,
        });
        Ok(())
    }
}

/// Runs an operation, and kills it if a write hangs. `None` if it was killed.
pub async fn unless_killed<T>(world: &World, operation: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        outcome = operation => Some(outcome),
        () = world.is_hanging.notified() => None,
    }
}
