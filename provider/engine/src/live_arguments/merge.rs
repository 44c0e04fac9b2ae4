//! Joining planned arguments with what someone has changed since the plan.

use tfplugin::Value;

/// `planned`, with the `live` value in each part that it leaves as it is `stored`.
pub(super) fn with_edits(planned: &Value, stored: &Value, live: &Value) -> Value {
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
