//! Waiting for a catalog.

use crate::olm::status::CatalogStatus;
use harmony_kubernetes::wait::{
    Condition, FAILURE_GRACE, PodDiagnoser, Progress, RelatedObjects, RelatedWatch,
};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::Value as Json;
use std::time::Duration;

/// OLM is connected to the catalog's current image.
pub struct Serving {
    catalog: ObjectRef,
    pods: PodDiagnoser,
}

impl Serving {
    pub fn new(catalog: ObjectRef) -> Self {
        Self {
            catalog,
            pods: PodDiagnoser::new(Duration::from_secs(120)),
        }
    }
}

impl Condition for Serving {
    fn subject(&self) -> &ObjectRef {
        &self.catalog
    }

    fn related(&self) -> Vec<RelatedWatch> {
        let ObjectRef {
            namespace, name, ..
        } = &self.catalog;
        let pods = RelatedWatch::labelled(
            kinds::POD.all(namespace),
            format!("olm.catalogSource={name}"),
        );
        vec![pods, kinds::EVENT.all(namespace).into()]
    }

    fn assess(&mut self, catalog: Option<&Json>, related: &RelatedObjects) -> Progress {
        self.pods.note_earlier_failures(related);
        let Some(catalog) = catalog else {
            return Progress::failed("It does not exist.", Duration::from_secs(10));
        };
        let status = CatalogStatus::of(catalog);
        if !status.reason.is_empty() {
            let detail = format!("{}: {}", status.reason, status.message);
            return Progress::failed(detail, FAILURE_GRACE);
        }
        // The status has no generation, so only the pods tell whether it is about this image.
        let image = catalog.text("/spec/image");
        let has_image = |pod: &&Json| {
            ["/spec/containers", "/spec/initContainers"]
                .iter()
                .any(|containers| !pod.item(containers, "image", image).is_null())
        };
        if !related.cannot_read(kinds::POD) && !image.is_empty() {
            let (current, old): (Vec<_>, Vec<_>) = related
                .of(kinds::POD)
                .filter(|pod| !pod.is_terminating())
                .partition(has_image);
            match self.pods.worst(current, related, false) {
                Some(Progress::Ready) if old.is_empty() => {}
                Some(Progress::Ready) | None => {
                    return Progress::unanswered(
                        "OLM has not moved to a pod with this image. Is its catalog operator running?",
                    );
                }
                Some(verdict) => return verdict,
            }
        }
        if status.is_connected() {
            return Progress::Ready;
        }
        let state = status.connection_state.last_observed_state;
        Progress::unanswered(format!("OLM is not connected to it. {state}"))
    }
}
