//! The one `impl Resource` for every [`Definition`].

use crate::private::Private;
use crate::{
    Args, Backend, BackendOf, ConnectionBlock, Connections, Definition, Outputs, Placement,
    Tracking, objects, operations, plan, state_move,
};
use async_trait::async_trait;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use tfplugin::{
    Context, Diagnostic, Failed, Model, Plan, Provides, Resource, SourceState, State, Update, Value,
};

pub(crate) type BlockOf<D> = <BackendOf<D> as Backend>::Block;
pub(crate) type Cx<D> = Context<Connections<BlockOf<D>>>;

/// Each rewrites the state of any resource from the format with its position into the next. Adding an
/// optional argument needs none.
const UPGRADERS: [fn(&mut serde_json::Value); 1] = [objects::upgrade_from_yaml];

/// What a resource's targets are called, such as `cluster`.
pub(crate) fn noun<D: Definition>() -> &'static str {
    BlockOf::<D>::NOUN
}

/// The part of the provider that a resource uses: the connections of its backend, and perhaps more.
#[async_trait]
pub trait Advisor<D: Definition>: Provides<Connections<BlockOf<D>>> {
    /// Warnings for the plan of a create or an update, which may make requests. They must be brief.
    async fn plan_warnings(
        _cx: &Context<Self>,
        _args: &Args<D>,
        _prior: Option<&D>,
    ) -> Vec<Diagnostic>
    where
        Self: Sized,
    {
        Vec::new()
    }
}

impl<D: Definition> Advisor<D> for Connections<BlockOf<D>> {}

/// The stored state that an operation starts from.
pub struct Prior<'a, D: Definition> {
    /// The arguments that were applied last, with the live value in those that have drifted.
    pub args: &'a Args<D>,
    /// The resource's own outputs.
    pub outputs: &'a D::Outputs,
    /// The common ones.
    pub tracking: Tracking,
    /// The arguments as the CLI spells them.
    pub(crate) values: &'a Value,
    pub(crate) private: Private,
}

/// Where a resource with one target lives.
pub(crate) struct Home<'a> {
    /// Its argument for the provider's block.
    pub block: Option<String>,
    pub server: &'a str,
}

impl<'a, D: Definition> Prior<'a, D> {
    pub(crate) fn new(
        args: &'a Args<D>,
        values: &'a Value,
        outputs: &'a Outputs<D>,
        private: Private,
    ) -> Self {
        let tracking = outputs.tracking.clone().into();
        args.resource.restore(&tracking);
        Self {
            args,
            outputs: &outputs.resource,
            tracking,
            values,
            private,
        }
    }

    fn of<R: Resource<Args = Args<D>, Outputs = Outputs<D>>>(state: &'a State<R>) -> Self {
        Self::new(
            &state.args,
            &state.values,
            &state.outputs,
            Private::read(&state.private),
        )
    }

    /// See [`crate::Run::notes`].
    pub fn notes(&self) -> &BTreeMap<String, String> {
        &self.private.notes
    }

    /// Whether the last update failed, and the objects are not yet as these arguments have them.
    pub fn is_update_unfinished(&self) -> bool {
        self.private.is_update_unfinished
    }

    /// The arguments that were last written, if they are not the stored ones.
    pub(crate) fn written_arguments(&self) -> Result<Option<Args<D>>, Diagnostic> {
        if self.private.written_arguments.is_empty() {
            return Ok(None);
        }
        let args = Args::<D>::from_stored(&self.private.as_written(self.values))?;
        args.resource.restore(&self.tracking);
        Ok(Some(args))
    }

    /// The facts of every site, by name.
    pub fn facts(&self) -> Result<BTreeMap<String, D::Facts>, Diagnostic> {
        self.tracking
            .records
            .iter()
            .map(|(site, record)| Ok((site.clone(), record.typed_facts()?)))
            .collect()
    }

    /// The resource's name, for messages.
    pub(crate) fn name(&self) -> String {
        let facts = self.facts().unwrap_or_default().into_values().next();
        self.args.resource.identity(&facts.unwrap_or_default()).name
    }

    /// `None` for a resource with several sites.
    pub(crate) fn home(&self) -> Option<Home<'_>> {
        let record = self.tracking.records.get("")?;
        Some(Home {
            block: self.args.placement.sites().pop()?.block,
            server: &record.target.server,
        })
    }

    pub(crate) fn unchanged_outputs(&self, tracking: Tracking) -> Result<Outputs<D>, Diagnostic> {
        Ok(Outputs {
            resource: Model::from_stored(&self.outputs.encode())?,
            tracking: tracking.into(),
        })
    }
}

/// Definition `D` as a resource that uses the part `P` of its provider.
pub struct Managed<D: Definition, P = Connections<BlockOf<D>>>(PhantomData<(D, P)>);

impl<D: Definition, P: Advisor<D>> Managed<D, P> {
    /// Imports the resource with this name, given the provider's block for each of its sites.
    pub(crate) async fn import_named(
        cx: &Context<P>,
        blocks: Vec<Option<String>>,
        name: String,
    ) -> Result<State<Self>, Diagnostic> {
        let mut private = Private::new();
        let (args, outputs) = operations::import(&cx.part(), blocks, name, &mut private).await?;
        Ok(State::new(args, outputs, private.to_bytes()))
    }
}

