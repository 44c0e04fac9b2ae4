//! What a provider implements. Every value here is typed, checked and wholly known.

use crate::{CancellationToken, Catalog, Diagnostic, Field, Model, Plan, Value};
use async_trait::async_trait;
use std::sync::{Arc, Mutex};

/// A configured provider.
pub trait Provider: Sized + Send + Sync + 'static {
    /// The source address, such as `example.com/team/name`.
    const SOURCE: &'static str;
    /// The crates whose `tracing` events reach `TF_LOG`. Other crates' are dropped: they may hold secrets.
    const LOG_TARGETS: &'static [&'static str];
    /// The provider block.
    type Config: Model;

    /// Everything that it offers.
    fn catalog() -> Catalog<Self>;

    /// Takes the provider block, or `None` while that is unknown. Runs in most processes, so it does no I/O.
    fn configure(config: Option<Self::Config>) -> Result<Self, Diagnostic>;
}

/// A provider that holds a `T`. A resource names only the part of its provider that it uses, and so
/// can be in a crate that does not know the whole.
pub trait Provides<T>: Send + Sync + 'static {
    /// That part.
    fn part(self: &Arc<Self>) -> Arc<T>;
}

impl<T: Send + Sync + 'static> Provides<T> for T {
    fn part(self: &Arc<Self>) -> Arc<T> {
        self.clone()
    }
}

/// What one operation can use.
pub struct Context<P> {
    /// The configured provider.
    pub provider: Arc<P>,
    /// Cancelled on Ctrl-C. The operation should then return soon, with what is true.
    pub stop: CancellationToken,
    pub(crate) warnings: Arc<Mutex<Vec<Diagnostic>>>,
}

impl<P> Context<P> {
    /// The context of a new operation.
    pub fn new(provider: Arc<P>, stop: CancellationToken) -> Self {
        Self {
            provider,
            stop,
            warnings: Arc::default(),
        }
    }

    /// The same operation, with a part of the provider.
    pub fn part<T>(&self) -> Context<T>
    where
        P: Provides<T>,
    {
        Context {
            provider: self.provider.part(),
            stop: self.stop.clone(),
            warnings: self.warnings.clone(),
        }
    }

    /// Shows a warning, whatever becomes of the operation.
    pub fn warn(&self, warning: Diagnostic) {
        crate::lock(&self.warnings).push(warning);
    }
}

/// One instance of a resource.
pub struct State<R: Resource> {
    /// Its arguments. Write-only ones are never set here.
    pub args: R::Args,
    /// Its outputs.
    pub outputs: R::Outputs,
    /// Its arguments as the CLI spells them. These are stored, so a read changes them to report drift.
    pub values: Value,
    /// Bytes that are stored but never shown. The CLI does not give them back for deleting a tainted instance.
    pub private: Vec<u8>,
}

impl<R: Resource> State<R> {
    /// An instance that was found, and so has no spelling of the CLI's yet.
    pub fn new(args: R::Args, outputs: R::Outputs, private: Vec<u8>) -> Self {
        Self {
            values: args.encode(),
            args,
            outputs,
            private,
        }
    }
}

/// A change in place.
pub struct Update<'a, R: Resource> {
    /// What exists.
    pub prior: &'a State<R>,
    /// The planned arguments, with the write-only ones of the configuration.
    pub args: &'a R::Args,
    /// The same as the CLI spells them.
    pub values: &'a Value,
    /// The private bytes to store, also if the update fails.
    pub private: &'a mut Vec<u8>,
}

/// A failed create or update.
pub struct Failed<O> {
    /// Why.
    pub error: Diagnostic,
    /// What is true now. A create that gives outputs is stored and tainted; one that gives none is not stored.
    /// An update keeps its prior arguments either way, so that the next plan tries again.
    pub outputs: Option<O>,
}

impl<O> From<Diagnostic> for Failed<O> {
    fn from(error: Diagnostic) -> Self {
        Self {
            error,
            outputs: None,
        }
    }
}

/// The state of a resource of another type, which a `moved` block gives to one of ours.
pub struct SourceState {
    /// The source address of its provider. OpenTofu may give only the last part.
    pub provider: String,
    /// Its type name in HCL.
    pub type_name: String,
    /// Its attributes, as its provider stored them.
    pub attributes: serde_json::Value,
}

impl SourceState {
    /// The error for a move to the type `target`, which takes none.
    pub fn refusal(&self, target: &str) -> Diagnostic {
        Diagnostic::error(
            format!("Cannot move {} to {target}", self.type_name),
            format!(
                "No other type of resource can be moved to {target}. Forget the old resource with \
                 a `removed` block, and import the new one."
            ),
        )
    }
}

