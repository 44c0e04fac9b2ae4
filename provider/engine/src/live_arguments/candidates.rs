//! The places in which two sets of arguments differ, and choosing among them.

use tfplugin::schema::{Attribute, Block};
use tfplugin::{Path, Value};

/// A live value for an argument, at any depth of blocks.
pub(super) struct Candidate {
    path: Path,
    value: Value,
}

pub(super) fn with<'a>(
    values: &Value,
    candidates: impl IntoIterator<Item = &'a Candidate>,
) -> Value {
    let mut values = values.clone();
    for candidate in candidates {
        values.replace(&candidate.path, candidate.value.clone());
    }
    values
}

/// Adds what the block at `path` has otherwise in `live` than in `written`. An argument that replaces
/// the resource is left out, since an edit by hand must not plan that.
pub(super) fn collect(
    block: &Block,
    path: &Path,
    written: &Value,
    live: &Value,
    all: &mut Vec<Candidate>,
) {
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
pub(super) fn only_needed<S: Ord>(
    mut candidates: Vec<Candidate>,
    score: impl Fn(&mut dyn Iterator<Item = &Candidate>) -> Option<S>,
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
