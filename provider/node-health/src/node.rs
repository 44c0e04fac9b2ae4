//! What the API server last said about this node.

use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use tokio::sync::watch;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Knowledge {
    /// The API server has not answered yet.
    #[default]
    Nothing,
    /// It has no such node.
    Absent,
    Seen {
        /// The status of the condition `Ready`.
        ready: String,
        cordoned: bool,
    },
}

impl From<Node> for Knowledge {
    fn from(node: Node) -> Self {
        let mut conditions = node
            .status
            .and_then(|status| status.conditions)
            .into_iter()
            .flatten();
        Self::Seen {
            ready: conditions
                .find(|condition| condition.type_ == "Ready")
                .map_or_else(|| "Unknown".to_owned(), |it| it.status),
            cordoned: node
                .spec
                .and_then(|spec| spec.unschedulable)
                .unwrap_or_default(),
        }
    }
}

/// Follows the node for as long as the process lives. A failure changes nothing of what is known.
pub fn watch(client: kube::Client, name: &str) -> watch::Receiver<Knowledge> {
    let (known, receiver) = watch::channel(Knowledge::default());
    // A short watch is also how a connection that died silently gets noticed.
    let config = watcher::Config::default()
        .fields(&format!("metadata.name={name}"))
        .timeout(60);
    let mut events = watcher::watcher(kube::Api::<Node>::all(client), config)
        .default_backoff()
        .boxed();
    tokio::spawn(async move {
        let mut listed = None;
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed = None,
                Ok(Event::InitApply(node)) => listed = Some(node.into()),
                Ok(Event::InitDone) => {
                    drop(known.send_replace(listed.take().unwrap_or(Knowledge::Absent)))
                }
                Ok(Event::Apply(node)) => drop(known.send_replace(node.into())),
                Ok(Event::Delete(_)) => drop(known.send_replace(Knowledge::Absent)),
                Err(error) => eprintln!(
                    "cannot watch the node, so answering from what was last seen: {error}"
                ),
            }
        }
    });
    receiver
}
