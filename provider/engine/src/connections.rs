//! The configured clusters or firewalls, found by name and connected on first use.

use crate::moves::PlannedObjects;
use crate::reservation::Reservations;
use std::fmt::Display;
use std::sync::Arc;
use tfplugin::{Diagnostic, Known, Model, Path, Value};
use tokio::sync::OnceCell;

const DEFAULT: &str = "default";

/// A repeatable block of the provider that leads to something. Its default stands for the environment.
pub trait ConnectionBlock: Model + Default {
    /// The block's name.
    const BLOCK: &'static str;
    /// What it leads to, which is also the argument by which resources choose one.
    const NOUN: &'static str;
    /// The connection.
    type Handle: Send + Sync;

    /// Its `name` argument.
    fn name(&self) -> Option<&str>;

    /// Finds a wrong setting without I/O, and gives its name and why.
    fn check(&self, name: &str) -> Result<(), (&'static str, impl Display)>;

    /// May read files, but makes no request.
    fn connect(
        &self,
        name: &str,
    ) -> impl Future<Output = Result<Arc<Self::Handle>, impl Display>> + Send;

    /// The URL that a connection leads to.
    fn url(handle: &Self::Handle) -> &str;
}

/// The provider's blocks of one kind.
pub struct Connections<T: ConnectionBlock> {
    entries: Vec<Entry<T>>,
    /// Whether there may be blocks whose names are not known yet.
    incomplete: bool,
    pub(crate) policy: Policy,
    pub(crate) reservations: Reservations,
    pub(crate) planned: PlannedObjects,
    pub(crate) claims: crate::claims::Claims,
}

/// The provider's settings that lift a guard for one run.
#[derive(Clone, Copy, Default)]
pub struct Policy {
    /// Whether a resource that is missing from another target than the recorded one counts as deleted.
    pub allow_target_change: bool,
    /// Whether a create may adopt a finished resource, and an update lower the protection of imported data.
    pub adopt_existing: bool,
}

impl Policy {
    /// Takes `adopt_existing` from the environment.
    pub fn new(allow_target_change: bool) -> Result<Self, Diagnostic> {
        Ok(Self {
            allow_target_change,
            adopt_existing: crate::adoption::is_allowed_by_environment()?,
        })
    }
}

/// One of the provider's blocks.
pub struct Entry<T: ConnectionBlock> {
    /// What resources call it.
    pub name: String,
    /// `None` while it is unknown.
    pub block: Option<T>,
    /// Its `lost` argument.
    pub is_lost: bool,
    handle: OnceCell<Arc<T::Handle>>,
}

/// A connection; `None` while it is unknown.
type Opened<T> = Result<Option<Arc<<T as ConnectionBlock>::Handle>>, Diagnostic>;

impl<T: ConnectionBlock> Entry<T> {
    async fn open(&self) -> Opened<T> {
        let Some(block) = &self.block else {
            return Ok(None);
        };
        let summary = || format!("Cannot connect to {} {:?}", T::NOUN, self.name);
        let connect = async || {
            block
                .connect(&self.name)
                .await
                .map_err(|error| Diagnostic::error(summary(), error.to_string()))
        };
        self.handle
            .get_or_try_init(connect)
            .await
            .cloned()
            .map(Some)
    }
}

impl<T: ConnectionBlock> Connections<T> {
    /// `blocks` is `None` while even their number is unknown.
    pub fn new(blocks: Option<Vec<Known<T>>>, policy: Policy) -> Result<Self, Diagnostic> {
        let mut connections = Self {
            entries: Vec::new(),
            incomplete: blocks.is_none(),
            policy,
            reservations: Reservations::default(),
            planned: PlannedObjects::default(),
            claims: Default::default(),
        };
        let blocks = blocks.map(|blocks| {
            if blocks.is_empty() {
                vec![Known::Yes(T::default())]
            } else {
                blocks
            }
        });
        for (index, block) in blocks.into_iter().flatten().enumerate() {
            let is_lost = *block.encode().get("lost") == Value::Bool(true);
            let (name, block) = match block {
                Known::Yes(block) => (block.name().unwrap_or(DEFAULT).to_owned(), Some(block)),
                Known::NotYet(value) => match value.get("name") {
                    Value::String(name) => (name.clone(), None),
                    Value::Null => (DEFAULT.to_owned(), None),
                    _ => {
                        connections.incomplete = true;
                        continue;
                    }
                },
            };
            let invalid = |setting: &str, why: &dyn Display| {
                let at = Path::from(T::BLOCK).index(index).attribute(setting);
                Diagnostic::error(
                    format!("Invalid {setting} for {} {name:?}", T::NOUN),
                    why.to_string(),
                )
                .at(at)
            };
            if name.is_empty() || name.contains('/') {
                return Err(invalid(
                    "name",
                    &"It is part of import ids, so it cannot be empty or contain '/'.",
                ));
            }
            if connections.find(&name).is_some() {
                return Err(invalid(
                    "name",
                    &format!(
                        "Two `{}` blocks have this name. Give each its own `name`.",
                        T::BLOCK
                    ),
                ));
            }
            block.iter().try_for_each(|block| {
                block
                    .check(&name)
                    .map_err(|(setting, why)| invalid(setting, &why))
            })?;
            connections.entries.push(Entry {
                name,
                block,
                is_lost,
                handle: OnceCell::new(),
            });
        }
        Ok(connections)
    }

