//! Planning on the value tree: defaults, replacement and which outputs become unknown.

use crate::schema::Block;
use crate::{Field, Path, Resource, State, Value};
use std::collections::BTreeMap;

/// What a plan sees of a write-only argument that is still unknown.
pub const UNKNOWN_SECRET: &str = "unknown";

/// A plan that a resource may refine.
pub struct Plan<'a, R: Resource> {
    /// What exists; `None` for a create.
    pub prior: Option<&'a State<R>>,
    /// The new arguments, if all are known. A write-only one that is still unknown holds [`UNKNOWN_SECRET`].
    pub args: Option<&'a R::Args>,
    /// The new arguments, with each unknown one at its prior value: enough to refuse a bad change early.
    pub assumed: Option<&'a R::Args>,
    /// The planned values.
    pub draft: Draft<'a>,
}

/// The untyped side of a [`Plan`].
pub struct Draft<'a> {
    block: &'a Block,
    prior: &'a Value,
    planned: Value,
    outputs: BTreeMap<&'static str, Value>,
    replace: Vec<Path>,
}

impl Draft<'_> {
    /// Plans an output's value. If that differs from the prior one, the resource is updated.
    pub fn set(&mut self, output: &'static str, value: &impl Field) {
        self.outputs.insert(output, value.encode());
    }

    /// Plans an output as known only after apply, and so an update.
    pub fn defer(&mut self, output: &'static str) {
        self.outputs.insert(output, Value::Unknown);
    }

    /// Plans the values of these keys of a map as known only after apply. It has no other keys than were `set`.
    pub fn defer_values(&mut self, output: &'static str, keys: impl IntoIterator<Item = String>) {
        let map = self.outputs.entry(output);
        if let Value::Map(members) = map.or_insert_with(|| Value::Map(BTreeMap::new())) {
            members.extend(keys.into_iter().map(|key| (key, Value::Unknown)));
        }
    }

    /// Whether an argument or block differs from the prior one, or may.
    pub fn changes(&self, argument: &str) -> bool {
        self.planned.get(argument) != self.prior.get(argument)
    }

    /// Whether all of an argument or block is known.
    pub fn knows(&self, argument: &str) -> bool {
        self.planned.get(argument).is_known()
    }

    /// The planned value of an argument or block, which may have unknown parts.
    pub fn value(&self, argument: &str) -> &Value {
        self.planned.get(argument)
    }

    /// Whether any argument or block differs from the prior one, or may.
    pub fn changes_arguments(&self) -> bool {
        self.planned != *self.prior
    }

    /// Whether it plans no change so far, in an argument or an output.
    pub fn is_empty(&self) -> bool {
        let is_kept = |(name, value): (&&str, &Value)| self.prior.get(name) == value;
        !self.changes_arguments() && self.outputs.iter().all(is_kept)
    }

    /// Replaces the resource because of this argument, which must have changed.
    pub fn replace(&mut self, argument: &str) {
        self.replace.push(argument.into());
    }

    /// Lets an argument that usually replaces the resource change in place, unless it is unknown.
    pub fn spare(&mut self, argument: &str) {
        if argument
            .split('.')
            .fold(&self.planned, Value::get)
            .is_known()
        {
            self.replace.retain(|path| *path != argument.into());
        }
    }

    /// The arguments that replace the resource.
    pub fn replacing(&self) -> &[Path] {
        &self.replace
    }
}

impl<'a> Draft<'a> {
    /// Starts from the configuration, not from the CLI's proposal, which keeps the old value of an argument
    /// that was removed.
    pub(crate) fn new(block: &'a Block, prior: &'a Value, config: &Value) -> Self {
        let mut planned = config.clone();
        block.settle(&mut planned);

        for output in block.outputs() {
            planned.set(output.name, prior.get(output.name).clone());
        }
        let mut replace = Vec::new();
        if !prior.is_null() {
            find_replacements(block, prior, &planned, &Path::default(), &mut replace);
        }
        Self {
            block,
            prior,
            planned,
            outputs: BTreeMap::new(),
            replace,
        }
    }

