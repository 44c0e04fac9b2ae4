//! A resource at one target: its connection, its desired objects and what exists there.

use crate::backend::{
    Access, Backend, ChangeSet, Commit, DesiredObject, Header, Layout, Query, Stamps, Written,
};
use crate::objects::Texts;
use crate::{
    Args, BackendOf, Definition, Inputs, ObjectInfo, Ownership, Placement, Record, SiteChoice,
    Target,
};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;
use tfplugin::Diagnostic;

/// How long one of several sites may take to answer a refresh, or a lost one any run.
pub const SITE_TIMEOUT: Duration = Duration::from_secs(6);

pub(crate) type LayoutOf<D> = <BackendOf<D> as Backend>::Layout;

/// A render, with all that the engine keeps of it.
pub(crate) struct Desired<D: Definition> {
    pub header: Header,
    pub layout: LayoutOf<D>,
    pub objects: Vec<DesiredObject>,
    /// The position in `objects` of each key.
    positions: HashMap<String, usize>,
    pub lacks_facts: bool,
    pub destroy_refusal: Option<Diagnostic>,
}

impl<D: Definition> Desired<D> {
    /// Renders `args` for one site. A site that has no facts yet gets the default ones.
    pub fn render(
        args: &Args<D>,
        site: &str,
        all_facts: &BTreeMap<String, D::Facts>,
        record: &Record,
    ) -> Self {
        let no_facts = D::Facts::default();
        let facts = all_facts.get(site).unwrap_or(&no_facts);
        let rendered = args.resource.render(&Inputs {
            placement: &args.placement,
            site,
            facts,
            all_facts,
        });
        let header = Header {
            type_name: D::TYPE.name,
            name: args.resource.identity(facts).name,
            is_protected: rendered.is_protected,
        };
        let layout = args.placement.layout(rendered.objects, &header, record);
        let objects = layout.list();
        Self {
            header,
            positions: objects.iter().map(|it| it.key.clone()).zip(0..).collect(),
            objects,
            layout,
            lacks_facts: rendered.lacks_facts,
            destroy_refusal: rendered.destroy_refusal,
        }
    }

    /// Those that are the resource's alone.
    pub fn owned(&self) -> impl Iterator<Item = &DesiredObject> {
        self.objects.iter().filter(|object| !object.is_shared)
    }

    pub fn get(&self, key: &str) -> Option<&DesiredObject> {
        self.objects.get(*self.positions.get(key)?)
    }

    /// Whether it has the object, under this key or another.
    pub fn keeps(&self, key: &str) -> bool {
        let unique = |key: &str| LayoutOf::<D>::name(key).map(|name| name.unique);
        self.get(key).is_some()
            || unique(key).is_some_and(|name| {
                self.objects
                    .iter()
                    .any(|it| unique(&it.key).as_ref() == Some(&name))
            })
    }

    /// Those of `objects` that it would write without protection.
    pub fn unprotected<'a>(
        &'a self,
        objects: &'a [ObjectInfo],
    ) -> impl Iterator<Item = &'a ObjectInfo> {
        objects.iter().filter(|object| {
            self.get(&object.key)
                .is_some_and(|it| it.protection != Some(true))
        })
    }
}

/// The name of the object with this key in messages.
pub(crate) fn title<D: Definition>(key: &str) -> String {
    LayoutOf::<D>::name(key).map_or_else(|| key.to_owned(), |name| name.title)
}

/// A resource at one target, during one run.
pub struct Site<D: Definition> {
    /// Its name; empty for a resource with one target.
    pub name: String,
    /// Whether it is declared lost, so that the run goes on without it.
    pub is_lost: bool,
    /// Whether this update takes it out of the resource.
    pub is_removed: bool,
    /// Its connection, or why it has none or does not answer.
    pub backend: Result<BackendOf<D>, Diagnostic>,
    /// Its facts.
    pub facts: D::Facts,
    /// The resource's objects and the shared ones, as last observed or written.
    pub live: <BackendOf<D> as Backend>::Live,
    /// The objects of others that have one of the resource's names.
    pub foreign: Vec<ObjectInfo>,
    /// The backend's notes on their last writes.
    pub written: Written,
    /// Empty for a new resource, whose arguments hold no mask.
    pub(crate) mask_key: Vec<u8>,
    pub(crate) choice: SiteChoice,
    pub(crate) has_just_committed: bool,
    /// The resource's objects, as last observed.
    pub(crate) ours: Vec<ObjectInfo>,
    /// `objects` in the state.
    pub(crate) stored: Texts,
    pub(crate) record: Record,
    pub(crate) ownership: Ownership,
    pub(crate) stamps: Stamps,
    pub(crate) desired: Desired<D>,
    /// For an update: what was applied last.
    pub(crate) before: Option<Desired<D>>,
}

impl<D: Definition> Site<D> {
    /// Its connection, if it answers.
    pub fn backend(&self) -> Result<&BackendOf<D>, Diagnostic> {
        self.backend.as_ref().map_err(Clone::clone)
    }

    /// Its desired objects.
    pub fn layout(&self) -> &LayoutOf<D> {
        &self.desired.layout
    }