    fn find(&self, name: &str) -> Option<&Entry<T>> {
        self.entries.iter().find(|entry| entry.name == name)
    }

    /// All blocks, whose names must be known.
    pub(crate) fn entries(&self) -> Result<&[Entry<T>], Diagnostic> {
        if self.incomplete {
            return Err(self.not_known_yet());
        }
        Ok(&self.entries)
    }

    fn has_sole_block(&self) -> bool {
        self.entries.len() == 1 && !self.incomplete
    }

    /// The block that a resource's argument selects; `None` while that is unknown.
    pub fn select(&self, name: Option<&str>) -> Result<Option<&Entry<T>>, Diagnostic> {
        let found = match name {
            None if self.has_sole_block() => self.entries.first(),
            _ => self.find(name.unwrap_or(DEFAULT)),
        };
        if found.is_some() || self.incomplete {
            return Ok(found);
        }
        let (noun, block, wanted) = (T::NOUN, T::BLOCK, name.unwrap_or(DEFAULT));
        let names = self
            .entries
            .iter()
            .map(|entry| format!("{:?}", entry.name))
            .collect::<Vec<_>>()
            .join(", ");
        let summary = name.map_or(format!("No {noun} is chosen"), |name| {
            format!("No {noun} is called {name:?}")
        });
        let detail = format!(
            "The provider has {names}. Set `{noun}` to one of them, or name one of the `{block}` blocks {wanted:?}."
        );
        Err(Diagnostic::error(summary, detail).at(noun))
    }

    async fn open(&self, name: Option<&str>) -> Opened<T> {
        match self.select(name)? {
            Some(entry) => entry.open().await,
            None => Ok(None),
        }
    }

    /// The error of an operation that cannot go on without a connection.
    pub(crate) fn not_known_yet(&self) -> Diagnostic {
        Diagnostic::error(
            format!("The {}'s connection is not known yet", T::NOUN),
            format!(
                "The provider's `{}` block depends on values that are known only after apply, and no other connection is \
                 used in its place.\n\nApply what it depends on first, with -target, or defer this block with `depends_on`.",
                T::BLOCK
            ),
        )
    }

    /// The block behind a connection.
    pub(crate) fn block_of(&self, handle: &Arc<T::Handle>) -> Option<&T> {
        self.entry_of(handle)?.block.as_ref()
    }

