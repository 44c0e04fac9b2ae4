//! From live objects back to text.

use super::normal::without_bookkeeping;
use harmony_engine::objects::yaml;
use harmony_kubernetes::backend::Live;
use harmony_kubernetes::{Object, ObjectRef, fields};
use serde_json::{Value as Json, json};
use tfplugin::Diagnostic;

/// What someone chose of an object: the fields that harmony applied, else what kubectl did, else all of it.
fn chosen(reference: &ObjectRef, object: &Json) -> Json {
    let by_kubectl =
        serde_json::from_str(object.annotation("kubectl.kubernetes.io/last-applied-configuration"));
    let mut body = without_bookkeeping(&match by_kubectl {
        _ if !fields::applied(object).is_null() => {
            fields::project(&reference.skeleton(), object, None)
        }
        Ok(applied @ Json::Object(_)) if applied.get("stringData").is_none() => {
            fields::project(&fields::stated(&applied), object, None)
        }
        _ => object.clone(),
    });
    harmony_workload::put(
        &mut body["metadata"],
        "namespace",
        Some(&reference.namespace).filter(|it| !it.is_empty()),
    );
    body
}

/// The `named` objects come first, since the first gives the manifest its id.
pub fn arguments(named: &[ObjectRef], live: &Live) -> Result<Json, Diagnostic> {
    let is_it = |name: &ObjectRef, found: &ObjectRef| {
        name == found
            || *found
                == ObjectRef {
                    namespace: String::new(),
                    ..name.clone()
                }
    };
    if let Some(missing) = named
        .iter()
        .find(|name| !live.objects.keys().any(|found| is_it(name, found)))
    {
        live.needed(missing)?;
    }
    let mut objects: Vec<_> = live.objects.iter().collect();
    objects.sort_by_key(|(found, _)| {
        named
            .iter()
            .position(|name| is_it(name, found))
            .unwrap_or(usize::MAX)
    });
    let documents: Vec<_> = objects
        .into_iter()
        .map(|(reference, object)| yaml(&chosen(reference, object)))
        .collect();
    let namespace = named
        .first()
        .map(|first| &first.namespace)
        .filter(|namespace| !namespace.is_empty());
    Ok(json!({"content": documents.join("---\n"), "namespace": namespace}))
}