    /// Makes a layout of other objects than the rendered ones, for an action that writes them.
    pub fn layout_of(
        &self,
        placement: &D::Placement,
        objects: <BackendOf<D> as Backend>::Objects,
    ) -> LayoutOf<D> {
        placement.layout(objects, &self.desired.header, &self.record)
    }

    /// The texts of its objects as they are.
    pub(crate) fn texts(&self, mask_key: &[u8]) -> Texts {
        self.layout().compare(&self.live, &self.written, mask_key)
    }

    /// Whether any object of the resource was there when it was last observed.
    pub fn has_objects(&self) -> bool {
        !self.ours.is_empty()
    }

    /// Whether any of them holds data that nobody else may delete.
    pub(crate) fn has_protected_data(&self) -> bool {
        self.ours
            .iter()
            .any(crate::protection::is_protected_from_others)
    }

    /// The error for an object of [`Site::foreign`].
    pub fn not_ours(&self, object: &ObjectInfo) -> Diagnostic {
        let error = self.ownership.not_ours(object);
        if self.name.is_empty() {
            error
        } else {
            error.note(format!("It is at site {:?}.", self.name))
        }
    }

    /// Goes on without this site, for the rest of the run.
    pub fn mark_unreachable(&mut self, cause: Diagnostic) {
        self.backend = Err(cause);
        self.forget_objects();
    }

    pub(crate) fn forget_objects(&mut self) {
        self.live = Default::default();
        self.ours.clear();
        self.foreign.clear();
    }

    /// Its connection, and what a commit on that works with.
    pub fn change_set<'a>(
        &'a mut self,
        wait: bool,
        warn: &'a (dyn Fn(Diagnostic) + Sync),
    ) -> Result<(&'a BackendOf<D>, ChangeSet<'a, BackendOf<D>>), Diagnostic> {
        let set = ChangeSet {
            layout: &mut self.desired.layout,
            before: self.before.as_ref().map(|before| &before.layout),
            live: &mut self.live,
            written: &mut self.written,
            mask_key: &self.mask_key,
            ownership: &self.ownership,
            stamps: &self.stamps,
            wait,
            warn,
        };
        Ok((self.backend.as_ref().map_err(Clone::clone)?, set))
    }

    pub(crate) async fn commit(
        &mut self,
        commit: Commit,
        wait: bool,
        warn: &(dyn Fn(Diagnostic) + Sync),
    ) -> Result<(), Diagnostic> {
        self.has_just_committed = commit == Commit::Apply;
        let (backend, set) = self.change_set(wait, warn)?;
        backend.commit(commit, set).await
    }

    /// Reads its objects, and returns all that were found. With `takes_any_owner`, as for an adoption
    /// or an import, [`Site::live`] gets every object that the layout names.
    pub(crate) async fn read(
        &mut self,
        takes_any_owner: bool,
    ) -> Result<Vec<ObjectInfo>, Diagnostic> {
        let (desired, ownership) = (&self.desired, &self.ownership);
        let is_named = |object: &ObjectInfo| desired.get(&object.key).is_some();
        let keep =
            |object: &ObjectInfo| ownership.owns(object) || takes_any_owner && is_named(object);
        let known: Vec<_> = self.stored.keys().cloned().collect();
        let before = self.before.as_ref().map(|before| &before.layout);
        let query = Query {
            layout: &desired.layout,
            before,
            known: &known,
            is_after_commit: std::mem::take(&mut self.has_just_committed),
            keep: &keep,
        };
        let observed = self.backend()?.observe(query).await?;
        (self.ours, self.foreign) = observed
            .objects
            .iter()
            .filter(|it| keep(it) || is_named(it))
            .cloned()
            .partition(keep);
        self.live = observed.live;
        Ok(observed.objects)
    }

    /// As [`Site::read`], for one of several sites: one that fails to answer becomes unreachable.
    pub(crate) async fn read_or_give_up(&mut self, access: Access) {
        if self.backend.is_err() {
            return;
        }
        let limit = if self.is_lost || access == Access::Refresh {
            SITE_TIMEOUT
        } else {
            Duration::MAX
        };
        let answer = tokio::time::timeout(limit, self.read(false))
            .await
            .unwrap_or_else(|_| {
                let Target { name, server, .. } = &self.record.target;
                let detail = format!("{server} gave no usable answer within {SITE_TIMEOUT:?}.");
                Err(Diagnostic::error(
                    format!("Cannot reach {} {name:?}", crate::resource::noun::<D>()),
                    detail,
                ))
            });
        if let Err(cause) = answer {
            self.mark_unreachable(cause);
        }
    }

    /// The target that the connection leads to, if that is not the recorded one and has none of the
    /// resource's objects. Their absence then proves nothing.
    pub(crate) async fn other_target(&self) -> Result<Option<Target>, Diagnostic> {
        if !self.ours.is_empty() {
            return Ok(None);
        }
        let Ok(backend) = &self.backend else {
            return Ok(None);
        };
        Ok(Some(backend.target(None).await?).filter(|found| !found.is(&self.record.target)))
    }

    /// Brings the recorded target up to date, once the connection is known to lead to the right one.
    pub(crate) async fn record_target(&mut self) -> Result<(), Diagnostic> {
        if let Ok(backend) = &self.backend {
            self.record.target = backend
                .target(self.has_objects().then_some(&self.record.target))
                .await?;
        }
        Ok(())
    }
}
