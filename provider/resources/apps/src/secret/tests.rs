use super::stored::Stored;
use super::{KubernetesSecret, values};
use harmony_engine::imported;
use harmony_kubernetes::fields::as_applied;
use serde_json::{Value as Json, json};

fn secret(mut arguments: Json) -> KubernetesSecret {
    (arguments["name"], arguments["namespace"]) = ("s".into(), "n".into());
    imported(&arguments).unwrap()
}

/// The Secret after an update from `prior` to `new`.
fn written(new: &Json, prior: Option<&Json>, live: &Json, peers: &[Json]) -> Json {
    let prior = prior.cloned().map(secret);
    let body = values::complete_body(&secret(new.clone()), prior.as_ref(), Stored(live), peers);
    as_applied(body.unwrap())
}

fn edited_by_hand(mut live: Json, key: &str) -> Json {
    live["data"][key] = "aGFuZA==".into();
    let ours = &mut live["metadata"]["managedFields"][0]["fieldsV1"]["f:data"];
    ours.as_object_mut().unwrap().remove(&format!("f:{key}"));
    live
}

#[test]
fn the_revision_changes_exactly_when_a_value_does() {
    let arguments = |version: u32, value: &str, generate: &[&str], generation: u32| json!({"data_wo_version": version, "data_wo": {"a": value}, "generate": generate, "generation": generation});
    let first = arguments(1, "x", &["k"], 1);
    let live = written(&first, None, &Json::Null, &[]);
    for (new, changes) in [
        (arguments(1, "x", &["k"], 1), false),
        (arguments(1, "unannounced", &["k"], 1), false),
        (arguments(2, "x", &["k"], 1), false),
        (arguments(2, "y", &["k"], 1), true),
        (arguments(1, "x", &["k", "l"], 1), true),
        (arguments(1, "x", &[], 1), true),
        (arguments(1, "x", &["k"], 2), true),
        (json!({"generate": ["k"]}), true),
    ] {
        let after = written(&new, Some(&first), &live, &[]);
        assert_eq!(after["data"] != live["data"], changes, "{new}");
        assert_eq!(
            Stored(&after).revision() != Stored(&live).revision(),
            changes
        );
    }
}

#[test]
fn a_generated_value_comes_from_a_peer_of_the_same_generation() {
    let (first, second) = (
        json!({"generate": ["k"]}),
        json!({"generate": ["k"], "generation": 2}),
    );
    let value = |secret: &Json| secret["data"]["k"].clone();
    let east = written(&first, None, &Json::Null, &[Json::Null]);
    let west = written(&first, None, &Json::Null, std::slice::from_ref(&east));
    assert_eq!(value(&west), value(&east));

    let rotated = written(&second, Some(&first), &east, std::slice::from_ref(&west));
    assert_ne!(value(&rotated), value(&east));
    let retried = written(&second, Some(&first), &rotated, &[]);
    let followed = written(&second, Some(&first), &west, std::slice::from_ref(&rotated));
    assert_eq!(
        [value(&retried), value(&followed)],
        [value(&rotated), value(&rotated)]
    );

    let edited = edited_by_hand(west, "k");
    let alone = written(&first, Some(&first), &edited, &[]);
    assert_eq!(value(&alone), value(&edited));
    assert_ne!(Stored(&alone).revision(), Stored(&edited).revision());
    let shared = written(
        &first,
        Some(&first),
        &edited,
        &[edited.clone(), east.clone()],
    );
    assert_eq!(value(&shared), value(&east));
}
