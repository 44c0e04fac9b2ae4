//! Finding resources by the stamps on their objects.

use super::{Address, Kubernetes, stamps};
use crate::discovery::prefix;
use crate::verbs::{escape, path};
use crate::{Error, Kind, Object, ObjectRef, Session};
use async_trait::async_trait;
use futures::StreamExt;
use harmony_engine::{Found, NamePart, ResourceType, Search, SearchQuery};
use http::Method;
use serde_json::Value as Json;
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

const PAGE_SIZE: u32 = 250;
const CONCURRENT_REQUESTS: usize = 8;

const NAME: NamePart = NamePart::required("name", "The name that ends its import id.");
const NAMESPACE: NamePart = NamePart::required("namespace", "Its namespace.");
const FIRST_OBJECT: [NamePart; 4] = [
    NamePart::required("api_version", "The `apiVersion` of its first object."),
    NamePart::required("kind", "The `kind` of that object."),
    NamePart {
        attribute: "namespace",
        description: "The namespace of that object or, if its kind has none, the resource's `namespace`.",
        is_required: false,
    },
    NamePart::required("name", "The name of that object."),
];

/// Which objects show that a resource exists.
pub enum Scope {
    /// Each resource has one of this kind.
    Kind(Kind),
    /// A cluster has the resource at most once, and then has this object.
    Object(ObjectRef),
    /// Objects of any kind.
    AnyKind,
}

/// What a search keeps of an object.
struct Stamped {
    resource: String,
    owner_id: String,
    is_anchor: bool,
}

impl Stamped {
    /// A controller may copy the stamps to the objects that it makes, but those have no say.
    fn of(object: &Json) -> Option<Self> {
        let is_copy = !object.items("/metadata/ownerReferences").is_empty()
            && crate::fields::applied(object).is_null();
        (!object.is_terminating() && !is_copy).then(|| Self {
            resource: object.annotation(stamps::RESOURCE).to_owned(),
            owner_id: stamps::owner(object).to_owned(),
            is_anchor: stamps::members(object).next().is_some(),
        })
    }
}

#[async_trait]
impl Search for Kubernetes {
    type Scope = Scope;

    fn name_parts(kind: &ResourceType) -> &'static [NamePart] {
        match (kind.is_named_after_objects, kind.has_namespace) {
            (true, _) => &FIRST_OBJECT,
            (false, true) => &[NAMESPACE, NAME],
            (false, false) => &[NAME],
        }
    }

    fn split_name(kind: &ResourceType, name: &str) -> Option<Vec<String>> {
        if kind.is_named_after_objects {
            let first: ObjectRef = name.parse().ok()?;
            return Some(vec![
                first.api_version,
                first.kind,
                first.namespace,
                first.name,
            ]);
        }
        match Address::parse(name, kind.has_namespace).ok()? {
            (Some(_), _) => None,
            (None, address) if kind.has_namespace => Some(vec![address.namespace, address.name]),
            (None, address) => Some(vec![address.name]),
        }
    }

    async fn search(&self, query: SearchQuery<'_, Self>) -> Result<Vec<Found>, Diagnostic> {
        let (session, namespace) = (&self.session, query.namespace.unwrap_or_default());
        let objects = match query.scope {
            Scope::Kind(kind) => match list(session, &kind.all(namespace), None).await {
                Err(error) if error.is_not_served() => Vec::new(),
                Err(error) if error.is_forbidden() && namespace.is_empty() => {
                    let advice = "Where the type has a `namespace`, set it in the list's `config` to search only there.";
                    return Err(Diagnostic::from(error).note(advice));
                }
                objects => objects?,
            },
            Scope::Object(reference) => {
                Vec::from_iter(session.get(reference).await?.as_ref().and_then(Stamped::of))
            }
            Scope::AnyKind => list_every_kind(session, namespace, query.warn).await?,
        };
        // An update that renames a resource stamps its anchor first, so that has the current name.
        let mut by_owner = BTreeMap::new();
        for object in objects {
            if let Some((type_name, name)) = object.resource.split_once('/')
                && type_name == query.type_name
                && (object.is_anchor || !by_owner.contains_key(&object.owner_id))
            {
                by_owner.insert(object.owner_id, name.to_owned());
            }
        }
        let found = by_owner
            .into_iter()
            .map(|(owner_id, name)| Found { name, owner_id });
        Ok(found.collect())
    }
}

