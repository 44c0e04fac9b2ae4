//! A resource and a function that need no cluster.

use crate::Probe;
use harmony_engine::types::Secret;
use tfplugin::{
    Context, Diagnostic, Failed, Function, Model, Resource, State, Update, async_trait,
};

/// Stores what it is given.
#[derive(Model)]
pub struct Echo {
    /// Any number.
    number: Option<f64>,
    /// Any text.
    #[tf(default = "plain")]
    text: String,
    /// Only its length is kept.
    #[tf(write_only)]
    secret_wo: Option<Secret>,
    /// The operation that panics: `create`, `update` or `delete`.
    panic_in: Option<String>,
    #[tf(block)]
    item: Vec<Item>,
}

/// One of several.
#[derive(Model)]
struct Item {
    /// Its name.
    name: String,
    /// Its weight.
    #[tf(default = 1)]
    weight: u32,
}

#[derive(Model)]
pub struct Outputs {
    /// Drawn at create.
    #[tf(follows())]
    id: String,
    /// The length of `secret_wo` at the last apply.
    secret_length: Option<u64>,
}

impl Echo {
    fn run(&self, operation: &str) -> Outputs {
        assert!(
            self.panic_in.as_deref() != Some(operation),
            "asked to fail in {operation}"
        );
        let secret_length = self
            .secret_wo
            .as_ref()
            .map(|secret| secret.expose().len() as u64);
        Outputs {
            id: std::process::id().to_string(),
            secret_length,
        }
    }
}

#[async_trait]
impl Resource for Echo {
    const NAME: &'static str = "probe_echo";
    type Provider = Probe;
    type Args = Self;
    type Outputs = Outputs;

    async fn create(
        _: &Context<Probe>,
        args: &Self,
        _: &mut Vec<u8>,
    ) -> Result<Outputs, Failed<Outputs>> {
        Ok(args.run("create"))
    }

    async fn read(
        _: &Context<Probe>,
        state: State<Self>,
    ) -> Result<Option<State<Self>>, Diagnostic> {
        Ok(Some(state))
    }

    async fn update(
        _: &Context<Probe>,
        update: Update<'_, Self>,
    ) -> Result<Outputs, Failed<Outputs>> {
        Ok(update.args.run("update"))
    }

    async fn delete(_: &Context<Probe>, prior: &State<Self>) -> Result<(), Diagnostic> {
        prior.args.run("delete");
        Ok(())
    }

    async fn import(_: &Context<Probe>, _: &str) -> Result<State<Self>, Diagnostic> {
        Err(Diagnostic::error(
            "Nothing to import",
            "An echo exists only in the state.",
        ))
    }
}

/// Repeats a text.
#[derive(Model)]
pub struct Repeat {
    /// The text.
    text: String,
    /// How often.
    #[tf(default = 2, range = 0..=100)]
    times: u32,
}

impl Function for Repeat {
    const NAME: &'static str = "repeat";
    type Args = Self;
    type Output = String;

    fn call(Self { text, times }: Self) -> Result<String, Diagnostic> {
        Ok(text.repeat(times as usize))
    }
}
