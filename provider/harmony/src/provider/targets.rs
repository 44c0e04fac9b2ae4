//! The configured clusters or firewalls, found by name and connected on first use.

use harmony_engine::moves::PlannedObjects;
use harmony_engine::reservation::{Reservation, Reservations};
use std::fmt::Display;
use std::sync::Arc;
use tfplugin::{Diagnostic, Known, Model, Path, Value};
use tokio::sync::OnceCell;

const DEFAULT: &str = "default";

/// A repeatable block of the provider that leads to something. Its default stands for the environment.
pub trait Target: Model + Default {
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
pub struct Targets<T: Target> {
    entries: Vec<Entry<T>>,
    /// Whether there may be blocks whose names are not known yet.
    incomplete: bool,
    pub(crate) allow_target_change: bool,
    reservations: Reservations,
    pub(crate) planned: PlannedObjects,
}

pub(crate) struct Entry<T: Target> {
    pub name: String,
    /// `None` while it is unknown.
    pub block: Option<T>,
    /// Its `lost` argument.
    pub is_lost: bool,
    handle: OnceCell<Arc<T::Handle>>,
}

/// A connection; `None` while it is unknown.
type Opened<T> = Result<Option<Arc<<T as Target>::Handle>>, Diagnostic>;

impl<T: Target> Entry<T> {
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

impl<T: Target> Targets<T> {
    /// `blocks` is `None` while even their number is unknown.
    pub(super) fn new(
        blocks: Option<Vec<Known<T>>>,
        allow_target_change: bool,
    ) -> Result<Self, Diagnostic> {
        let mut targets = Self {
            entries: Vec::new(),
            incomplete: blocks.is_none(),
            allow_target_change,
            reservations: Reservations::default(),
            planned: PlannedObjects::default(),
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
                        targets.incomplete = true;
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
            if targets.find(&name).is_some() {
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
            targets.entries.push(Entry {
                name,
                block,
                is_lost,
                handle: OnceCell::new(),
            });
        }
        Ok(targets)
    }

    fn find(&self, name: &str) -> Option<&Entry<T>> {
        self.entries.iter().find(|entry| entry.name == name)
    }

    fn has_sole_block(&self) -> bool {
        self.entries.len() == 1 && !self.incomplete
    }

    /// The block that a resource's argument selects; `None` while that is unknown.
    pub(crate) fn select(&self, name: Option<&str>) -> Result<Option<&Entry<T>>, Diagnostic> {
        let sole = self
            .entries
            .first()
            .filter(|_| name.is_none() && self.has_sole_block());
        let found = self.find(name.unwrap_or(DEFAULT)).or(sole);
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

    /// The warning of a read that goes on without one.
    pub(crate) fn not_refreshed(&self, resource: impl Display) -> Diagnostic {
        let detail = format!(
            "The connection to its {} is known only after apply, so this plan shows no drift for it.",
            T::NOUN
        );
        Diagnostic::warning(format!("{resource} was not refreshed"), detail)
    }

    /// The warning of a refresh that `allow_target_change` has let through.
    pub(crate) fn left_behind(&self, resource: impl Display, home: impl Display) -> Diagnostic {
        let detail = format!(
            "It was on {} {home}. `allow_target_change` is set and the connection leads elsewhere, so whatever is still there \
             stays as it is, with its data, and is no longer managed.",
            T::NOUN
        );
        Diagnostic::warning(format!("{resource} is left behind"), detail)
    }

    /// The connection that a resource's argument selects, which must be known and not lost.
    pub(crate) async fn require(&self, name: Option<&str>) -> Result<Arc<T::Handle>, Diagnostic> {
        self.refuse_lost(name)?;
        self.open(name).await?.ok_or_else(|| self.not_known_yet())
    }

    /// Fails if the argument selects a block that is marked lost.
    pub(crate) fn refuse_lost(&self, name: Option<&str>) -> Result<(), Diagnostic> {
        match self.select(name)? {
            Some(entry) if entry.is_lost => Err(self.is_lost(&entry.name)),
            _ => Ok(()),
        }
    }

    /// The name of the block where an existing resource lives, if that is marked lost.
    pub(crate) async fn lost_home(&self, name: Option<&str>, url: &str) -> Option<&str> {
        if !self.entries.iter().any(|entry| entry.is_lost) {
            return None;
        }
        let home = match self.reopen(name, url).await {
            Ok(Some(handle)) => self.entries.iter().find(|entry| {
                entry
                    .handle
                    .get()
                    .is_some_and(|it| Arc::ptr_eq(it, &handle))
            }),
            // The settings of a lost block need not work any more.
            _ => self.select(name).ok()?,
        };
        home.filter(|entry| entry.is_lost).map(|entry| &*entry.name)
    }

    /// The error of what cannot be done on a lost block.
    pub(crate) fn is_lost(&self, name: &str) -> Diagnostic {
        let detail = format!(
            "Nothing is read, created or replaced there. Choose another {} or, once it is back, remove `lost = true` from its `{}` block.",
            T::NOUN,
            T::BLOCK
        );
        Diagnostic::error(format!("The {} {name:?} is marked lost", T::NOUN), detail)
    }

    pub(crate) fn not_refreshed_while_lost(
        &self,
        resource: impl Display,
        name: &str,
    ) -> Diagnostic {
        let detail = format!(
            "The {} {name:?} is marked lost, so the state is kept as it was.",
            T::NOUN
        );
        Diagnostic::warning(format!("{resource} was not refreshed"), detail)
    }

    pub(crate) fn not_applied(&self, resource: impl Display) -> Diagnostic {
        let detail = format!(
            "Its {} is marked lost, so the new arguments are only stored. They are planned again once `lost` is removed.",
            T::NOUN
        );
        Diagnostic::warning(format!("The change of {resource} is not applied"), detail)
    }

    pub(crate) fn forgotten(
        &self,
        resource: impl Display,
        name: &str,
        objects: &[impl Display],
    ) -> Diagnostic {
        let objects: Vec<_> = objects.iter().map(ToString::to_string).collect();
        let detail = format!(
            "The {} {name:?} is marked lost, so nothing is deleted. If it comes back, these are still there: {}.",
            T::NOUN,
            objects.join(", ")
        );
        Diagnostic::warning(format!("{resource} is only forgotten"), detail)
    }

    /// Where an existing resource lives. Its stored argument cannot change before it has been read, so where blocks
    /// were renamed or added since, the one for the recorded `url` serves.
    pub(crate) async fn reopen(&self, name: Option<&str>, url: &str) -> Opened<T> {
        let selected = self.open(name).await;
        match &selected {
            Ok(Some(handle))
                if name.is_none() && T::url(handle) != url && !self.allow_target_change => {}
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

    /// Keeps a create of the same resource away during a destroy.
    pub(crate) async fn reserve(
        &self,
        handle: &T::Handle,
        r#type: &str,
        address: impl Display,
    ) -> Reservation {
        let resource = format!("{type}/{address}");
        self.reservations
            .for_destroy(T::url(handle), &resource)
            .await
    }

    /// The same for a create, and refuses a second one.
    pub(crate) async fn reserve_new(
        &self,
        handle: &T::Handle,
        r#type: &str,
        address: impl Display,
    ) -> Result<Reservation, Diagnostic> {
        let resource = format!("{type}/{address}");
        self.reservations.for_create(T::url(handle), &resource).await.ok_or_else(|| {
let detail = format!("Another {type} in this configuration has the same name and {}. Give each its own.", T::NOUN);
Diagnostic::error(format!("Two resources are called {address}"), detail).at("name")
})
    }
}
