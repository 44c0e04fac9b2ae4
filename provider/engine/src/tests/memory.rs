//! A backend in memory, whose writes can be made to fail, hang or meet an edit by hand.

use crate::backend::{
    self, Access, Backend, ChangeSet, Commit, DesiredObject, Header, Observed, Query,
};
use crate::deletion::{self, Deletable, Grounds, Permit};
use crate::objects::Texts;
use crate::{ConnectionBlock, HEARTBEAT_INTERVAL, ObjectInfo, Target, lock};
use async_trait::async_trait;
use futures::future::BoxFuture;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use tfplugin::{CancellationToken, Diagnostic, Model};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    pub info: ObjectInfo,
    pub value: u32,
    /// On the first object of a resource: the keys of all.
    pub members: BTreeSet<String>,
}

pub type Objects = BTreeMap<String, Object>;

/// What happens in place of, or just before, one write.
pub enum Fault {
    Fail,
    /// The write never returns, and [`World::is_hanging`] says so.
    Hang,
    Edit(Box<dyn FnOnce(&mut Objects) + Send>),
}

#[derive(Default)]
pub struct State {
    pub objects: Objects,
    /// Each object that a run has deleted, as it was then.
    pub deleted: Vec<Object>,
    /// A fault, and how many writes come before it.
    pub fault: Option<(u32, Fault)>,
    pub writes: u32,
    last_uid: u32,
}

pub struct World {
    url: String,
    state: Mutex<State>,
    pub is_hanging: tokio::sync::Notify,
}

thread_local! {
    static WORLDS: RefCell<BTreeMap<String, Arc<World>>> = RefCell::default();
}

impl World {
    /// An empty world, which a [`Block`] with this `url` leads to on this thread.
    pub fn at(url: &str) -> Arc<Self> {
        let world = Arc::new(Self {
            url: url.to_owned(),
            state: Mutex::default(),
            is_hanging: Default::default(),
        });
        WORLDS.with_borrow_mut(|worlds| worlds.insert(url.to_owned(), world.clone()));
        world
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    async fn before_write(&self) -> Result<(), Diagnostic> {
        let fault = self.state().next_fault();
        match fault {
            Some(Fault::Fail) => return Err(Diagnostic::error("The write failed", "")),
            Some(Fault::Hang) => {
                self.is_hanging.notify_one();
                std::future::pending::<()>().await;
            }
            Some(Fault::Edit(edit)) => edit(&mut self.state().objects),
            None => {}
        }
        Ok(())
    }
}

impl State {
    fn next_fault(&mut self) -> Option<Fault> {
        self.writes += 1;
        match self.fault.take()? {
            (0, fault) => return Some(fault),
            (writes, fault) => self.fault = Some((writes - 1, fault)),
        }
        None
    }

    pub fn new_object(&mut self, key: &str) -> Object {
        self.last_uid += 1;
        let info = ObjectInfo {
            key: key.to_owned(),
            title: key.to_owned(),
            uid: self.last_uid.to_string(),
            holds_data: holds_data(key),
            ..ObjectInfo::default()
        };
        Object {
            info,
            ..Object::default()
        }
    }
}

pub fn holds_data(key: &str) -> bool {
    key.starts_with("data")
}

#[derive(Default, Model)]
pub struct Block {
    pub url: String,
    pub lost: Option<bool>,
}

impl ConnectionBlock for Block {
    const BLOCK: &'static str = "memory";
    const NOUN: &'static str = "world";
    type Handle = World;

    fn name(&self) -> Option<&str> {
        None
    }

    fn check(&self, _: &str) -> Result<(), (&'static str, impl std::fmt::Display)> {
        Ok::<_, (_, Infallible)>(())
    }

    async fn connect(&self, _: &str) -> Result<Arc<World>, impl std::fmt::Display> {
        WORLDS
            .with_borrow(|worlds| worlds.get(&self.url).cloned())
            .ok_or("There is no such world.")
    }

