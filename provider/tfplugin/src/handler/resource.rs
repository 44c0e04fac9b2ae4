//! Managed resources. What the user configured is echoed from the value tree, never re-encoded, so that
//! the CLI always gets its own spelling back.

use super::{Typed, checked, known, with_outputs};
use crate::plan::Draft;
use crate::schema::Block;
use crate::{
    Context, Decoder, Diagnostic, Failed, Model, Path, Plan, Provides, Resource, SourceState,
    State, Type, UNKNOWN_SECRET, Update, Value, codec,
};
use async_trait::async_trait;

/// An instance as the CLI holds it. A null value means that there is none.
#[derive(Clone, Default)]
pub(crate) struct Instance {
    pub value: Value,
    pub private: Vec<u8>,
}

#[async_trait]
pub(crate) trait ResourceHandler<P>: Send + Sync {
    fn block(&self) -> &Block;
    fn version(&self) -> i64;
    fn manual(&self) -> &'static str;
    fn validate(&self, config: &Value) -> Vec<Diagnostic>;
    fn upgrade(&self, version: i64, json: Vec<u8>) -> Result<Value, Diagnostic>;
    async fn read(&self, cx: &Context<P>, prior: Instance) -> Result<Instance, Diagnostic>;
    async fn plan(
        &self,
        cx: &Context<P>,
        prior: &Instance,
        config: Value,
    ) -> Result<(Value, Vec<Path>), Diagnostic>;
    /// Leaves in `state` what the CLI should store, also on failure.
    async fn apply(
        &self,
        cx: &Context<P>,
        state: &mut Instance,
        plan: Value,
        config: Value,
    ) -> Result<(), Diagnostic>;
    async fn import(&self, cx: &Context<P>, id: &str) -> Result<Instance, Diagnostic>;
    fn move_state(&self, source: &SourceState) -> Result<Instance, Diagnostic>;
}

fn stored<R: Resource>(instance: &Instance) -> Result<State<R>, Diagnostic> {
    let args = Model::from_stored(&instance.value)?;
    let outputs = Model::from_stored(&instance.value)?;
    Ok(State {
        args,
        outputs,
        values: instance.value.clone(),
        private: instance.private.clone(),
    })
}

/// Puts [`UNKNOWN_SECRET`] in place of an unknown text. An unknown map gets one such entry.
fn fill_unknown_secret(ty: &Type, value: &mut Value) {
    match (ty, &mut *value) {
        (Type::String, Value::Unknown) => *value = UNKNOWN_SECRET.into(),
        (Type::Map(_), Value::Unknown) => {
            *value = Value::Map([(UNKNOWN_SECRET.to_owned(), UNKNOWN_SECRET.into())].into());
        }
        (Type::Map(ty), Value::Map(members)) => members
            .values_mut()
            .for_each(|member| fill_unknown_secret(ty, member)),
        _ => {}
    }
}

impl<R: Resource> Typed<R> {
    fn schema(&self) -> &Block {
        self.block_of::<R::Args, R::Outputs>()
    }

    /// Refuses a change that breaks a rule only together with a value that `ignore_changes` keeps, which
    /// validation has not seen. A rule that the prior values break as well does not count.
    fn check_with_ignored_values(&self, prior: &Value, config: &Value) -> Result<(), Diagnostic> {
        let errors = Decoder::errors_with_ignored_values::<R::Args>(config);
        if errors.is_empty() {
            return Ok(());
        }
        let prior = self.with_write_only(prior.clone(), config);
        let before = Decoder::errors_with_ignored_values::<R::Args>(&prior);
        let is_new = |error: &Diagnostic| {
            !before
                .iter()
                .any(|old| old.path == error.path && old.summary == error.summary)
        };
        let advice = "The configuration alone is valid, but `ignore_changes` keeps another value. \
                      Take that argument out of `ignore_changes` for this change.";
        errors
            .into_iter()
            .find(is_new)
            .map_or(Ok(()), |error| Err(error.note(advice)))
    }

    /// `values` with the write-only ones, which only the configuration has.
    fn with_write_only(&self, mut values: Value, config: &Value) -> Value {
        self.schema()
            .walk(&mut values, &mut |attribute, value, path| {
                if attribute.write_only {
                    *value = config.find(&path).clone();
                }
            });
        values
    }

    /// An instance that comes from no configuration.
    pub(super) fn found(&self, state: State<R>) -> Instance {
        let mut value = with_outputs(state.values, &state.outputs);
        self.schema().spell_as_configured(&mut value);
        Instance {
            value,
            private: state.private,
        }
    }
}

#[async_trait]
impl<R: Resource, P: Provides<R::Provider>> ResourceHandler<P> for Typed<R> {
    fn block(&self) -> &Block {
        self.schema()
    }

    fn version(&self) -> i64 {
        R::VERSION
    }