    /// The planned state, and the arguments that force a replacement.
    pub(crate) fn finish(mut self) -> (Value, Vec<Path>) {
        for (name, value) in &self.outputs {
            self.planned.set(name, value.clone());
        }
        if self.planned != *self.prior {
            for output in self
                .block
                .outputs()
                .filter(|output| !self.outputs.contains_key(output.name))
            {
                let stays = output
                    .follows
                    .is_some_and(|arguments| !arguments.iter().any(|name| self.changes(name)));
                if !stays || self.prior.get(output.name).is_null() {
                    self.planned.set(output.name, Value::Unknown);
                }
            }
        }
        (self.planned, self.replace)
    }
}

/// Adds the paths of the `replace` arguments that differ. Repeated blocks are compared by position,
/// as the CLI compares them, so adding or removing one that sets such an argument replaces too.
fn find_replacements(
    block: &Block,
    prior: &Value,
    planned: &Value,
    at: &Path,
    found: &mut Vec<Path>,
) {
    for attribute in block
        .attributes
        .iter()
        .filter(|attribute| attribute.replace)
    {
        // An absent block stands for its defaults.
        let effective = |value: &Value| match value.get(attribute.name) {
            Value::Null => attribute.default.clone().unwrap_or_default(),
            set => set.clone(),
        };
        if effective(prior) != effective(planned) {
            found.push(at.clone().attribute(attribute.name));
        }
    }
    for nested in &block.blocks {
        let at = at.clone().attribute(nested.name);
        let (before, after) = (prior.get(nested.name), planned.get(nested.name));
        let mut inside = Vec::new();
        match (before, after) {
            _ if !nested.repeated => find_replacements(&nested.block, before, after, &at, found),
            (Value::List(old), Value::List(new)) if old.len() == new.len() => {
                for (index, (old, new)) in old.iter().zip(new).enumerate() {
                    find_replacements(&nested.block, old, new, &at.clone().index(index), found);
                }
            }
            // The list has another length or is unknown, so the path names all of it.
            _ => {
                let length = |list: &Value| {
                    if let Value::List(repeats) = list {
                        repeats.len()
                    } else {
                        1
                    }
                };
                for index in 0..length(before).max(length(after)) {
                    find_replacements(
                        &nested.block,
                        before.at(index),
                        after.at(index),
                        &at,
                        &mut inside,
                    );
                }
            }
        }
        if !inside.is_empty() {
            found.push(at);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Model;

    /// A server.
    #[derive(Model)]
    struct Server {
        #[tf(block)]
        disk: Vec<Disk>,
    }

    /// A disk.
    #[derive(Model)]
    struct Disk {
        /// Its label.
        label: String,
        /// Its storage class.
        #[tf(replace)]
        class: Option<String>,
    }

    fn server(disks: &[(&str, Option<&str>)]) -> Value {
        let disk = disks.iter().map(|&(label, class)| Disk {
            label: label.into(),
            class: class.map(Into::into),
        });
        Model::encode(&Server {
            disk: disk.collect(),
        })
    }

    fn plan(prior: &Value, config: &Value) -> (Value, Vec<Path>) {
        Draft::new(&Server::block(), prior, config).finish()
    }

    #[test]
    fn blocks_keep_their_configured_order() {
        let prior = server(&[("a", None), ("b", None)]);
        let config = server(&[("b", None), ("a", None)]);
        assert_eq!(plan(&prior, &config), (config, vec![]));
    }

    #[test]
    fn a_changed_replace_argument_in_a_block_replaces() {
        let prior = server(&[("a", None), ("b", Some("slow"))]);
        let config = server(&[("a", None), ("b", Some("fast"))]);
        let class = Path::from("disk").index(1).attribute("class");
        assert_eq!(plan(&prior, &config).1, [class]);
    }

    #[test]
    fn adding_or_removing_a_block_replaces_only_if_it_sets_a_replace_argument() {
        let one = server(&[("a", None)]);
        let with_class = server(&[("a", None), ("b", Some("fast"))]);
        assert_eq!(plan(&one, &with_class).1, [Path::from("disk")]);
        assert_eq!(plan(&with_class, &one).1, [Path::from("disk")]);
        assert_eq!(plan(&one, &server(&[("a", None), ("b", None)])).1, []);
    }
}
