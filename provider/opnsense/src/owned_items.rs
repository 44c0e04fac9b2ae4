//! Which saved items are a resource's, and how they differ from what it wants.

use crate::mark::{Mark, Marker};
use crate::stack::{LINES, value_on_line};
use crate::{Fields, Item, OwnershipRecord, Snapshot, Stack, Wanted};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Fields that an older firewall lacks, and does well enough without.
const OPTIONAL: [&str; 4] = [
    "healthCheckProxyProto",
    "comments",
    "tuning_timeoutCheck",
    "persistence_cookiemode",
];

/// Lists in which neither order nor case means anything.
const SETS: [&str; 3] = ["bind", "hwaddr", "aliases"];

/// One item as a plan shows it: its fields that are set, and its links as keys.
pub type View = BTreeMap<String, serde_json::Value>;

/// A wanted field's saved value; `None` if this firewall has no such field.
pub(crate) fn saved<'a>(item: &'a Item, field: &str) -> Option<&'a str> {
    let Some((LINES, keyword)) = field.split_once('/') else {
        return item.fields.get(field).map(String::as_str);
    };
    let mut lines = item.fields.get(LINES)?.lines().rev();
    Some(
        lines
            .find_map(|line| value_on_line(line, keyword))
            .unwrap_or_default(),
    )
}

pub(crate) fn has(item: &Item, field: &str, value: &str) -> bool {
    let elements = |list: &str| {
        list.split(',')
            .map(str::to_lowercase)
            .collect::<BTreeSet<_>>()
    };
    saved(item, field).map_or(
        matches!(value, "" | "0") || OPTIONAL.contains(&field),
        |saved| saved == value || SETS.contains(&field) && elements(saved) == elements(value),
    )
}

/// Whether a second item with one mark comes from a request that arrived twice, and not from someone's clone. The
/// first of a pair may have been linked and enabled since.
fn is_twin(item: &Item, original: &Item) -> bool {
    let is_draft = item.kind.can_idle
        && item.get("enabled") == "0"
        && item.get("name") == original.get("name");
    is_draft
        || item.fields.iter().all(|(field, value)| {
            field == "id" || field == item.kind.mark || original.get(field) == value
        })
}

pub(crate) fn view<'a>(
    fields: impl Iterator<Item = (&'a str, &'a str)>,
    links: impl Iterator<Item = (&'a str, Vec<String>)>,
) -> View {
    let fields = fields
        .filter(|(_, value)| !value.is_empty())
        .map(|(field, value)| (field.to_owned(), value.into()));
    fields
        .chain(
            links
                .filter(|(_, keys)| !keys.is_empty())
                .map(|(field, keys)| (field.to_owned(), keys.into())),
        )
        .collect()
}

