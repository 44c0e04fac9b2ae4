//! Identity and `terraform query`, for both resources. A registry lists only what has a tag.

use crate::{Cx, READ_TIMEOUT, limits};
use harmony_registry::{Manifest, Repository};
use tfplugin::schema::{Attribute, Block};
use tfplugin::{Diagnostic, Listed, Value};

const ID: &str = "id";
const REPOSITORY: &str = "repository";

fn required(name: &'static str, description: &str) -> Vec<Attribute> {
    vec![Attribute {
        required: true,
        ..Attribute::of::<String>(name, description)
    }]
}

pub fn identity_block(description: &str) -> Block {
    Block {
        attributes: required(ID, description),
        ..Block::default()
    }
}

/// The `id` in a state or an identity, if it is known.
pub fn id_in(value: &Value) -> Option<&str> {
    match value.get(ID) {
        Value::String(id) => Some(id),
        _ => None,
    }
}

pub fn identity(id: &str) -> Value {
    Value::Map([(ID.to_owned(), id.into())].into())
}

pub fn listed(id: String) -> Listed {
    Listed {
        identity: identity(&id),
        display_name: id,
    }
}

/// `finds` and `repository` are for the reference page.
pub fn filter_block(finds: &str, repository: &str) -> Block {
    Block {
        description: format!(
            "Finds {finds}.\n\nIt runs in [`terraform query`](../guides/import.md#finding-what-harmony-made)."
        ),
        attributes: required(REPOSITORY, repository),
        blocks: Vec::new(),
    }
}

/// `None` while it is unknown.
pub fn repository_in(filter: &Value) -> Result<Option<Repository>, Diagnostic> {
    let invalid = |detail: String| Diagnostic::error("Invalid repository", detail).at(REPOSITORY);
    match filter.get(REPOSITORY) {
        Value::Unknown => Ok(None),
        Value::String(text) => {
            let parsed = text.trim_start_matches("oci://").parse::<Repository>();
            parsed.map(Some).map_err(|it| invalid(it.to_string()))
        }
        _ => Err(invalid("Set it in the list's `config`.".to_owned())),
    }
}

/// Each tag of the filter's repository whose manifest has a config of one of these types.
pub async fn tagged(
    cx: &Cx,
    filter: &Value,
    config_types: &[&str],
) -> Result<Vec<(Repository, String, Manifest)>, Diagnostic> {
    let Some(repository) = repository_in(filter)? else {
        return Ok(Vec::new());
    };
    let client = cx
        .provider
        .connect(&repository, limits(cx, 10 * READ_TIMEOUT));
    let (client, mut found) = (client.await?, Vec::new());
    for tag in client.tags().await? {
        if let Some(manifest) = client.manifest(&tag).await?
            && config_types
                .iter()
                .any(|it| manifest.json()["config"]["mediaType"] == *it)
        {
            found.push((repository.clone(), tag, manifest));
        }
    }
    found.sort_by(|a, b| a.1.cmp(&b.1));
    Ok(found)
}