    fn entry_of(&self, handle: &Arc<T::Handle>) -> Option<&Entry<T>> {
        self.entries.iter().find(|entry| {
            entry
                .handle
                .get()
                .is_some_and(|own| Arc::ptr_eq(own, handle))
        })
    }

    /// The connection that a resource's argument selects, which must be known and not lost.
    pub async fn require(&self, name: Option<&str>) -> Result<Arc<T::Handle>, Diagnostic> {
        self.refuse_lost(name)?;
        self.open(name).await?.ok_or_else(|| self.not_known_yet())
    }

    /// Fails if the argument selects a block that is marked lost.
    pub(crate) fn refuse_lost(&self, name: Option<&str>) -> Result<(), Diagnostic> {
        match self.select(name)? {
            Some(entry) if entry.is_lost => Err(crate::lost::refusal::<T>(&entry.name)),
            _ => Ok(()),
        }
    }

    /// The name of the block where an existing resource lives, if that is marked lost.
    pub(crate) async fn lost_home(&self, name: Option<&str>, url: &str) -> Option<&str> {
        if !self.entries.iter().any(|entry| entry.is_lost) {
            return None;
        }
        let home = match self.reopen(name, url).await {
            Ok(Some(handle)) => self.entry_of(&handle),
            // The settings of a lost block need not work any more.
            _ => self.select(name).ok()?,
        };
        home.filter(|entry| entry.is_lost).map(|entry| &*entry.name)
    }

    /// Where an existing resource lives. Its stored argument cannot change before it has been read, so where blocks
    /// were renamed or added since, the one for the recorded `url` serves.
    pub(crate) async fn reopen(&self, name: Option<&str>, url: &str) -> Opened<T> {
        let selected = self.open(name).await;
        match &selected {
            Ok(Some(handle))
                if name.is_none() && T::url(handle) != url && !self.policy.allow_target_change => {}
            Err(_) if self.select(name).is_err() => {}
            _ => return selected,
        }
        for entry in &self.entries {
            if let Some(handle) = entry
                .open()
                .await
                .ok()
                .flatten()
                .filter(|handle| T::url(handle) == url)
            {
                return Ok(Some(handle));
            }
        }
        selected.map_err(|error| {
            error.note(format!(
                "The resource in state lives on {url}, and no block leads there."
            ))
        })
    }

    /// Checks the `new` choice of a plan (`None` if unknown), and tells whether it leads elsewhere than the `prior`
    /// choice and URL. Renaming a block, or naming the one that was implied, does not.
    pub(crate) async fn moves(
        &self,
        prior: Option<(Option<&str>, &str)>,
        new: Option<Option<&str>>,
    ) -> Result<bool, Diagnostic> {
        let changed = prior.is_some_and(|(old, _)| new != Some(old));
        // Whatever an unknown name turns out to be, it can select only a sole block.
        let Some(new) = new.or(self.has_sole_block().then_some(None)) else {
            return Ok(changed);
        };
        let Some((old, url)) = prior else {
            return self.select(new).map(|_| false);
        };
        self.select(new).map_err(|error| {
            error.note(format!("It lives on {url}. Choosing another replaces it."))
        })?;
        if let Some(home) = self.lost_home(old, url).await {
            return Ok(self.select(new)?.is_none_or(|entry| entry.name != home) && changed);
        }
        let Some((from, to)) = self.reopen(old, url).await?.zip(self.open(new).await?) else {
            return Ok(changed);
        };
        let (noun, from, to) = (T::NOUN, T::url(&from), T::url(&to));
        if from != to && !changed {
            let detail = format!(
                "It lives on {from}, but without `{noun}` it now selects {to}.\n\nSet `{noun}` to the block for the first to \
                 keep it where it is, or to that for the second to move it."
            );
            return Err(Diagnostic::error(
                format!("The resource lives on another {noun}"),
                detail,
            ));
        }
        Ok(from != to)
    }
}
