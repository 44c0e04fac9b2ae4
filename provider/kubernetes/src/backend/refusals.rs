//! What controllers refuse of a resource's objects, for the warnings of a refresh.

use super::{Layout, Live, routes};
use crate::{Object, ObjectRef, kinds};
use serde_json::Value as Json;
use tfplugin::Diagnostic;

pub fn warnings(layout: &Layout, live: &Live) -> Vec<Diagnostic> {
    let others = layout
        .owned()
        .filter_map(|it| warning(&it.reference, live.get(&it.reference)));
    routes::warnings(layout, live)
        .into_iter()
        .chain(others)
        .collect()
}

fn warning(reference: &ObjectRef, object: &Json) -> Option<Diagnostic> {
    let (summary, condition) = if reference.is(kinds::DEPLOYMENT) {
        let refusal = Some(object.condition("ReplicaFailure")).filter(|it| it.is_true())?;
        (format!("The pods of {reference} are refused"), refusal)
    } else if reference.is(kinds::CERTIFICATE) {
        let failure = Some(object.current_condition("Issuing")).filter(|it| it.is_false());
        let unready = Some(object.current_condition("Ready")).filter(|it| it.is_false());
        (
            format!("cert-manager has not issued {reference}"),
            failure.or(unready)?,
        )
    } else {
        return None;
    };
    Some(Diagnostic::warning(summary, condition.explanation()))
}
