//! Resource identity, which is the import id as attributes. It changes when the id does.

use crate::resource::{BlockOf, noun};
use crate::{BackendOf, ConnectionBlock, Placement, Search, Searchable};
use tfplugin::schema::{Attribute, Block};
use tfplugin::{Diagnostic, Field, Value};

/// The attribute that has the provider's block, or that of each site. Only clusters can be sites.
fn targets_attribute<D: Searchable>() -> &'static str {
    if D::Placement::HAS_SITES {
        "clusters"
    } else {
        noun::<D>()
    }
}

pub(crate) fn schema<D: Searchable>() -> Block {
    let (name, block) = (targets_attribute::<D>(), BlockOf::<D>::BLOCK);
    let targets = if D::Placement::HAS_SITES {
        let description = format!("The name of the provider's `{block}` block for each site.");
        Attribute {
            required: true,
            ..Attribute::of::<Vec<String>>(name, &description)
        }
    } else {
        let description = format!("The name of one of the provider's `{block}` blocks.");
        Attribute::of::<Option<String>>(name, &description)
    };
    let parts = BackendOf::<D>::name_parts(&D::TYPE)
        .iter()
        .map(|part| Attribute {
            required: part.is_required,
            ..Attribute::of::<String>(part.attribute, part.description)
        });
    Block {
        attributes: [targets].into_iter().chain(parts).collect(),
        ..Block::default()
    }
}

/// The identity of the resource with this name on these blocks.
pub(crate) fn encode<D: Searchable>(mut blocks: Vec<Option<String>>, name: &str) -> Option<Value> {
    blocks.sort();
    let targets = if D::Placement::HAS_SITES {
        blocks.encode()
    } else {
        blocks.first()?.encode()
    };
    let values = BackendOf::<D>::split_name(&D::TYPE, name)?;
    let parts = BackendOf::<D>::name_parts(&D::TYPE).iter().zip(values);
    let parts = parts.map(|(part, value)| {
        let value = Some(value).filter(|value| !value.is_empty());
        (part.attribute.to_owned(), value.encode())
    });
    let targets = (targets_attribute::<D>().to_owned(), targets);
    Some(Value::Map(parts.chain([targets]).collect()))
}

/// The identity of the instance with this state, if its id is known.
pub(crate) fn of_state<D: Searchable>(state: &Value) -> Option<Value> {
    let (blocks, name) = D::Placement::parse_id(&D::TYPE, &text(state.get("id"))?).ok()?;
    encode::<D>(blocks, &name)
}

/// The inverse of [`encode`], for an identity that a user wrote.
pub(crate) fn decode<D: Searchable>(
    identity: &Value,
) -> Result<(Vec<Option<String>>, String), Diagnostic> {
    let invalid = |detail: String| Diagnostic::error("Invalid identity", detail);
    let attribute = targets_attribute::<D>();
    let blocks: Vec<_> = match identity.get(attribute) {
        Value::List(blocks) => blocks.iter().map(text).collect(),
        block => vec![text(block)],
    };
    if D::Placement::HAS_SITES && (blocks.is_empty() || blocks.contains(&None)) {
        let noun = noun::<D>();
        return Err(invalid(format!(
            "`{attribute}` must name the {noun} of each site."
        )));
    }
    let (mut values, mut shown) = (Vec::new(), Vec::new());
    for part in BackendOf::<D>::name_parts(&D::TYPE) {
        let value = text(identity.get(part.attribute)).unwrap_or_default();
        if part.is_required && value.is_empty() {
            return Err(invalid(format!(
                "`{}` must be set, and not empty.",
                part.attribute
            )));
        }
        shown.push(format!("{} = {value:?}", part.attribute));
        values.push(value);
    }
    let present = values.iter().filter(|value| !value.is_empty());
    let name = Vec::from_iter(present.cloned()).join("/");
    // A slash in a value would make the name that of another resource.
    if BackendOf::<D>::split_name(&D::TYPE, &name) != Some(values) {
        let shown = shown.join(", ");
        return Err(invalid(format!("No {} can have {shown}.", D::TYPE.name)));
    }
    Ok((blocks, name))
}

/// The text of a value that is neither null nor unknown.
pub(crate) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        _ => None,
    }
}
