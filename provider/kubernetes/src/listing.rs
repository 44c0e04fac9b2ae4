//! Reading many objects of one kind with few requests.
//!
//! Each run of single reads buys one page of a cluster-wide list, so a small configuration never lists, and a large
//! cluster costs no more than the configuration is worth. What no page holds is read singly, so a list only ever proves
//! that an object is there.

use crate::session::lock;
use crate::verbs::{escape, path, state_kind};
use crate::{ObjectRef, Session, kinds};
use http::Method;
use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::Instant;

const READS_PER_PAGE: u32 = 10;
const PAGE_SIZE: u32 = 250;
/// A refresh that takes longer starts over.
const SHELF_LIFE: Duration = Duration::from_secs(60);

/// By the path of a collection.
#[derive(Default)]
pub(crate) struct Listings(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Listing>>>>);

#[derive(Default)]
struct Listing {
    /// As text, which takes less memory than parsed JSON.
    objects: HashMap<Identity, Box<RawValue>>,
    begun: Option<Instant>,
    next_page: String,
    is_finished: bool,
    single_reads: u32,
}

#[derive(Deserialize)]
struct Page {
    items: Vec<Box<RawValue>>,
    metadata: Cursor,
}

#[derive(Deserialize)]
struct Cursor {
    #[serde(default, rename = "continue")]
    next_page: String,
}

#[derive(Deserialize)]
struct Item {
    metadata: Identity,
}

#[derive(Deserialize, Hash, PartialEq, Eq)]
struct Identity {
    #[serde(default)]
    namespace: String,
    name: String,
}

impl Session {
    /// The object as a list showed it, if this session may list and has found it so.
    pub(crate) async fn listed(&self, reference: &ObjectRef, plural: &str) -> Option<Json> {
        let label = self.lists_by?;
        let collection = path(
            &ObjectRef {
                namespace: String::new(),
                name: String::new(),
                ..reference.clone()
            },
            plural,
        );
        let listing = lock(&self.cluster.listings.0)
            .entry(collection.clone())
            .or_default()
            .clone();
        let mut listing = listing.lock().await;
        if listing
            .begun
            .is_some_and(|begun| begun.elapsed() > SHELF_LIFE)
        {
            *listing = Listing::default();
        }
        let identity = Identity {
            namespace: reference.namespace.clone(),
            name: reference.name.clone(),
        };
        if !listing.is_finished && !listing.objects.contains_key(&identity) {
            listing.single_reads += 1;
            if listing.single_reads > READS_PER_PAGE {
                // Namespaces are shared, and carry no label of ours.
                let label = if reference.is(kinds::NAMESPACE) {
                    ""
                } else {
                    label
                };
                let query = format!(
                    "limit={PAGE_SIZE}&labelSelector={}&continue={}",
                    escape(label),
                    escape(&listing.next_page)
                );
                let answer = self
                    .afterwards()
                    .send("list", Method::GET, &format!("{collection}?{query}"), None)
                    .await;
                listing.add(
                    answer
                        .ok()
                        .and_then(|answer| serde_json::from_slice(&answer).ok()),
                );
            }
        }
        let mut object: Json = serde_json::from_str(listing.objects.get(&identity)?.get()).ok()?;
        state_kind(&mut object, reference);
        Some(object)
    }
}

impl Listing {
    /// A page that could not be read, for want of permission or any other reason, ends the listing.
    fn add(&mut self, page: Option<Page>) {
        let (items, next_page) = page
            .map(|page| (page.items, page.metadata.next_page))
            .unwrap_or_default();
        let identified = |item: Box<RawValue>| {
            Some((
                serde_json::from_str::<Item>(item.get()).ok()?.metadata,
                item,
            ))
        };
        self.objects
            .extend(items.into_iter().filter_map(identified));
        self.begun.get_or_insert_with(Instant::now);
        (self.is_finished, self.next_page, self.single_reads) =
            (next_page.is_empty(), next_page, 0);
    }
}
