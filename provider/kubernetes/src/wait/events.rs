//! A list and a watch that resume after each fault.

use super::{RelatedObjects, RelatedWatch};
use crate::{Error, ErrorKind, Object, Session};
use futures::stream::{self, BoxStream, StreamExt};
use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event};
use std::time::Duration;

type Events = BoxStream<'static, Result<Event<DynamicObject>, ErrorKind>>;

impl Session {
    /// What these watches would find now. Kinds that cannot be read are left out.
    pub(crate) async fn list_related(
        &self,
        watches: Vec<RelatedWatch>,
    ) -> Result<RelatedObjects, Error> {
        let mut related = RelatedObjects::default();
        for RelatedWatch {
            objects, labels, ..
        } in watches
        {
            let found = match self.select(&objects, &labels).await {
                Err(error) if error.is_forbidden() || error.is_not_served() => continue,
                found => found?,
            };
            let by_name = found
                .into_iter()
                .map(|object| (object.name().to_owned(), object));
            related.0.insert(objects.kind, by_name.collect());
        }
        Ok(related)
    }

    pub(super) async fn watch(
        &self,
        &RelatedWatch {
            ref objects,
            ref labels,
            is_required,
        }: &RelatedWatch,
    ) -> Result<Events, Error> {
        let resource = ApiResource {
            group: objects.group().to_owned(),
            version: objects
                .api_version
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .to_owned(),
            api_version: objects.api_version.clone(),
            kind: objects.kind.clone(),
            plural: self.plural(objects).await?,
        };
        let client = self.cluster.connection.client.clone();
        let api: Api<DynamicObject> = match objects.namespace.as_str() {
            "" => Api::all_with(client, &resource),
            namespace => Api::namespaced_with(client, namespace, &resource),
        };
        // A short watch is also how a connection that died silently gets noticed.
        let mut config = watcher::Config::default().timeout(60);
        config.label_selector = (!labels.is_empty()).then(|| labels.clone());
        config.field_selector =
            (!objects.name.is_empty()).then(|| format!("metadata.name={}", objects.name));
        let start = move || watcher::watcher(api.clone(), config.clone()).boxed();
        let state = (start(), start, self.afterwards(), Duration::ZERO);
        let events = stream::unfold(
            state,
            move |(mut events, start, session, pause)| async move {
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
                let event = events.next().await?.map_err(|error| match error {
                    watcher::Error::InitialListFailed(error)
                    | watcher::Error::WatchStartFailed(error) => session.classify(error),
                    broken => ErrorKind::Unreachable {
                        cause: broken.to_string(),
                        advice: String::new(),
                        transient: true,
                    },
                });
                let seconds = match &event {
                    Ok(_) => 0,
                    Err(kind) if kind.is_transient() => 1,
                    // The waiter drops what it knew of these, so a resumed watch would not be enough.
                    Err(_) => {
                        events = start();
                        if is_required { 1 } else { 30 }
                    }
                };
                Some((
                    event,
                    (events, start, session, Duration::from_secs(seconds)),
                ))
            },
        );
        Ok(events.boxed())
    }
}