    fn url(world: &World) -> &str {
        &world.url
    }
}

/// Keys that all get one value.
pub struct Layout {
    pub header: Header,
    pub keys: Vec<String>,
    pub value: u32,
}

impl Layout {
    fn protection(&self, key: &str) -> Option<bool> {
        holds_data(key).then_some(self.header.is_protected)
    }
}

impl backend::Layout for Layout {
    type Live = Objects;

    fn list(&self) -> Vec<DesiredObject> {
        let describe = |key: &String| DesiredObject {
            key: key.clone(),
            protection: self.protection(key),
            ..DesiredObject::default()
        };
        self.keys.iter().map(describe).collect()
    }

    fn planned(&self, _: &[u8]) -> Texts {
        self.keys
            .iter()
            .map(|key| (key.clone(), self.value.to_string()))
            .collect()
    }

    fn compare(&self, live: &Objects, _: &crate::backend::Written, _: &[u8]) -> Texts {
        live.iter()
            .map(|(key, object)| (key.clone(), object.value.to_string()))
            .collect()
    }
}

pub struct Memory(pub Arc<World>);

impl Memory {
    /// Changes an object that is the run's, or makes it.
    async fn write(
        &self,
        set: &mut ChangeSet<'_, Self>,
        key: &str,
        change: impl FnOnce(&mut Object),
    ) -> Result<(), Diagnostic> {
        self.0.before_write().await?;
        let mut state = self.0.state();
        let mut object = match state.objects.get(key).cloned() {
            Some(object) => object,
            None => state.new_object(key),
        };
        if state.objects.contains_key(key) && set.live.get(key) != Some(&object) {
            set.ownership.confirm(&object.info, set.stamps)?;
        }
        change(&mut object);
        state.objects.insert(key.to_owned(), object.clone());
        set.live.insert(key.to_owned(), object);
        Ok(())
    }

    async fn apply(&self, set: &mut ChangeSet<'_, Self>) -> Result<(), Diagnostic> {
        let (keys, stamps, value) = (set.layout.keys.clone(), set.stamps, set.layout.value);
        let members: BTreeSet<_> = set.live.keys().chain(&keys).cloned().collect();
        for (position, key) in keys.iter().enumerate() {
            let (resource, protection) = (set.layout.header.resource(), set.layout.protection(key));
            let write = |object: &mut Object| {
                (object.value, object.info.resource) = (value, resource);
                (object.info.owner_id, object.info.stored_protection) =
                    (stamps.owner_id.clone(), protection);
                stamp_progress(object, stamps, position == 0);
                object.members = if position == 0 {
                    members.clone()
                } else {
                    BTreeSet::new()
                };
            };
            self.write(set, key, write).await?;
        }
        let unwanted = set
            .live
            .keys()
            .filter(|key| !keys.contains(key))
            .cloned()
            .collect();
        self.delete(set, unwanted).await
    }

    async fn delete(
        &self,
        set: &mut ChangeSet<'_, Self>,
        keys: Vec<String>,
    ) -> Result<(), Diagnostic> {
        for key in keys {
            deletion::delete(
                &mut Unwanted {
                    world: &self.0,
                    key: &key,
                },
                set.ownership,
                Grounds::Owned,
            )
            .await?;
            set.live.remove(&key);
        }
        Ok(())
    }
}

fn stamp_progress(object: &mut Object, stamps: &backend::Stamps, is_first: bool) {
    let running = if is_first {
        stamps.running_create.as_ref()
    } else {
        None
    };
    object.info.heartbeat = running.map(|owner_id| format!("{owner_id}:0"));
    object.info.unfinished_creates = if is_first {
        stamps.unfinished_creates.clone()
    } else {
        BTreeSet::new()
    };
}

/// Replaces the heartbeat of the create with this owner id.
fn set_heartbeat(world: &World, owner_id: &str, value: Option<String>) {
    for object in world.state().objects.values_mut() {
        if object
            .info
            .heartbeat
            .as_ref()
            .is_some_and(|heartbeat| heartbeat.starts_with(owner_id))
        {
            object.info.heartbeat = value.clone();
        }
    }
}

#[async_trait]
impl Backend for Memory {
    type Block = Block;
    type Objects = (Vec<String>, u32);
    type Layout = Layout;
    type Live = Objects;

