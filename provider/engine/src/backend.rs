//! What the engine asks of a kind of target, such as a cluster or a firewall.

use crate::objects::Texts;
use crate::{ConnectionBlock, ObjectInfo, Ownership, Record, Target};
use async_trait::async_trait;
use futures::future::BoxFuture;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tfplugin::{CancellationToken, Diagnostic};

/// By an object's key, a backend's note on what the target made of its last write. An object that was
/// imported, or that state format 0 knew, has none until it is next written.
pub type Written = BTreeMap<String, String>;

/// One operation's connection to one target.
#[async_trait]
pub trait Backend: Sized + Send + Sync + 'static {
    /// The provider's block for such a target.
    type Block: ConnectionBlock;
    /// What a resource renders.
    type Objects;
    /// The same, once it has the resource's name and common arguments.
    type Layout: Layout<Live = Self::Live>;
    /// The objects that exist.
    type Live: Default + Send + Sync;

    /// Makes no request.
    fn open(
        block: &Self::Block,
        handle: Arc<<Self::Block as ConnectionBlock>::Handle>,
        stop: &CancellationToken,
        access: Access,
    ) -> Self;

    /// Names the target. While the connection is still the `known` one, that needs no request.
    async fn target(&self, known: Option<&Target>) -> Result<Target, Diagnostic>;

    /// For a target that has the resource's objects: fails if they are only copies of those on the `recorded` one.
    async fn refuse_copies(&self, _recorded: &Target) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// For the plan of a replacement: why the create of `layout` would be refused, apart from its names, once the
    /// objects that are `replaced` are gone. Fails if no other resource could take the reason away. Writes nothing.
    async fn check_replacement(
        &self,
        _layout: &Self::Layout,
        _live: &Self::Live,
        _replaced: &(dyn for<'a> Fn(&'a ObjectInfo) -> bool + Sync),
    ) -> Result<Option<String>, Diagnostic> {
        Ok(None)
    }

    /// Reads the layout's objects, the known ones, and any others of the resources that those belong
    /// to. Only the target's own "not found" counts as absence. Writes nothing.
    async fn observe(&self, query: Query<'_, Self>) -> Result<Observed<Self::Live>, Diagnostic>;

    /// Makes a change, and keeps `set.live` true even if it fails. It writes only what
    /// `set.ownership` owns, and deletes only through [`crate::deletion::delete`].
    async fn commit(&self, change: Commit, set: ChangeSet<'_, Self>) -> Result<(), Diagnostic>;

    /// The keys of the objects that a commit of the unchanged layout would write, because something that they follow has
    /// changed.
    async fn outdated(&self, _layout: &Self::Layout) -> Result<Vec<String>, Diagnostic> {
        Ok(Vec::new())
    }

    /// Keeps changing the heartbeat of the create with this owner id, for as long as it is polled. A
    /// backend whose create is a single commit does that within the commit instead.
    fn heartbeat(&self, _layout: &Self::Layout, _owner_id: &str) -> BoxFuture<'static, Infallible> {
        Box::pin(std::future::pending())
    }
}

/// A resource's desired objects at one target. No function here does I/O.
pub trait Layout: Send + Sync {
    /// See [`Backend::Live`].
    type Live;

    /// The objects, in the order of writing.
    fn list(&self) -> Vec<DesiredObject>;

    /// The texts for `objects` that a plan promises. `mask_key` keys the digests of masked values.
    fn planned(&self, mask_key: &[u8]) -> Texts;

    /// The texts of what exists. They equal the planned ones exactly when nothing has drifted.
    fn compare(&self, live: &Self::Live, written: &Written, mask_key: &[u8]) -> Texts;

    /// Its objects with only those changes that someone else has made, or `None` if there are none.
    /// Nothing tells who has removed a field, so that counts only `with_removals`. A value that `objects`
    /// would mask is masked here too, and a commit takes that mask for the live value.
    fn edited(
        &self,
        _live: &Self::Live,
        _written: &Written,
        _mask_key: &[u8],
        _with_removals: bool,
    ) -> Option<Self::Live> {
        None
    }

    /// For a refresh: what the target says is wrong with objects that may be just as desired.
    fn warnings(&self, _live: &Self::Live) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// Refuses what the target could not do, and says what else a plan should show.
    fn review(_review: Review<'_, Self>) -> Result<Findings, Diagnostic> {
        Ok(Findings::default())
    }

    /// Whether the object with this key only accompanies a value of another, and holds nothing. It may then come
    /// and go with a value that `ignore_changes` keeps.
    fn is_incidental(_key: &str) -> bool {
        false
    }

    /// The names of the object with this key, if another resource could name the same object.
    fn name(_key: &str) -> Option<ObjectName> {
        None
    }

    /// What it needs beside its names, and two resources of one plan could both ask for.
    fn claims(&self) -> Vec<Claim> {
        Vec::new()
    }

    /// At a refresh, forgets the imported objects that are gone or have a new owner id.
    fn prune_record(&self, _live: &Self::Live, ours: &[ObjectInfo], record: &mut Record) {
        record
            .imported
            .retain(|key, recorded| ours.iter().any(|it| it.key == *key && it.matches(recorded)));
    }
}

