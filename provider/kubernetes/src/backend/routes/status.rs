//! Whether a resource's routes serve, as a refresh sees it.

use super::is_route;
use crate::backend::{Error, Layout, Live};
use crate::wait::{Admission, Cause, Condition, Progress, RelatedObjects, RelatedWatch, Router};
use crate::{Object, ObjectRef, SCC_GROUP, Session, kinds};
use serde_json::Value as Json;
use tfplugin::Diagnostic;

/// OKD copies an Ingress's labels to the Route when it makes that. These never change.
const STABLE_LABELS: [&str; 2] = ["app.kubernetes.io/name", "app.kubernetes.io/instance"];

impl Live {
    /// Reads what the admission of each `wanted` route shows in: its Gateway, or the Route that OKD has made of it.
    pub(in crate::backend) async fn read_routers(
        &mut self,
        session: &Session,
        wanted: impl Fn(&ObjectRef) -> bool,
    ) -> Result<(), Error> {
        for (reference, route) in self
            .objects
            .iter()
            .filter(|(it, _)| is_route(it) && wanted(it))
        {
            let on_okd = reference.is(kinds::INGRESS) && session.serves_group(SCC_GROUP).await?;
            let admission = Admission::new(reference.clone(), route, on_okd);
            let mut related = RelatedObjects::default();
            if let Router::OkdForIngress(_) = admission.router {
                related = session
                    .list_related(vec![routes_of(reference, route)])
                    .await?;
                if related.cannot_read(kinds::ROUTE) {
                    continue;
                }
            }
            // One short list is enough for an Ingress that serves.
            if !admission.router.is_okd() || admission.verdict(route, &related) != Progress::Ready {
                related = session.list_related(admission.related()).await?;
            }
            self.routers.insert(reference.clone(), (admission, related));
        }
        Ok(())
    }

    /// An Ingress counts as admitted unless OKD's router is known to serve it.
    pub(super) fn admission(&self, reference: &ObjectRef) -> Progress {
        let route = self.get(reference);
        match self.routers.get(reference) {
            Some((admission, related)) => admission.verdict(route, related),
            None => Admission::new(reference.clone(), route, false)
                .verdict(route, &RelatedObjects::default()),
        }
    }

    /// Whether the route exists, and its router has admitted it.
    pub fn is_admitted(&self, route: &ObjectRef) -> bool {
        self.admission(route) == Progress::Ready
    }
}

fn routes_of(reference: &ObjectRef, ingress: &Json) -> RelatedWatch {
    let present = STABLE_LABELS
        .iter()
        .filter(|key| !ingress.label(key).is_empty());
    let labels: Vec<_> = present
        .map(|key| format!("{key}={}", ingress.label(key)))
        .collect();
    RelatedWatch::labelled(kinds::ROUTE.all(&reference.namespace), labels.join(","))
}

/// A warning for each route that its router refuses.
pub fn warnings(layout: &Layout, live: &Live) -> Vec<Diagnostic> {
    let routes = layout
        .owned()
        .map(|it| &it.reference)
        .filter(|it| is_route(it) && live.has(it));
    let warning = |route: &ObjectRef| match live.admission(route) {
        Progress::Stuck(report, _) if report.cause != Cause::Unanswered => {
            Some(Diagnostic::warning(
                format!("{route} is refused, and does not serve"),
                report.detail,
            ))
        }
        _ => None,
    };
    routes.filter_map(warning).collect()
}