    fn open(_: &Block, world: Arc<World>, _: &CancellationToken, _: Access) -> Self {
        Self(world)
    }

    async fn target(&self, _: Option<&Target>) -> Result<Target, Diagnostic> {
        Ok(Target {
            server: self.0.url.clone(),
            ..Target::default()
        })
    }

    async fn observe(&self, query: Query<'_, Self>) -> Result<Observed<Objects>, Diagnostic> {
        let mut live = self.0.state().objects.clone();
        let mut keys: BTreeSet<_> = query
            .layout
            .keys
            .iter()
            .chain(query.known)
            .cloned()
            .collect();
        let members: Vec<_> = keys
            .iter()
            .filter_map(|key| live.get(key))
            .flat_map(|it| it.members.clone())
            .collect();
        keys.extend(members);
        live.retain(|key, _| keys.contains(key));
        let objects = live.values().map(|object| object.info.clone()).collect();
        live.retain(|_, object| (query.keep)(&object.info));
        Ok(Observed { live, objects })
    }

    async fn commit(&self, commit: Commit, mut set: ChangeSet<'_, Self>) -> Result<(), Diagnostic> {
        let (first, stamps, ownership) = (set.layout.keys[0].clone(), set.stamps, set.ownership);
        match commit {
            Commit::Claim if set.live.contains_key(&first) => {
                self.write(&mut set, &first, |object| {
                    stamp_progress(object, stamps, true)
                })
                .await?
            }
            Commit::Claim => {}
            Commit::Apply => self.apply(&mut set).await?,
            Commit::Finish if stamps.running_create.is_some() => {
                for key in set.layout.keys.clone().iter().rev() {
                    let finish = |object: &mut Object| {
                        object.info.owner_id = ownership.owner_id.clone();
                        stamp_progress(object, stamps, false);
                    };
                    self.write(&mut set, key, finish).await?;
                }
            }
            Commit::Finish => {}
            Commit::GiveUp => set_heartbeat(&self.0, &ownership.owner_id, None),
            Commit::Destroy => {
                let mut keys: Vec<_> = set.live.keys().cloned().collect();
                keys.sort_by_key(|key| *key == first);
                self.delete(&mut set, keys).await?;
            }
        }
        Ok(())
    }

    fn heartbeat(&self, _: &Layout, owner_id: &str) -> BoxFuture<'static, Infallible> {
        let (world, owner_id, mut count) = (self.0.clone(), owner_id.to_owned(), 0);
        Box::pin(async move {
            loop {
                tokio::time::sleep(HEARTBEAT_INTERVAL).await;
                count += 1;
                set_heartbeat(&world, &owner_id, Some(format!("{owner_id}:{count}")));
            }
        })
    }
}

struct Unwanted<'a> {
    world: &'a World,
    key: &'a str,
}

#[async_trait]
impl Deletable for Unwanted<'_> {
    type Error = Diagnostic;

    async fn inspect(&mut self) -> Result<Vec<ObjectInfo>, Diagnostic> {
        Ok(Vec::from_iter(
            self.world
                .state()
                .objects
                .get(self.key)
                .map(|object| object.info.clone()),
        ))
    }

    async fn remove(&mut self, permit: Permit) -> Result<bool, Diagnostic> {
        let [permitted] = permit.objects() else {
            return Ok(true);
        };
        self.world.before_write().await?;
        let mut state = self.world.state();
        if state
            .objects
            .get(self.key)
            .is_some_and(|object| object.info != *permitted)
        {
            return Ok(false);
        }
        let deleted = state.objects.remove(self.key);
        state.deleted.extend(deleted);
        Ok(true)
    }
}
