//! `moved` from hashicorp/kubernetes.
//!
//! The first apply removes the fields that only the prior `content` has, so that must be what the user
//! had set. `kubernetes_manifest` stores exactly this. The state of a typed resource cannot tell it
//! from defaults, so there it comes from the fields that the old provider manages on the live object.

mod defaults;
mod managed;
mod source;

use super::Manifest;
use super::normal::without_bookkeeping;
use harmony_engine::objects::yaml;
use harmony_engine::{Args, ImportSite, Match, Mover, SourceObject, imported};
use harmony_kubernetes::backend::{MASKED, OnCluster};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::{Value as Json, json};
use source::{Origin, Source};
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, SourceState, async_trait};

/// The field manager of the typed resources, which the API server takes from their user agent.
const TYPED_MANAGER: &str = "HashiCorp";

pub struct FromKubernetesProvider;

#[async_trait]
impl Mover<Manifest> for FromKubernetesProvider {
    fn convert(&self, state: &SourceState) -> Result<(Args<Manifest>, SourceObject), Diagnostic> {
        let source = Source::read(state)?;
        let reference = source.reference()?;
        let object = SourceObject {
            title: reference.to_string(),
            has_uid: matches!(source.origin, Origin::Typed { .. }),
            details: json!(source),
        };
        Ok((arguments(&reference.skeleton(), None)?, object))
    }

    async fn find(
        &self,
        object: &SourceObject,
        site: &ImportSite<Manifest>,
    ) -> Result<Option<Match<Manifest>>, Diagnostic> {
        let source: Source =
            serde_json::from_value(object.details.clone()).map_err(Diagnostic::bug)?;
        let session = &site.backend.session;
        let reference = session.scoped(source.reference()?).await?;
        let Some(live) = session.get(&reference).await? else {
            return Ok(None);
        };
        let mut facts = BTreeMap::new();
        let mut body = match source.origin {
            Origin::Typed { uid } if uid == live.uid() => {
                let (mut body, mut atomic) = managed::fields_of(TYPED_MANAGER, &live);
                defaults::strip("", &mut body);
                atomic.retain(|(field, value)| defaults::stripped(field, value) != *value);
                if !atomic.is_empty() {
                    facts.insert(fact_key(&reference), json!(atomic).to_string());
                }
                body
            }
            Origin::Manifest {
                manifest,
                object,
                manager,
            } if managed::agrees(&manager, &live, &object) => manifest,
            _ => return Ok(None),
        };
        body["apiVersion"] = reference.api_version.as_str().into();
        body["kind"] = reference.kind.as_str().into();
        body["metadata"]["name"] = reference.name.as_str().into();
        if !reference.namespace.is_empty() {
            body["metadata"]["namespace"] = reference.namespace.as_str().into();
        }
        let is_masked = reference.is(kinds::SECRET) && mask_data(&mut body);
        Ok(Some(Match {
            uid: live.uid().to_owned(),
            args: arguments(&without_bookkeeping(&body), site.block.clone())?,
            facts,
            masked_argument: is_masked.then_some("content"),
        }))
    }
}

fn arguments(body: &Json, cluster: Option<String>) -> Result<Args<Manifest>, Diagnostic> {
    Ok(Args {
        resource: imported(&json!({"content": yaml(body)}))?,
        placement: OnCluster::named(cluster),
    })
}

/// The plan prints the prior `content`, so that keeps only the keys of a Secret. Tells whether it has any.
fn mask_data(secret: &mut Json) -> bool {
    let mut masked = serde_json::Map::new();
    for field in ["data", "stringData"] {
        if let Some(Json::Object(data)) = secret.as_object_mut().and_then(|it| it.remove(field)) {
            masked.extend(data.into_iter().map(|(key, _)| (key, MASKED.into())));
        }
    }
    let has_keys = !masked.is_empty();
    harmony_workload::put(secret, "stringData", masked);
    has_keys
}

fn fact_key(reference: &ObjectRef) -> String {
    format!("moved:{}", reference.key())
}

/// Gives a moved object its old spelling of each atomic value that the text has without the defaults.
///
/// An apply replaces such a value whole. Losing the `optional: false` that hashicorp/kubernetes puts in
/// every `secretKeyRef` would restart the pods, and a StatefulSet refuses any change to its claim templates.
pub fn with_old_spelling(
    reference: &ObjectRef,
    body: &Json,
    facts: &BTreeMap<String, String>,
) -> Json {
    let mut body = body.clone();
    let stored = facts.get(&fact_key(reference));
    if let Some(old) = stored.and_then(|it| serde_json::from_str::<Vec<(String, Json)>>(it).ok()) {
        respell(&mut body, &old);
    }
    body
}

fn respell(value: &mut Json, old: &[(String, Json)]) {
    match value {
        Json::Array(elements) => elements
            .iter_mut()
            .for_each(|element| respell(element, old)),
        Json::Object(members) => {
            for (field, member) in members {
                let is_same = |(name, before): &&(String, Json)| {
                    name == field
                        && defaults::stripped(field, before) == defaults::stripped(field, member)
                };
                match old.iter().find(is_same) {
                    Some((_, before)) => member.clone_from(before),
                    None => respell(member, old),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_atomic_value_keeps_its_old_spelling_until_it_really_changes() {
        let reference = kinds::DEPLOYMENT.named("shop", "web");
        let old = json!([{"configMapRef": {"name": "web", "optional": false}}]);
        let facts = [(fact_key(&reference), json!([["envFrom", old]]).to_string())].into();
        let render = |source: &Json| {
            let body = json!({"containers": [{"envFrom": [{"configMapRef": source}]}]});
            with_old_spelling(&reference, &body, &facts)["containers"][0]["envFrom"].take()
        };
        assert_eq!(render(&json!({"name": "web"})), old);
        for changed in [
            json!({"name": "other"}),
            json!({"name": "web", "optional": true}),
        ] {
            assert_eq!(render(&changed), json!([{"configMapRef": changed}]));
        }
    }
}
