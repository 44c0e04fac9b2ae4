//! What a manifest waits for.

use super::parse::Document;
use harmony_kubernetes::wait::{
    Admission, Condition, Diagnosed, Fleet, HasCondition, HasValue, JobCompletion, Rollout,
};
use harmony_kubernetes::{ObjectRef, kinds};
use serde_json::Value as Json;
use std::time::Duration;
use tfplugin::{Diagnostic, Model, Path};

const SCHEDULING_GRACE: Duration = Duration::from_secs(120);

/// Something to wait for in objects of the text. It takes the place of their usual wait.
#[derive(Model)]
#[tf(rule = one_test(condition, field, value))]
pub struct WaitFor {
    /// The objects' kind.
    kind: String,
    /// The object's name. Default: all of that kind.
    name: Option<String>,
    /// The type of a status condition, such as `Ready`.
    condition: Option<String>,
    /// Instead of a condition: a field, such as `status.phase` or `status.ingress.0.host`.
    field: Option<String>,
    /// The field's value, or the condition's status, which defaults to `True`.
    value: Option<String>,
}

fn one_test(
    condition: &Option<String>,
    field: &Option<String>,
    value: &Option<String>,
) -> Result<(), Diagnostic> {
    match (condition, field, value) {
        (Some(_), Some(_), _) | (None, None, _) => {
            Diagnostic::invalid("condition", "Set either `condition` or `field`.")
        }
        (None, Some(field), _)
            if field
                .split('.')
                .any(|part| part.is_empty() || part.contains(['[', '{', '$'])) =>
        {
            Diagnostic::invalid(
                "field",
                "Give names and indexes between dots, such as \"status.ingress.0.host\".",
            )
        }
        (None, Some(_), None) => {
            Diagnostic::invalid("value", "`field` needs the `value` to wait for.")
        }
        _ => Ok(()),
    }
}

impl WaitFor {
    fn is_about(&self, object: &ObjectRef) -> bool {
        self.kind == object.kind && self.name.as_ref().is_none_or(|name| *name == object.name)
    }

    fn condition(&self, object: ObjectRef) -> Box<dyn Condition> {
        let value = self.value.clone().unwrap_or_else(|| "True".to_owned());
        match &self.condition {
            Some(kind) => Box::new(HasCondition::with_status(object, kind, &value)),
            None => {
                let parts = self.field.iter().flat_map(|field| field.split('.'));
                let pointer = parts
                    .map(|part| format!("/{}", part.replace('~', "~0").replace('/', "~1")))
                    .collect();
                Box::new(HasValue {
                    object,
                    pointer,
                    value,
                })
            }
        }
    }
}

pub fn awaited_objects_exist(documents: &[Document], waits: &[WaitFor]) -> Result<(), Diagnostic> {
    match waits.iter().position(|wait| {
        !documents
            .iter()
            .any(|document| wait.is_about(&document.reference))
    }) {
        Some(index) => Diagnostic::invalid(
            Path::from("wait_for").index(index),
            "No object of the manifest has this kind and name.",
        ),
        None => Ok(()),
    }
}

pub fn conditions(object: &ObjectRef, body: &Json, waits: &[WaitFor]) -> Vec<Box<dyn Condition>> {
    let asked = waits.iter().filter(|wait| wait.is_about(object));
    let diagnosed = |wait: &WaitFor| {
        let asked = wait.condition(object.clone());
        match usual_condition(object, body) {
            Some(usual) => Box::new(Diagnosed { asked, usual }),
            None => asked,
        }
    };
    match Vec::from_iter(asked.map(diagnosed)) {
        none if none.is_empty() => Vec::from_iter(usual_condition(object, body)),
        asked => asked,
    }
}

fn usual_condition(object: &ObjectRef, body: &Json) -> Option<Box<dyn Condition>> {
    let subject = object.clone();
    Some(
        if body["spec"]["paused"] == true || body["spec"]["suspend"] == true {
            return None;
        } else if object.is(kinds::DEPLOYMENT) {
            Box::new(Rollout::new(subject, body, SCHEDULING_GRACE))
        } else if object.is(kinds::DAEMON_SET) || object.is(kinds::STATEFUL_SET) {
            Box::new(Fleet::new(subject, body, SCHEDULING_GRACE))
        } else if object.is(kinds::JOB) {
            Box::new(JobCompletion::new(subject, SCHEDULING_GRACE))
        } else if object.is(kinds::CRD) {
            Box::new(HasCondition::new(subject, "Established"))
        } else if object.is(kinds::ROUTE) {
            Box::new(Admission::of_route(subject))
        } else {
            return None;
        },
    )
}