    fn manual(&self) -> &'static str {
        R::MANUAL
    }

    fn validate(&self, config: &Value) -> Vec<Diagnostic> {
        Decoder::check::<R::Args>(config).1
    }

    fn upgrade(&self, version: i64, mut json: Vec<u8>) -> Result<Value, Diagnostic> {
        if version > R::VERSION {
            return Err(Diagnostic::error(
                "The state is newer than this provider",
                format!(
                    "This {} has state format {version}; this release reads up to {}.",
                    R::NAME,
                    R::VERSION
                ),
            )
            .note("Upgrade the provider. The state was not changed."));
        }
        if version < R::VERSION {
            let mut state =
                serde_json::from_slice(&json).map_err(|_| codec::Error::Malformed("JSON"))?;
            (version..R::VERSION).try_for_each(|from| R::upgrade(from, &mut state))?;
            json = state.to_string().into();
        }
        let mut value = codec::json::decode(&json, &self.schema().ty())?;
        self.schema().settle(&mut value);
        Ok(value)
    }

    async fn read(&self, cx: &Context<P>, prior: Instance) -> Result<Instance, Diagnostic> {
        if prior.value.is_null() {
            return Ok(prior);
        }
        let Some(state) = R::read(&cx.part(), stored::<R>(&prior)?).await? else {
            return Ok(Instance::default());
        };
        Ok(Instance {
            value: with_outputs(state.values, &state.outputs),
            private: state.private,
        })
    }

    async fn plan(
        &self,
        cx: &Context<P>,
        prior: &Instance,
        mut config: Value,
    ) -> Result<(Value, Vec<Path>), Diagnostic> {
        let state = (!prior.value.is_null())
            .then(|| stored::<R>(prior))
            .transpose()?;
        if config.is_null() {
            if let Some(state) = &state {
                R::plan_destroy(&cx.part(), state).await?;
            }
            return Ok((Value::Null, Vec::new()));
        }
        // No plan depends on a write-only value, so one that is unknown must not make the rest so.
        self.schema().walk(&mut config, &mut |attribute, value, _| {
            if attribute.write_only {
                fill_unknown_secret(&attribute.ty, value);
            }
        });
        R::set_defaults(&mut config, &prior.value);
        let args = match state {
            None => checked::<R::Args>(&config)?,
            Some(_) if config.is_known() => Some(R::Args::from_planned(&config)?),
            Some(_) => None,
        };
        let filled = args
            .is_none()
            .then(|| R::Args::from_planned(&config.filled_from(&prior.value)).ok())
            .flatten();
        let mut plan = Plan {
            prior: state.as_ref(),
            args: args.as_ref(),
            assumed: args.as_ref().or(filled.as_ref()),
            draft: Draft::new(self.schema(), &prior.value, &config),
        };
        let is_changed = state.is_some() && plan.draft.changes_arguments();
        R::plan(&cx.part(), &mut plan).await?;
        // A replacement is planned again as a create, from the configured values.
        if is_changed && plan.draft.replacing().is_empty() {
            self.check_with_ignored_values(&prior.value, &config)?;
        }
        Ok(plan.draft.finish())
    }

    async fn apply(
        &self,
        cx: &Context<P>,
        state: &mut Instance,
        plan: Value,
        mut config: Value,
    ) -> Result<(), Diagnostic> {
        if plan.is_null() {
            R::delete(&cx.part(), &stored(state)?).await?;
            *state = Instance::default();
            return Ok(());
        }
        let creating = state.value.is_null();
        let outcome = if creating {
            R::set_defaults(&mut config, &state.value);
            R::create(&cx.part(), &known(&config)?, &mut state.private).await
        } else {
            // Only the plan has `ignore_changes` applied.
            let values = self.with_write_only(plan.filled_from(&config), &config);
            let update = Update {
                prior: &stored(state)?,
                args: &R::Args::from_planned(&values)?,
                values: &values,
                private: &mut state.private,
            };
            R::update(&cx.part(), update).await
        };
        match outcome {
            Ok(outputs) => {
                // The CLI insists on every value that was planned. The next read corrects any that moved since.
                state.value = plan.filled_from(&with_outputs(plan.clone(), &outputs));
                Ok(())
            }
            Err(Failed { error, outputs }) => {
                if let Some(outputs) = outputs {
                    state.value =
                        with_outputs(if creating { plan } else { state.value.clone() }, &outputs);
                }
                Err(error)
            }
        }
    }

    async fn import(&self, cx: &Context<P>, id: &str) -> Result<Instance, Diagnostic> {
        Ok(self.found(R::import(&cx.part(), id).await?))
    }

    fn move_state(&self, source: &SourceState) -> Result<Instance, Diagnostic> {
        Ok(self.found(R::move_state(source)?))
    }
}