/// A managed resource.
#[async_trait]
pub trait Resource: Sized + Send + Sync + 'static {
    /// Its type name in HCL.
    const NAME: &'static str;
    /// Markdown for the reference page, after the arguments.
    const MANUAL: &'static str = "";
    /// The version of its state's format. Raise it together with [`Resource::upgrade`].
    const VERSION: i64 = 0;
    /// The part of its provider that it uses: see [`Provides`].
    type Provider: Send + Sync + 'static;
    /// What the user sets.
    type Args: Model;
    /// What the provider sets.
    type Outputs: Model;

    /// Sets, in `config`, the defaults that depend on other arguments. Each such argument needs a fixed default too, which
    /// lets the CLI accept a value from the provider. `prior` is null for a create.
    fn set_defaults(_config: &mut Value, _prior: &Value) {}

    /// Rewrites state of format `from` into format `from + 1`. Adding an optional argument or removing an
    /// attribute needs no new format.
    fn upgrade(from: i64, _state: &mut serde_json::Value) -> Result<(), Diagnostic> {
        Err(Diagnostic::bug(format!(
            "{} has no upgrader from state format {from}.",
            Self::NAME
        )))
    }

    /// Refines or refuses a plan. It runs again during apply, and must then say the same.
    async fn plan(
        _cx: &Context<Self::Provider>,
        _plan: &mut Plan<'_, Self>,
    ) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Refuses a planned destroy. The CLI skips this for a tainted instance and for `-replace`.
    async fn plan_destroy(
        _cx: &Context<Self::Provider>,
        _prior: &State<Self>,
    ) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Creates it.
    async fn create(
        cx: &Context<Self::Provider>,
        args: &Self::Args,
        private: &mut Vec<u8>,
    ) -> Result<Self::Outputs, Failed<Self::Outputs>>;

    /// Refreshes it. `None` means that it is certainly gone.
    async fn read(
        cx: &Context<Self::Provider>,
        state: State<Self>,
    ) -> Result<Option<State<Self>>, Diagnostic>;

    /// Changes it in place.
    async fn update(
        cx: &Context<Self::Provider>,
        update: Update<'_, Self>,
    ) -> Result<Self::Outputs, Failed<Self::Outputs>>;

    /// Deletes it.
    async fn delete(cx: &Context<Self::Provider>, prior: &State<Self>) -> Result<(), Diagnostic>;

    /// Finds it by id. A read follows.
    async fn import(cx: &Context<Self::Provider>, id: &str) -> Result<State<Self>, Diagnostic>;

    /// Converts the state of a resource of another type. The provider is not configured yet. A read
    /// follows, except under `-refresh=false`.
    fn move_state(source: &SourceState) -> Result<State<Self>, Diagnostic> {
        Err(source.refusal(Self::NAME))
    }
}

/// A look-up. The [`Catalog`] offers it as a data source or, if the result is secret, as an ephemeral resource.
#[async_trait]
pub trait DataSource: Send + Sync + 'static {
    /// Its type name in HCL.
    const NAME: &'static str;
    /// Markdown for the reference page, after the arguments.
    const MANUAL: &'static str = "";
    /// The part of its provider that it uses: see [`Provides`].
    type Provider: Send + Sync + 'static;
    /// What the user sets.
    type Args: Model;
    /// What it finds.
    type Outputs: Model;

    /// Looks.
    async fn read(
        cx: &Context<Self::Provider>,
        args: Self::Args,
    ) -> Result<Self::Outputs, Diagnostic>;
}

/// Something that Terraform runs on request, and that leaves no state. OpenTofu has no actions.
#[async_trait]
pub trait Action: Send + Sync + 'static {
    /// Its type name in HCL.
    const NAME: &'static str;
    /// Markdown for the reference page, after the arguments.
    const MANUAL: &'static str = "";
    /// The part of its provider that it uses: see [`Provides`].
    type Provider: Send + Sync + 'static;
    /// What the user sets.
    type Args: Model;

    /// Runs it. The CLI shows at once each line that is given to `progress`.
    async fn invoke(
        cx: &Context<Self::Provider>,
        args: Self::Args,
        progress: ShowProgress,
    ) -> Result<(), Diagnostic>;
}

/// Shows the user one line about a running [`Action`].
pub type ShowProgress = Arc<dyn Fn(String) + Send + Sync>;

/// A pure function, called as `provider::<provider>::<name>(…)`.
pub trait Function: Send + Sync + 'static {
    /// Its name.
    const NAME: &'static str;
    /// Its parameters, in the order of the fields.
    type Args: Model;
    /// Its result.
    type Output: Field;

    /// Computes the result.
    fn call(args: Self::Args) -> Result<Self::Output, Diagnostic>;
}