#[async_trait]
impl<D: Definition, P: Advisor<D>> Resource for Managed<D, P> {
    const NAME: &'static str = D::TYPE.name;
    const MANUAL: &'static str = D::TYPE.manual;
    const VERSION: i64 = UPGRADERS.len() as i64;
    type Provider = P;
    type Args = Args<D>;
    type Outputs = Outputs<D>;

    fn upgrade(from: i64, state: &mut serde_json::Value) -> Result<(), Diagnostic> {
        let format = usize::try_from(from).unwrap_or(usize::MAX);
        let common = UPGRADERS.get(format).ok_or_else(|| {
            Diagnostic::bug(format!(
                "{} has no upgrader from state format {from}.",
                Self::NAME
            ))
        })?;
        let upgraders = [common].into_iter().chain(D::TYPE.upgraders.get(format));
        upgraders.for_each(|upgrade| upgrade(state));
        Ok(())
    }

    fn set_defaults(config: &mut Value, prior: &Value) {
        D::set_defaults(config, prior);
    }

    async fn plan(cx: &Context<P>, plan: &mut Plan<'_, Self>) -> Result<(), Diagnostic> {
        let prior = plan.prior.map(Prior::of);
        prior.iter().try_for_each(state_move::refuse_unbound)?;
        let arguments = plan::Arguments {
            known: plan.args,
            assumed: plan.assumed,
            has_outdated_facts: match &prior {
                Some(prior) => operations::has_outdated_facts(&cx.part(), prior, plan.args).await,
                None => false,
            },
        };
        plan::plan(&cx.part(), prior.as_ref(), arguments, &mut plan.draft).await?;
        if let Some(prior) = &prior {
            state_move::plan(prior, &mut plan.draft)?;
            if plan.draft.is_empty() {
                let outdated = operations::outdated(&cx.part(), prior).await;
                if !outdated.is_empty() {
                    plan.draft.defer_values("objects", outdated);
                }
            }
        }
        let Some(args) = plan.args else {
            return Ok(());
        };
        let warnings = match &prior {
            // The CLI plans a replacement a second time, as a create, and that gives the advisor's warnings.
            Some(prior) if !plan.draft.replacing().is_empty() => {
                let refusal = operations::replacement_refusal(&cx.part(), prior, args).await?;
                Vec::from_iter(
                    refusal.map(|refusal| plan::replacement_conflict(&prior.name(), &refusal)),
                )
            }
            _ => P::plan_warnings(cx, args, prior.as_ref().map(|prior| &prior.args.resource)).await,
        };
        warnings.into_iter().for_each(|warning| cx.warn(warning));
        Ok(())
    }

    async fn plan_destroy(cx: &Context<P>, prior: &State<Self>) -> Result<(), Diagnostic> {
        let prior = Prior::of(prior);
        state_move::refuse_unbound(&prior)?;
        plan::plan_destroy(&cx.part(), &prior).await
    }

    async fn create(
        cx: &Context<P>,
        args: &Args<D>,
        stored: &mut Vec<u8>,
    ) -> Result<Outputs<D>, Failed<Outputs<D>>> {
        let mut private = Private::new();
        let outcome = operations::create(&cx.part(), args, &mut private).await;
        *stored = private.to_bytes();
        outcome
    }

    async fn read(
        cx: &Context<P>,
        mut state: State<Self>,
    ) -> Result<Option<State<Self>>, Diagnostic> {
        if state.private.is_empty() {
            state.private = Private::new().to_bytes();
        }
        let prior = Prior::of(&state);
        let mut private = prior.private.clone();
        if state_move::is_unbound(&prior) {
            let (args, outputs) = state_move::bind(&cx.part(), &mut private).await?;
            let mut state = State::new(args, outputs, private.to_bytes());
            Args::<D>::block().spell_as_configured(&mut state.values);
            return Ok(Some(state));
        }
        let Some(refreshed) = operations::refresh(&cx.part(), &prior, &mut private).await? else {
            return Ok(None);
        };
        (state.values, state.outputs) = (refreshed.values, refreshed.outputs);
        state.private = private.to_bytes();
        Ok(Some(state))
    }

    async fn update(
        cx: &Context<P>,
        update: Update<'_, Self>,
    ) -> Result<Outputs<D>, Failed<Outputs<D>>> {
        let (prior, Update { args, values, .. }) = (Prior::of(update.prior), &update);
        let mut private = prior.private.clone();
        let outcome = operations::update(&cx.part(), &prior, args, values, &mut private).await;
        if outcome.is_ok() && !private.is_update_unfinished {
            private.state_move = None;
        }
        *update.private = private.to_bytes();
        outcome
    }

    async fn delete(cx: &Context<P>, prior: &State<Self>) -> Result<(), Diagnostic> {
        let prior = Prior::of(prior);
        state_move::refuse_unbound(&prior)?;
        operations::destroy(&cx.part(), &prior).await
    }

    async fn import(cx: &Context<P>, id: &str) -> Result<State<Self>, Diagnostic> {
        let (blocks, name) = D::Placement::parse_id(&D::TYPE, id)?;
        Self::import_named(cx, blocks, name).await
    }

    fn move_state(source: &SourceState) -> Result<State<Self>, Diagnostic> {
        let mut private = Private::new();
        let (args, outputs) = state_move::convert(source, &mut private)?;
        Ok(State::new(args, outputs, private.to_bytes()))
    }
}
