//! Arguments that stand for a value which someone else has changed. A refresh reports the live value in
//! them, which is what lets `ignore_changes` keep it.

use crate::backend::Layout;
use crate::imported::{from_json, to_json};
use crate::objects::{self, Texts};
use crate::private::Private;
use crate::site::Desired;
use crate::{Args, Definition, Placement, Run, Site};
use serde_json::Value as Json;
use std::collections::BTreeMap;
use tfplugin::schema::{Attribute, Block};
use tfplugin::{Model, Path, Value};

/// A live value for an argument, at any depth of blocks.
struct Candidate {
    path: Path,
    value: Value,
}

fn with<'a>(values: &Value, candidates: impl IntoIterator<Item = &'a Candidate>) -> Value {
    let mut values = values.clone();
    for candidate in candidates {
        values.replace(&candidate.path, candidate.value.clone());
    }
    values
}

/// Adds what the block at `path` has otherwise in `live` than in `written`. An argument that replaces
/// the resource is left out, since an edit by hand must not plan that.
fn collect(block: &Block, path: &Path, written: &Value, live: &Value, all: &mut Vec<Candidate>) {
    let candidate = |name| Candidate {
        path: path.clone().attribute(name),
        value: live.get(name).clone(),
    };
    let differs = |it: &&Attribute| {
        !it.replace && !it.write_only && written.get(it.name) != live.get(it.name)
    };
    all.extend(
        block
            .attributes
            .iter()
            .filter(differs)
            .map(|it| candidate(it.name)),
    );
    for nested in &block.blocks {
        let (written, live) = (written.get(nested.name), live.get(nested.name));
        let path = path.clone().attribute(nested.name);
        let replaces = |it: &Attribute| {
            let is_default = |value: &Value| value.is_null() || it.default.as_ref() == Some(value);
            let (written, live) = (written.get(it.name), live.get(it.name));
            it.replace && !(is_default(written) && is_default(live))
        };
        match (written, live) {
            _ if written == live => {}
            (Value::Map(_), Value::Map(_)) => collect(&nested.block, &path, written, live, all),
            (Value::List(written), Value::List(live)) if written.len() == live.len() => {
                for (index, (written, live)) in written.iter().zip(live).enumerate() {
                    collect(
                        &nested.block,
                        &path.clone().index(index),
                        written,
                        live,
                        all,
                    );
                }
            }
            _ if nested.block.attributes.iter().any(replaces) => {}
            _ => all.push(candidate(nested.name)),
        }
    }
}

/// Drops each of `candidates` without which the `score` is no lower. It tries long runs of them first,
/// since few are needed and each trial costs a render.
fn only_needed(
    mut candidates: Vec<Candidate>,
    score: impl Fn(&mut dyn Iterator<Item = &Candidate>) -> Option<usize>,
) -> Option<Vec<Candidate>> {
    let mut best = score(&mut candidates.iter())?;
    let mut length = candidates.len();
    while length > 0 {
        for start in (0..candidates.len()).step_by(length).rev() {
            let end = candidates.len().min(start + length);
            let mut rest = candidates[..start].iter().chain(&candidates[end..]);
            if let Some(without) = score(&mut rest).filter(|it| *it >= best) {
                best = without;
                candidates.drain(start..end);
            }
        }
        length /= 2;
    }
    Some(candidates)
}

/// How many of the fields in which `seen` differs from `written` are as in `trial`.
fn accounted_for(seen: &Json, written: &Json, trial: &Json) -> usize {
    match (seen, trial) {
        _ if seen == written => 0,
        (Json::Object(_), Json::Object(_)) => {
            let keys = [seen, written].map(|it| it.as_object().into_iter().flatten());
            let keys = keys.into_iter().flatten().map(|(key, _)| key);
            keys.map(|key| accounted_for(&seen[key], &written[key], &trial[key]))
                .sum()
        }
        (Json::Array(elements), Json::Array(tried)) if elements.len() == tried.len() => (0
            ..elements.len())
            .map(|i| accounted_for(&seen[i], &written[i], &trial[i]))
            .sum(),
        _ => usize::from(seen == trial),
    }
}

/// Whether each field of `seen` is as in one of the two renders.
fn is_mix_of(seen: &Json, one: &Json, other: &Json) -> bool {
    match seen {
        _ if seen == one || seen == other => true,
        Json::Object(_) => {
            let keys = [seen, one, other].map(|it| it.as_object().into_iter().flatten());
            let mut keys = keys.into_iter().flatten().map(|(key, _)| key);
            keys.all(|key| is_mix_of(&seen[key], &one[key], &other[key]))
        }
        Json::Array(elements) => {
            let has_length = |it: &Json| it.as_array().map(Vec::len) == Some(elements.len());
            has_length(one)
                && has_length(other)
                && (0..elements.len()).all(|i| is_mix_of(&seen[i], &one[i], &other[i]))
        }
        _ => false,
    }
}

