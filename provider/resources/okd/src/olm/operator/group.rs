//! The namespace's one OperatorGroup, which all its operators share.

use super::Operator;
use super::package::Channel;
use crate::olm::GROUP;
use crate::olm::status::OperatorGroupStatus;
use harmony_kubernetes::{Object, ObjectRef};
use serde_json::{Value as Json, json};
use std::collections::BTreeSet;
use tfplugin::Diagnostic;

/// Namespaces, or `*` alone.
pub type Scope = BTreeSet<String>;

/// The same name for every operator, so that two creates at once cannot make two.
pub fn ours(namespace: &str) -> ObjectRef {
    GROUP.named(namespace, "harmony")
}

pub fn scope_of(group: &Json) -> Scope {
    let has_selector = group
        .at("/spec/selector")
        .as_object()
        .is_some_and(|selector| !selector.is_empty());
    let listed: Vec<String> = match group.items("/spec/targetNamespaces") {
        [] if has_selector => group.status::<OperatorGroupStatus>().namespaces,
        [] => return ["*".to_owned()].into(),
        listed => listed.iter().map(|name| name.text("").to_owned()).collect(),
    };
    let or_all = |name: String| {
        if name.is_empty() {
            "*".to_owned()
        } else {
            name
        }
    };
    listed.into_iter().map(or_all).collect()
}

pub fn set_scope(group: &mut Json, scope: &Scope) {
    group["spec"]["targetNamespaces"] = if scope.contains("*") {
        Json::Null
    } else {
        json!(scope)
    };
}

fn is_supported(scope: &Scope, namespace: &str, modes: &BTreeSet<String>) -> bool {
    let needed: &[&str] = match (scope.len(), scope.contains(namespace)) {
        _ if scope.contains("*") => &["AllNamespaces"],
        (0, _) => return false,
        (1, true) => &["OwnNamespace"],
        (1, false) => &["SingleNamespace"],
        (_, true) => &["MultiNamespace", "OwnNamespace"],
        (_, false) => &["MultiNamespace"],
    };
    needed.iter().all(|mode| modes.contains(*mode))
}

/// The scope to give our own group, or `None` if the existing one serves. If the operator `is_alone`
/// in the namespace, our group may change for it.
pub fn choose(
    operator: &Operator,
    groups: &[&Json],
    channel: &Channel,
    is_alone: bool,
) -> Result<Option<Scope>, Diagnostic> {
    let namespace = &**operator.namespace;
    let package = operator.package();
    let asked = operator.targets();
    let modes = &channel.modes;
    // The catalog gives only the modes of the channel's head.
    let are_certain = operator.pin().is_none() || operator.pin() == channel.head.as_ref();
    let fits = |scope: &Scope| !are_certain || is_supported(scope, namespace, modes);
    let supports = format!(
        "{package} supports {}",
        Vec::from_iter(modes.iter().cloned()).join(", ")
    );
    let usual = ["*", namespace].map(|name| Scope::from([name.to_owned()]));
    let wanted = asked.clone().or_else(|| {
        usual
            .into_iter()
            .find(|scope| is_supported(scope, namespace, modes))
    });
    let wanted = || {
        let refusal = || {
            Diagnostic::error(
                format!("{package} cannot watch these namespaces"),
                format!("{supports}. Set `target_namespaces` to fit."),
            )
        };
        wanted
            .filter(&fits)
            .ok_or_else(|| refusal().at("target_namespaces"))
    };
    match groups {
        [] => wanted().map(Some),
        [group]
            if fits(&scope_of(group))
                && asked.as_ref().is_none_or(|asked| *asked == scope_of(group)) =>
        {
            Ok(None)
        }
        [group] if is_alone && group.name() == ours(namespace).name => wanted().map(Some),
        [group] => {
            let why = asked.map_or(supports.clone(), |asked| {
                format!("`target_namespaces` is {asked:?}")
            });
            let detail = format!(
                "It targets {:?}, but {why}. A namespace can have only one, and others may depend on it.\n\nInstall the operator \
                 in a namespace of its own.",
                scope_of(group)
            );
            Err(Diagnostic::error(
                format!("OperatorGroup {namespace}/{} does not fit", group.name()),
                detail,
            )
            .at("namespace"))
        }
        _ => {
            let names: Vec<_> = groups.iter().map(|group| group.name()).collect();
            let detail = format!(
                "OLM installs nothing there. Delete all but one of: {}.",
                names.join(", ")
            );
            Err(Diagnostic::error(
                format!("Namespace {namespace} has several OperatorGroups"),
                detail,
            )
            .at("namespace"))
        }
    }
}
