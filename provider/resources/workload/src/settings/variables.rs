//! `env_from_secrets`, `secret_env` and `derived_env`.

use super::{PodSettings, append};
use crate::pod::{from_literal, secret_variable};
use harmony_kubernetes::Object;
use harmony_kubernetes::names::EnvName;
use harmony_kubernetes::types::{DataKey, Environment, ObjectName};
use serde_json::{Value as Json, json};
use std::collections::BTreeSet;
use tfplugin::{Diagnostic, Model, Parsed, Path};

/// An environment variable from an existing Secret in the namespace.
#[derive(Model)]
pub struct SecretVariable {
    /// The variable's name.
    pub name: Parsed<EnvName>,
    /// The Secret's name.
    pub secret: ObjectName,
    /// The key in it.
    pub key: DataKey,
}

/// The names that the kubelet looks up in a value.
fn references(value: &str) -> impl Iterator<Item = &str> {
    let starts = value.split("$$").flat_map(|part| part.split("$(").skip(1));
    starts.filter_map(|rest| Some(rest.split_once(')')?.0))
}

impl PodSettings {
    /// The names in `secret_env` and `derived_env`, each with its argument.
    pub fn variable_names(&self) -> impl Iterator<Item = (&str, Path)> {
        let secret = self.secret_env.iter().enumerate().map(|(index, it)| {
            let argument = Path::from("secret_env").index(index).attribute("name");
            (&**it.name, argument)
        });
        let derived = self.derived_env.keys();
        secret.chain(derived.map(|name| (&***name, Path::from("derived_env").key(name))))
    }

    /// Refuses a variable that is set twice, and a reference that the kubelet would leave as text. `implied` are the
    /// names that the resource sets unless an argument does.
    pub fn check_variables(&self, env: &Environment, implied: &[&str]) -> Result<(), Diagnostic> {
        let mut names: BTreeSet<&str> = env.keys().map(|name| &***name).collect();
        for (name, argument) in self.variable_names() {
            if !names.insert(name) {
                return Diagnostic::invalid(argument, "That variable is set twice.");
            }
        }
        names.extend(implied);
        let knows_all_names = self.env_from_secrets.is_empty() && self.pod_patch.is_none();
        let is_derived = |name: &&str| self.derived_env.keys().any(|it| ***it == **name);
        for (name, value) in &self.derived_env {
            let unset = references(value).find(|it| knows_all_names && !names.contains(it));
            let detail = if references(value).next().is_none() {
                "It refers to no other variable as $(NAME). Put it in `env`.".to_owned()
            } else if let Some(other) = references(value).find(is_derived) {
                format!("{other} is in `derived_env` itself. Write out what it is built from.")
            } else if let Some(other) = unset {
                format!("No variable is called {other}. For the text itself, write $$({other}).")
            } else {
                continue;
            };
            return Diagnostic::invalid(Path::from("derived_env").key(name), detail);
        }
        Ok(())
    }
}

/// Derived variables come last, since the kubelet expands only what is defined earlier.
pub fn add(settings: &PodSettings, container: &mut Json) {
    let mut secrets: Vec<_> = settings.secret_env.iter().collect();
    secrets.sort_by_key(|variable| &variable.name);
    let secrets = secrets
        .into_iter()
        .map(|it| secret_variable(&it.name, &it.secret, &it.key));
    let derived = settings
        .derived_env
        .iter()
        .map(|(name, value)| json!({"name": name, "value": value, "valueFrom": null}));
    append(container, "env", secrets.chain(derived));
    let whole = settings.env_from_secrets.iter();
    append(
        container,
        "envFrom",
        whole.map(|name| json!({"secretRef": {"name": name}})),
    );
}

fn is_derived(variable: &&Json) -> bool {
    references(variable.text("/value")).next().is_some()
}

/// For an import: the name and value of each variable that belongs in `env`.
pub fn plain_variables(container: &Json) -> impl Iterator<Item = (&str, String)> {
    let all = container.items("/env").iter();
    all.filter(|it| it["valueFrom"].is_null() && !is_derived(it))
        .map(|it| (it.text("/name"), from_literal(&it["value"])))
}

/// The inverse of [`add`]. What the arguments cannot say, such as `optional` or a `prefix`, stays its owner's.
pub fn import(container: &Json, arguments: &mut Json) {
    let all = || container.items("/env").iter();
    let from_secret = |variable: &Json| {
        let source = variable["valueFrom"].get("secretKeyRef")?;
        let block =
            json!({"name": variable["name"], "secret": source["name"], "key": source["key"]});
        (source["optional"] != true).then_some(block)
    };
    arguments["secret_env"] = all().filter_map(from_secret).collect();
    arguments["derived_env"] = all()
        .filter(is_derived)
        .map(|it| (it.text("/name"), it.text("/value")))
        .collect();
    // To the server this list is one value, so it is taken whole or not at all.
    let whole_secret = |source: &Json| {
        let name = source.at("/secretRef/name");
        (*source == json!({"secretRef": {"name": name}})).then(|| name.clone())
    };
    let sources = container.items("/envFrom").iter();
    arguments["env_from_secrets"] = sources.map(whole_secret).collect::<Option<Json>>().into();
}

#[cfg(test)]
mod tests {
    #[test]
    fn references_are_those_that_the_kubelet_expands() {
        let found = |value| Vec::from_iter(super::references(value));
        assert_eq!(
            found("redis://:$(PASSWORD)@$(HOST)/0"),
            ["PASSWORD", "HOST"]
        );
        assert_eq!(found("$$(A) $$$(B) $C $(D"), ["B"]);
    }
}
