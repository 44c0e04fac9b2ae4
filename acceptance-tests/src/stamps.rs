//! The labels and annotations that the provider keeps on Kubernetes objects.

use serde_json::{Value, json};

use crate::text;

/// Label: the owner id.
pub const OWNER: &str = "terraform-provider-harmony/owner";
/// Annotation: the create has not succeeded yet.
pub const UNFINISHED: &str = "terraform-provider-harmony/unfinished";
/// Annotation on an object that holds data: `deletion_protection`, as `"true"` or `"false"`.
pub const PROTECTED: &str = "terraform-provider-harmony/protected";
/// Annotation on a failover's Cluster: the site's `generation`.
pub const GENERATION: &str = "terraform-provider-harmony/generation";

/// An object's owner id; empty if it has none.
pub fn owner_of(object: &Value) -> &str {
    text(&object["metadata"]["labels"][OWNER])
}

/// A merge patch that sets an annotation, or with `None` removes it.
pub fn annotate(key: &str, value: Option<&str>) -> Value {
    json!({ "metadata": { "annotations": { key: value } } })
}