/// A resource's items in one snapshot.
pub struct OwnedItems<'a> {
    pub(crate) stack: &'a Stack,
    pub(crate) ownership: &'a OwnershipRecord,
    pub(crate) snapshot: &'a Snapshot,
    /// The item for each wanted key that has one.
    pub(crate) current: BTreeMap<String, &'a Item>,
    /// Ours, and no longer wanted; with their keys.
    pub(crate) leftovers: Vec<(String, &'a Item)>,
    pub(crate) markers: Vec<(Marker, &'a Item)>,
    /// Items that someone cloned from ours, mark and all; with the keys in those marks. They are not ours.
    pub(crate) copies: Vec<(String, &'a Item)>,
    /// The UUIDs of the items that an item of someone else's links to, directly or not.
    pub(crate) used_by_others: BTreeSet<&'a str>,
    /// The items that have our type and name and another owner, such as those that an adoption left alone.
    pub(crate) foreign: Vec<(Mark, &'a Item)>,
}

impl<'a> OwnedItems<'a> {
    /// Sorts the items of a snapshot.
    pub fn of(stack: &'a Stack, ownership: &'a OwnershipRecord, snapshot: &'a Snapshot) -> Self {
        Self::with_owners(stack, ownership, snapshot, &BTreeSet::new())
    }

    /// As [`OwnedItems::of`], where the `adopted` owners' markers, and their items that `stack` names, are ours too.
    pub(crate) fn with_owners(
        stack: &'a Stack,
        ownership: &'a OwnershipRecord,
        snapshot: &'a Snapshot,
        adopted: &BTreeSet<String>,
    ) -> Self {
        let resource = crate::mark::resource_digest(stack.r#type, &stack.name);
        let marked = snapshot.items.iter().filter_map(|item| {
            Some((
                Mark::on(item).filter(|mark| mark.resource == resource)?,
                item,
            ))
        });
        let marked: Vec<_> = marked.collect();
        let imported_as = ownership.imported_keys();
        // A create that was killed while adopting our items is in no state, so they are still ours.
        let adoption_marker = Some(Marker::From(ownership.owner_id.clone()));
        let adopting_owners: Vec<_> = marked
            .iter()
            .filter(|(mark, _)| Marker::parse(&mark.key) == adoption_marker)
            .map(|(mark, _)| &mark.owner)
            .collect();
        let wanted: BTreeSet<_> = stack.items.iter().map(|wanted| &wanted.key).collect();
        let is_ours = |mark: &Mark| {
            mark.owner == ownership.owner_id
                || adopted.contains(&mark.owner) && (mark.is_marker() || wanted.contains(&mark.key))
                || adopting_owners.contains(&&mark.owner)
        };

        let (ours, theirs): (Vec<_>, Vec<_>) = marked
            .iter()
            .partition(|(mark, item)| is_ours(mark) || imported_as(item).is_some());
        let (mut first, mut leftovers, mut markers, mut copies) = (
            BTreeMap::<String, &Item>::new(),
            Vec::new(),
            Vec::new(),
            Vec::new(),
        );
        for (mark, item) in ours {
            match (Marker::parse(&mark.key), first.get(&mark.key)) {
                (Some(marker), _) => markers.push((marker, *item)),
                (None, None) => drop(first.insert(mark.key.clone(), item)),
                (None, Some(original)) if is_twin(item, original) => {
                    leftovers.push((mark.key.clone(), *item));
                }
                (None, Some(_)) => copies.push((mark.key.clone(), *item)),
            }
        }
        // A copy keeps the owner id that its original had then.
        let (old_copies, theirs): (Vec<_>, Vec<_>) = theirs
            .into_iter()
            .partition(|(mark, _)| first.contains_key(&mark.key));
        copies.extend(
            old_copies
                .into_iter()
                .map(|(mark, item)| (mark.key.clone(), *item)),
        );
        let foreign = theirs.into_iter().cloned().collect();
        for item in snapshot
            .items
            .iter()
            .filter(|item| !ownership.imported.is_empty() && Mark::on(item).is_none())
        {
            match imported_as(item) {
                Some(key) if first.contains_key(key) => leftovers.push((key.clone(), item)),
                Some(key) => drop(first.insert(key.clone(), item)),
                None => {}
            }
        }
        leftovers.extend(first.extract_if(.., |key, _| !wanted.contains(key)));
        let mut owned_items = Self {
            stack,
            ownership,
            snapshot,
            current: first,
            leftovers,
            markers,
            copies,
            used_by_others: BTreeSet::new(),
            foreign,
        };
        owned_items.find_sharing();
        owned_items.displace_misordered();
        owned_items
    }

    /// A hand-made item that others use too stays when we no longer want it.
    fn find_sharing(&mut self) {
        let ours: BTreeSet<_> = self.all().map(|item| &item.uuid).collect();
        self.used_by_others
            .extend(self.snapshot.in_rules.iter().map(String::as_str));
        // Backwards, so that each item comes before those that it links to.
        for item in self.snapshot.items.iter().rev() {
            if !ours.contains(&item.uuid) || self.used_by_others.contains(&*item.uuid) {
                self.used_by_others.extend(item.linked());
            }
        }
        self.leftovers.retain(|(_, item)| {
            Mark::on(item).is_some() || !self.used_by_others.contains(&*item.uuid)
        });
    }

    /// New items are appended, so an item gets back to the end only by being made again.
    fn displace_misordered(&mut self) {
        let position = |item: &Item| {
            self.snapshot
                .items
                .iter()
                .position(|other| other.uuid == item.uuid)
        };
        for wanted in self.stack.items.iter().filter(|wanted| wanted.last) {
            let Some(&item) = self.current.get(&wanted.key) else {
                continue;
            };
            let mut siblings = self
                .stack
                .items
                .iter()
                .filter(|other| other.kind == wanted.kind && !other.last);
            if siblings.any(|other| {
                self.current
                    .get(&other.key)
                    .is_none_or(|other| position(other) > position(item))
            }) {
                self.leftovers
                    .extend(self.current.remove_entry(&wanted.key));
            }
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &'a Item> + use<'a, '_> {
        let others = self
            .leftovers
            .iter()
            .map(|(_, item)| *item)
            .chain(self.markers.iter().map(|(_, item)| *item));
        self.current.values().copied().chain(others)
    }

    /// Whether an item without a mark looks like one of ours that is missing.
    pub(crate) fn lost_its_mark(&self, wanted: &Wanted, item: &Item) -> bool {
        let named =
            |field: &&str| item.get(field) == wanted.name.as_deref().unwrap_or(wanted.get(field));
        let is_alike = item.kind == wanted.kind
            && item.kind.mark != "tag"
            && item.kind.identity.iter().all(named);
        is_alike
            && !self.current.contains_key(&wanted.key)
            && !self.is_empty()
            && Mark::on(item).is_none()
    }

    pub(crate) fn how_to_mark(&self, wanted: &Wanted) -> String {
        let mark = self
            .stack
            .mark(wanted.kind, &self.ownership.owner_id, &wanted.key);
        format!(
            "If it is this resource's and its description was overwritten, start that with {mark:?} and a space again."
        )
    }

    /// The items that seem to have lost their mark, each with how to put that back.
    pub fn unmarked(&self) -> impl Iterator<Item = (&Item, String)> {
        let missing = self
            .stack
            .items
            .iter()
            .filter(|wanted| !self.current.contains_key(&wanted.key));
        missing.filter_map(|wanted| {
            Some((
                self.snapshot
                    .items
                    .iter()
                    .find(|item| self.lost_its_mark(wanted, item))?,
                self.how_to_mark(wanted),
            ))
        })
    }

    /// The id of another owner who holds an item that this resource wants, and so has taken the resource over.
    pub fn other_owner(&self) -> Option<&str> {
        let mut marks = self.foreign.iter().map(|(mark, _)| mark);
        let mark = marks.find(|mark| self.stack.get(&mark.key).is_some())?;
        Some(&mark.owner)
    }

    /// Whether the resource has nothing on this firewall.
    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    /// Whether edits were saved and perhaps never activated.
    pub fn is_pending(&self) -> bool {
        !self.markers.is_empty()
    }

    /// The items as they are, by key. They equal [`OwnershipRecord::planned`] exactly when nothing has drifted.
    pub fn observed(&self) -> BTreeMap<String, View> {
        let keys: HashMap<_, _> = self
            .current
            .iter()
            .map(|(key, item)| (&*item.uuid, key))
            .collect();
        let target = |uuid: &str| match (keys.get(uuid), self.snapshot.find(uuid)) {
            (Some(key), _) => (*key).clone(),
            (None, found) => found.map_or_else(|| uuid.to_owned(), ToString::to_string),
        };
        let mut views = BTreeMap::new();
        for (wanted, item) in self
            .stack
            .items
            .iter()
            .filter_map(|wanted| Some((wanted, *self.current.get(&wanted.key)?)))
        {
            let shown = |(field, value)| {
                (
                    field,
                    if has(item, field, value) {
                        value
                    } else {
                        saved(item, field).unwrap_or_default()
                    },
                )
            };
            let links = wanted.links.keys().map(|field| {
                (
                    *field,
                    Vec::from_iter(item.list(field).map(target).collect::<BTreeSet<_>>()),
                )
            });
            views.insert(
                wanted.key.clone(),
                view(self.ownership.managed(wanted).map(shown), links),
            );
        }
        for (key, item) in &self.leftovers {
            let identity: Fields = item
                .kind
                .identity
                .iter()
                .map(|field| ((*field).to_owned(), item.get(field).to_owned()))
                .collect();
            views.insert(
                format!("{key} ({})", item.uuid),
                view(
                    identity.iter().map(|(k, v)| (&**k, &**v)),
                    std::iter::empty(),
                ),
            );
        }
        views
    }
}
