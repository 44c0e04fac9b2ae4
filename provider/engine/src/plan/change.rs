//! A planned create or update, as a resource checks it.

use crate::objects::Texts;
use crate::{Definition, Prior};
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Draft, Field, Model, Value};

/// What [`Definition::check`] works with. Its new arguments have each unknown one at its prior value.
pub struct Change<'a, 'plan, D: Definition> {
    /// What exists; `None` for a create.
    pub prior: Option<&'a Prior<'a, D>>,
    /// The new common arguments.
    pub placement: &'a D::Placement,
    /// The stored facts, by site. A create has none.
    pub all_facts: &'a BTreeMap<String, D::Facts>,
    /// Whether all arguments are known.
    pub is_known: bool,
    /// Whether the update will discover other facts than the stored ones.
    pub has_outdated_facts: bool,
    /// Whether the new arguments are too incomplete to be read, so that the prior ones stand in.
    pub(super) has_no_arguments: bool,
    pub(super) draft: &'a mut Draft<'plan>,
    pub(super) warnings: Vec<Diagnostic>,
    /// The outputs whose values the resource has planned.
    pub(super) set_outputs: Vec<&'static str>,
    pub(super) site_texts: BTreeMap<String, Texts>,
    pub(super) are_objects_unknown: bool,
    /// The keys of the only objects that the unknown arguments affect, if the resource has said so.
    pub(super) unknown_objects: Option<Vec<String>>,
}

/// An update of a resource with one target.
pub struct Update<'a, D: Definition> {
    /// The arguments that were applied last.
    pub prior: &'a D,
    /// The stored facts.
    pub facts: &'a D::Facts,
}

impl<'a, D: Definition> Change<'a, '_, D> {
    /// `None` for a create.
    pub fn update(&self) -> Option<Update<'a, D>> {
        Some(Update {
            prior: &self.prior?.args.resource,
            facts: self.all_facts.values().next()?,
        })
    }

    /// Whether all of an argument or block is known.
    pub fn knows(&self, argument: &str) -> bool {
        !self.has_no_arguments && self.draft.knows(argument)
    }

    /// Whether an argument or block differs from the prior one, or may.
    pub fn changes(&self, argument: &str) -> bool {
        self.draft.changes(argument)
    }

    /// Whether any argument or block but these differs from the prior one, or may.
    pub fn changes_other_than(&self, arguments: &[&str]) -> bool {
        Self::any_other_than(arguments, |name| self.changes(name))
    }

    /// Whether `holds` is true of any argument or block other than these.
    fn any_other_than(arguments: &[&str], holds: impl Fn(&str) -> bool) -> bool {
        let block = crate::Args::<D>::block();
        let attributes = block.attributes.iter().map(|attribute| attribute.name);
        let mut names = attributes.chain(block.blocks.iter().map(|nested| nested.name));
        names.any(|name| !arguments.contains(&name) && holds(name))
    }

    /// The planned value of an argument or block, which may have unknown parts.
    pub fn value(&self, argument: &str) -> &Value {
        self.draft.value(argument)
    }

    /// Lets an argument that usually replaces the resource change in place, because its new value
    /// means what exists already.
    pub fn keep_in_place(&mut self, argument: &str) {
        if !self.has_no_arguments {
            self.draft.spare(argument);
        }
    }

    /// Replaces the resource because of this argument, which must have changed.
    pub fn replace(&mut self, argument: &str) {
        self.draft.replace(argument);
    }

    /// Plans an output's value. If that differs from the prior one, the resource is updated.
    pub fn set(&mut self, output: &'static str, value: &impl Field) {
        self.set_outputs.push(output);
        self.draft.set(output, value);
    }

    /// As [`Change::set`], for a value that follows from these arguments alone, once they are known.
    pub fn derive(&mut self, arguments: &[&str], output: &'static str, value: &impl Field) {
        if arguments.iter().all(|argument| self.knows(argument)) {
            self.set(output, value);
        }
    }

    /// Plans an output as known only after apply, and so an update.
    pub fn defer(&mut self, output: &'static str) {
        self.draft.defer(output);
    }

    /// As [`Change::defer`], for the values of a map whose keys are known.
    pub fn defer_values(&mut self, output: &'static str, keys: impl IntoIterator<Item = String>) {
        self.draft.defer_values(output, keys);
    }

    /// Plans these texts in `objects` in place of those that a site renders.
    pub fn set_site_texts(&mut self, site: &str, texts: Texts) {
        self.site_texts.insert(site.to_owned(), texts);
    }

    /// Plans `objects` as known only after apply.
    pub fn defer_objects(&mut self) {
        self.are_objects_unknown = true;
    }

    /// Says that `arguments` affect only the objects with these `keys`, and not which objects exist. If no other
    /// argument is unknown, the plan then shows the other objects, and not all of `objects` as unknown.
    pub fn confine_unknown(&mut self, arguments: &[&str], keys: Vec<String>) {
        if !self.is_known && !Self::any_other_than(arguments, |name| !self.knows(name)) {
            self.unknown_objects = Some(keys);
        }
    }

    /// Shows a warning.
    pub fn warn(&mut self, warning: Diagnostic) {
        self.warnings.push(warning);
    }
}