/// The objects of a collection that have an owner id, a page at a time.
async fn list(
    session: &Session,
    collection: &ObjectRef,
    plural: Option<&str>,
) -> Result<Vec<Stamped>, Error> {
    let path = match plural {
        Some(plural) => path(collection, plural),
        None => path(collection, &session.plural(collection).await?),
    };
    let (action, mut next_page, mut all) =
        (format!("list {collection}"), String::new(), Vec::new());
    loop {
        let url = format!(
            "{path}?limit={PAGE_SIZE}&labelSelector={}&continue={}",
            escape(stamps::OWNER),
            escape(&next_page)
        );
        let page = session
            .exchange(&action, Method::GET, &url, None, "items")
            .await?;
        all.extend(page.items("/items").iter().filter_map(Stamped::of));
        next_page = page.text("/metadata/continue").to_owned();
        if next_page.is_empty() {
            return Ok(all);
        }
    }
}

/// Few credentials may list every kind, and the server of an aggregated API may be down. So what
/// cannot be listed is a warning, unless nothing can.
async fn list_every_kind(
    session: &Session,
    namespace: &str,
    warn: &(dyn Fn(Diagnostic) + Sync),
) -> Result<Vec<Stamped>, Diagnostic> {
    let mut failures = Vec::new();
    let discover = |api_version: String| async move {
        let (action, path) = (
            format!("list the kinds of {api_version}"),
            prefix(&api_version),
        );
        let served = session
            .exchange(&action, Method::GET, &path, None, "resources")
            .await;
        (api_version, served)
    };
    let versions = futures::stream::iter(session.api_versions().await?);
    let answers: Vec<_> = versions
        .map(discover)
        .buffered(CONCURRENT_REQUESTS)
        .collect()
        .await;
    // A group names its preferred version first, and each version of a kind has the same objects.
    let mut collections = BTreeMap::new();
    for (api_version, served) in answers {
        let served = served.unwrap_or_else(|error| {
            failures.push((api_version.clone(), error));
            Json::Null
        });
        for kind in served
            .items("/resources")
            .iter()
            .filter(|it| is_searched(it, namespace))
        {
            let collection = ObjectRef {
                api_version: api_version.clone(),
                kind: kind.text("/kind").to_owned(),
                namespace: namespace.to_owned(),
                name: String::new(),
            };
            let key = (collection.group().to_owned(), collection.kind.clone());
            collections
                .entry(key)
                .or_insert((collection, kind.text("/name").to_owned()));
        }
    }

    let list_one = |(collection, plural): (ObjectRef, String)| async move {
        let objects = list(session, &collection, Some(&plural)).await;
        (collection.kind, objects)
    };
    let lists = futures::stream::iter(Vec::from_iter(collections.into_values())).map(list_one);
    let answers: Vec<_> = lists.buffered(CONCURRENT_REQUESTS).collect().await;
    let mut listed = Vec::new();
    for (kind, objects) in answers {
        match objects {
            Ok(objects) => listed.push(objects),
            Err(error) => failures.push((kind, error)),
        }
    }
    let kinds = Vec::from_iter(failures.iter().map(|(kind, _)| kind.clone())).join(", ");
    if let Some((_, error)) = failures.pop() {
        let cause = Diagnostic::from(error);
        if listed.is_empty() || session.stop.is_cancelled() {
            return Err(cause);
        }
        warn(Diagnostic::warning(
            format!(
                "Some kinds on cluster {:?} were not searched",
                session.cluster_name()
            ),
            format!(
                "A manifest that has only these is missing from the list: {kinds}.\n\nThe last \
                 error: {}. {}",
                cause.summary, cause.detail
            ),
        ));
    }
    Ok(listed.into_iter().flatten().collect())
}

/// Whether a manifest can have objects of this entry of the API's discovery. Events are many, and nobody's.
fn is_searched(kind: &Json, namespace: &str) -> bool {
    let has_verb = |verb: &str| kind.items("/verbs").iter().any(|it| it == verb);
    has_verb("list")
        && has_verb("patch")
        && kind["kind"] != "Event"
        && (namespace.is_empty() || kind["namespaced"] == true)
}