/// What a connection is opened for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// To read for a plan. Answers may come from a recent list.
    Refresh,
    /// To read for an import.
    Read,
    /// To read what a failed run has left, within a few seconds.
    AfterFailure,
    /// To create, within this time.
    Create(Duration),
    /// To update, within this time.
    Update(Duration),
    /// To destroy, within this time.
    Destroy(Duration),
}

/// What a backend puts on every object of a resource, and so needs to make a layout.
#[derive(Clone, Debug)]
pub struct Header {
    /// The resource's type in HCL.
    pub type_name: &'static str,
    /// Its name at its target.
    pub name: String,
    /// Its `deletion_protection`.
    pub is_protected: bool,
}

impl Header {
    /// Its type and name, as [`ObjectInfo::resource`] spells them.
    pub fn resource(&self) -> String {
        format!("{}/{}", self.type_name, self.name)
    }
}

/// What the engine needs to know of a desired object.
#[derive(Clone, Debug, Default)]
pub struct DesiredObject {
    /// Its key in `objects`.
    pub key: String,
    /// Whether others own it too. It then has no owner id, and is never deleted.
    pub is_shared: bool,
    /// The protection to store on it; `None` if it holds no data.
    pub protection: Option<bool>,
    /// Whether it may delete itself once its work is done.
    pub may_vanish: bool,
}

/// The names of an object that any resource at its target could name.
pub struct ObjectName {
    /// For messages.
    pub title: String,
    /// The same for all keys that stand for this object.
    pub unique: String,
    /// What `unique` may turn out to be, since a plan can lack the facts that place an object.
    pub alternative: String,
}

/// Something at a target that a resource needs, such as an address to listen on.
pub struct Claim {
    /// What it is, for messages. Equal texts are one thing.
    pub what: String,
    /// Whether other resources may have it too, if they also share it.
    pub is_shared: bool,
    /// The argument that asks for it.
    pub path: tfplugin::Path,
    /// What to do if another resource has it.
    pub advice: &'static str,
}

/// What to observe.
pub struct Query<'a, B: Backend> {
    /// The desired objects.
    pub layout: &'a B::Layout,
    /// For an update, those that were applied last.
    pub before: Option<&'a B::Layout>,
    /// The keys of further objects that the state knows.
    pub known: &'a [String],
    /// Whether the engine has just committed, so that the answers to those writes may serve.
    pub is_after_commit: bool,
    /// Which objects belong in [`Observed::live`], beside the shared ones.
    pub keep: &'a (dyn Fn(&ObjectInfo) -> bool + Sync),
}

/// What was observed.
pub struct Observed<L> {
    /// The objects that the query keeps.
    pub live: L,
    /// All that were found, kept or not, except the shared ones.
    pub objects: Vec<ObjectInfo>,
}

/// A change at one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    /// Puts a create's heartbeat on what it adopts. Of two creates that try, one must fail.
    Claim,
    /// Writes the layout, waits, and deletes our objects that it no longer has.
    Apply,
    /// Gives our objects their owner id and protection, and lastly marks a create as finished.
    Finish,
    /// Removes the heartbeat of a create that has failed, also after Ctrl-C.
    GiveUp,
    /// Deletes our objects, and takes our fields out of shared ones.
    Destroy,
}

/// All that a commit works with.
pub struct ChangeSet<'a, B: Backend> {
    /// The desired objects.
    pub layout: &'a mut B::Layout,
    /// For an update, those that were applied last.
    pub before: Option<&'a B::Layout>,
    /// Our objects and the shared ones.
    pub live: &'a mut B::Live,
    /// The notes on their last writes.
    pub written: &'a mut Written,
    /// See [`Layout::edited`].
    pub mask_key: &'a [u8],
    /// What may be changed and deleted.
    pub ownership: &'a Ownership,
    /// What to put on the objects until [`Commit::Finish`].
    pub stamps: &'a Stamps,
    /// Whether to wait until objects are ready, or gone.
    pub wait: bool,
    /// Shows a warning.
    pub warn: &'a (dyn Fn(Diagnostic) + Sync),
}

/// The bookkeeping that a run writes until it finishes.
#[derive(Clone, Debug, Default)]
pub struct Stamps {
    /// During an adoption this is the earlier owner, who keeps the objects if the adoption fails.
    pub owner_id: String,
    /// See [`ObjectInfo::unfinished_creates`].
    pub unfinished_creates: BTreeSet<String>,
    /// For a create: its own owner id, with which its heartbeats start.
    pub running_create: Option<String>,
}

/// A planned change, for [`Layout::review`].
pub struct Review<'a, L: ?Sized> {
    /// The layout that was applied last; `None` for a create.
    pub before: Option<&'a L>,
    /// The new layout; `None` for a destroy or a replacement.
    pub after: Option<&'a L>,
    /// Whether the resource is replaced.
    pub is_replacement: bool,
    /// `objects` as the last refresh left it.
    pub stored: &'a Texts,
    /// `objects` as planned.
    pub planned: &'a Texts,
    /// The keys of those among them that also depend on an unknown argument, and so may change.
    pub unknown: &'a [String],
}

/// What a review adds to a plan.
#[derive(Default)]
pub struct Findings {
    /// Warnings.
    pub warnings: Vec<Diagnostic>,
    /// The outputs that are known only after apply.
    pub unknown: Vec<&'static str>,
}