fn as_json(texts: &Texts) -> Json {
    let parsed = texts.iter().map(|(key, text)| (key, objects::parse(text)));
    parsed.collect()
}

/// Whether the `stored` texts differ from the `planned` ones only by what follows from an ignored value,
/// as a model's strategy follows from its replicas. That alone is no reason for an update.
pub(crate) fn only_follows(stored: &Texts, written: &Texts, planned: &Texts) -> bool {
    is_mix_of(&as_json(stored), &as_json(written), &as_json(planned))
}

/// `planned`, with the `live` value in each part that it leaves as it is `stored`.
pub(crate) fn with_edits(planned: &Value, stored: &Value, live: &Value) -> Value {
    match (planned, stored, live) {
        _ if planned == stored => live.clone(),
        (Value::Map(members), Value::Map(_), Value::Map(live_members)) => {
            let member = |name: &String| {
                let value = with_edits(planned.get(name), stored.get(name), live.get(name));
                let is_removed = value.is_null() && !live_members.contains_key(name);
                (!is_removed).then(|| (name.clone(), value))
            };
            Value::Map(members.keys().filter_map(member).collect())
        }
        // Repeated blocks may have been reordered, and only a name tells which is which.
        (Value::List(blocks), ..) => {
            let block =
                |planned: &Value| match (same_block(planned, stored), same_block(planned, live)) {
                    (Some(stored), Some(live)) => with_edits(planned, stored, live),
                    _ => planned.clone(),
                };
            Value::List(blocks.iter().map(block).collect())
        }
        _ => planned.clone(),
    }
}

/// The one of `blocks` that has the name of `block`.
fn same_block<'a>(block: &Value, blocks: &'a Value) -> Option<&'a Value> {
    let (name, Value::List(blocks)) = (block.get("name"), blocks) else {
        return None;
    };
    let mut named = blocks
        .iter()
        .filter(|it| !name.is_null() && it.get("name") == name);
    named.next().filter(|_| named.next().is_none())
}

impl Private {
    /// The state's `values`, with each argument as it was last written.
    pub(crate) fn as_written(&self, values: &Value) -> Value {
        let mut values = values.clone();
        for (argument, value) in &self.written_arguments {
            values.set(argument, from_json(value));
        }
        values
    }

    /// Notes that `written` was written, while the state has `stored`.
    pub(crate) fn note_arguments(&mut self, written: &Value, stored: &Value) {
        self.written_arguments.clear();
        if let Value::Map(arguments) = written {
            let differing = arguments
                .iter()
                .filter(|(name, value)| stored.get(name) != *value);
            self.written_arguments
                .extend(differing.map(|(name, value)| (name.clone(), to_json(value))));
        }
    }
}

impl<D: Definition> Run<'_, D> {
    /// The `values` of `args`, with the live value in each argument that someone else has changed.
    /// `None` if there is none. `args` are the stored ones, from which an update has rendered `before`.
    pub(crate) fn live_arguments(
        &self,
        args: &Args<D>,
        values: &Value,
        private: &Private,
    ) -> Option<Value> {
        let mut answering = self
            .sites
            .iter()
            .filter(|it| it.backend.is_ok() && !it.is_lost);
        answering.find_map(|site| site.live_arguments(args, values, private, &self.all_facts()))
    }
}

impl<D: Definition> Site<D> {
    fn live_arguments(
        &self,
        args: &Args<D>,
        values: &Value,
        private: &Private,
        all_facts: &BTreeMap<String, D::Facts>,
    ) -> Option<Value> {
        let (layout, key) = (
            &self.before.as_ref().unwrap_or(&self.desired).layout,
            &private.mask_key,
        );
        let edited = layout.edited(
            &self.live,
            &self.written,
            key,
            !private.is_update_unfinished,
        )?;
        let block = Args::<D>::block();
        let own = args.resource.arguments_of(&edited);
        let mut live = Value::merged([
            values.clone(),
            own.as_ref().map(Model::encode).unwrap_or_default(),
            args.placement.arguments_of(&edited),
        ]);
        block.spell_as_configured(&mut live);

        // The objects do not show every argument, and spell some in their own way. So a candidate is
        // kept only if, without it, the arguments account for less of the drift.
        let seen = as_json(&layout.compare(&self.live, &self.written, key));
        let written = as_json(&layout.planned(key));
        let mut candidates = Vec::new();
        collect(&block, &Path::default(), values, &live, &mut candidates);
        let kept = only_needed(candidates, |candidates| {
            let args = Args::<D>::from_stored(&with(values, candidates)).ok()?;
            let trial = Desired::render(&args, &self.name, all_facts, &self.record);
            let trial = as_json(&trial.layout.planned(key));
            Some(accounted_for(&seen, &written, &trial))
        })?;
        (!kept.is_empty()).then(|| with(values, &kept))
    }
}
