use super::*;

/// `object` with a UID, and a field set for each manager. Only ours has applied its fields.
fn stored(mut object: Json, sets: &[(&str, Json)]) -> Json {
    let entry = |(manager, fields): &(&str, Json)| {
        let operation = if *manager == MANAGER {
            "Apply"
        } else {
            "Update"
        };
        json!({"manager": manager, "operation": operation, "fieldsV1": fields})
    };
    object["metadata"] =
        json!({"uid": "1", "managedFields": Json::from_iter(sets.iter().map(entry))});
    object
}

/// The field set of a list `env` with these variables.
fn env_fields(names: &[&str]) -> Json {
    let element = |name: &&str| {
        (
            format!("k:{}", json!({"name": name})),
            json!({".": {}, "f:name": {}}),
        )
    };
    json!({"f:env": Json::from_iter(names.iter().map(element))})
}

fn env(names: &[&str]) -> Json {
    json!({"env": Json::from_iter(names.iter().map(|name| json!({"name": name})))})
}

fn baseline(desired: &Json, answer: &Json) -> Baseline {
    Baseline::of(desired, desired, answer, None).0
}

#[test]
fn a_respelled_value_is_no_drift_and_no_warning_until_someone_changes_it() {
    let desired = json!({"memory": "1024Mi", "policy": ""});
    let ours = [(MANAGER, json!({"f:memory": {}, "f:policy": {}}))];
    let answer = stored(
        json!({"memory": "1Gi", "policy": "Always", "other": 1}),
        &ours,
    );
    let (baseline, changed) = Baseline::of(&desired, &desired, &answer, None);
    assert!(changed.is_empty(), "{changed:?}");
    assert_eq!(project(&desired, &answer, Some(&baseline)), desired);

    let live = stored(json!({"memory": "1Gi", "policy": "Never"}), &ours);
    let expected = json!({"memory": "1024Mi", "policy": "Never"});
    assert_eq!(project(&desired, &live, Some(&baseline)), expected);
}

#[test]
fn a_change_by_admission_is_named_once_and_its_values_are_not_recorded() {
    let desired = json!({"spec": {"image": "original"}});
    let answer = stored(
        json!({"spec": {"image": "mirrored"}}),
        &[(MANAGER, json!({"f:spec": {"f:image": {}}}))],
    );
    let (first, changed) = Baseline::of(&desired, &desired, &answer, None);
    assert_eq!(changed, ["spec.image"]);
    assert_eq!(project(&desired, &answer, Some(&first)), desired);
    assert!(!first.to_note().contains("original") && !first.to_note().contains("mirrored"));
    assert!(
        Baseline::of(&desired, &desired, &answer, Some(&first))
            .1
            .is_empty()
    );
}

#[test]
fn text_that_only_looks_like_the_same_amount_is_drift() {
    let desired = json!({"size": "1000"});
    let baseline = baseline(
        &desired,
        &stored(desired.clone(), &[(MANAGER, json!({"f:size": {}}))]),
    );
    let live = stored(json!({"size": "1k"}), &[("kubectl", json!({"f:size": {}}))]);
    assert_eq!(
        project(&desired, &live, Some(&baseline)),
        json!({"size": "1k"})
    );
}

#[test]
fn an_added_key_is_drift_only_in_a_map_that_is_one_value() {
    let desired = json!({"selector": {"app": "a"}, "labels": {"app": "a"}});
    let ours = json!({"f:selector": {}, "f:labels": {"f:app": {}}});
    let baseline = baseline(&desired, &stored(desired.clone(), &[(MANAGER, ours)]));
    let wider = json!({"app": "a", "tier": "b"});
    let live = stored(
        json!({"selector": wider, "labels": wider}),
        &[
            (MANAGER, json!({"f:labels": {"f:app": {}}})),
            (
                "kubectl",
                json!({"f:selector": {}, "f:labels": {"f:tier": {}}}),
            ),
        ],
    );
    assert_eq!(
        project(&desired, &live, Some(&baseline)),
        json!({"selector": wider, "labels": {"app": "a"}})
    );
}

#[test]
fn the_order_of_our_elements_counts_and_the_elements_of_others_do_not() {
    let (desired, ours) = (env(&["A", "B"]), (MANAGER, env_fields(&["A", "B"])));
    let baseline = baseline(
        &desired,
        &stored(desired.clone(), std::slice::from_ref(&ours)),
    );
    let sets = [ours, ("injector", env_fields(&["X"]))];
    let seen = |names| project(&desired, &stored(env(names), &sets), Some(&baseline));
    assert_eq!(seen(&["A", "X", "B"]), desired);
    assert_eq!(seen(&["B", "X", "A"]), env(&["B", "A"]));
    assert_eq!(seen(&["B"]), env(&["B"]));
}

#[test]
fn what_a_failed_update_wrote_is_drift_but_no_edit_by_someone_else() {
    let desired = env(&["A"]);
    let baseline = baseline(
        &desired,
        &stored(desired.clone(), &[(MANAGER, env_fields(&["A"]))]),
    );
    let live = stored(env(&["A", "B"]), &[(MANAGER, env_fields(&["A", "B"]))]);
    assert_eq!(project(&desired, &live, Some(&baseline)), env(&["A", "B"]));
    assert_eq!(edited(&desired, &live, Some(&baseline), false), desired);
}

/// The field sets after a takeover, by manager. `None` if they need no change.
fn sets_after(takeover: &Takeover<'_>, desired: &Json, live: &Json) -> Option<Json> {
    let entries = managers_after(takeover, desired, live, None)?;
    let set = |entry: &Json| (entry.text("/manager").to_owned(), entry["fieldsV1"].clone());
    Some(entries.items("").iter().map(set).collect())
}

#[test]
fn a_field_that_must_be_absent_is_taken_from_whoever_has_it() {
    let desired = json!({"args": ["a"], "command": null});
    let live = stored(
        json!({"args": ["a"], "command": ["sh"], "tty": true}),
        &[
            (MANAGER, json!({"f:args": {}})),
            ("kubectl", json!({"f:command": {}, "f:tty": {}})),
        ],
    );
    assert_eq!(
        project(&desired, &live, None),
        json!({"args": ["a"], "command": ["sh"]})
    );
    let takeover = Takeover {
        before: &desired,
        removes_dropped: false,
        is_migration: false,
        refusal_has: &|_| false,
    };
    let expected = json!({MANAGER: {"f:args": {}, "f:command": {}}, "kubectl": {"f:tty": {}}});
    assert_eq!(sets_after(&takeover, &desired, &live), Some(expected));
}

#[test]
fn a_dropped_field_that_someone_has_set_since_is_taken_only_to_remove_it() {
    let (before, desired) = (json!({"image": "a", "replicas": 1}), json!({"image": "a"}));
    let live = stored(
        json!({"image": "a", "replicas": 6}),
        &[
            (MANAGER, json!({"f:image": {}})),
            ("kubectl", json!({"f:replicas": {}})),
        ],
    );
    let after = |removes_dropped| {
        sets_after(
            &Takeover {
                before: &before,
                removes_dropped,
                is_migration: false,
                refusal_has: &|_| false,
            },
            &desired,
            &live,
        )
    };
    assert_eq!(after(false), None);
    assert_eq!(
        after(true),
        Some(json!({MANAGER: {"f:image": {}, "f:replicas": {}}}))
    );
}

#[test]
fn a_first_write_takes_the_old_and_new_fields_but_no_others_and_none_of_a_controller() {
    let (before, desired) = (
        json!({"image": "a", "probe": 1, "replicas": 1}),
        json!({"image": "a"}),
    );
    let live = stored(
        json!({"image": "a", "probe": 1, "replicas": 6, "tty": true}),
        &[
            (
                "HashiCorp",
                json!({"f:image": {}, "f:probe": {}, "f:tty": {}}),
            ),
            ("kube-controller-manager", json!({"f:replicas": {}})),
        ],
    );
    let takeover = Takeover {
        before: &before,
        removes_dropped: false,
        is_migration: true,
        refusal_has: &|_| false,
    };
    let expected = json!({
        MANAGER: {"f:image": {}, "f:probe": {}},
        "HashiCorp": {"f:tty": {}},
        "kube-controller-manager": {"f:replicas": {}},
    });
    assert_eq!(sets_after(&takeover, &desired, &live), Some(expected));
}

#[test]
fn a_first_write_keeps_the_live_order_of_unchanged_elements() {
    let live = stored(env(&["B", "A"]), &[("kubectl", env_fields(&["A", "B"]))]);
    let (same, more) = (env(&["A", "B"]), env(&["A", "B", "C"]));
    assert_eq!(in_live_order(&same, &same, &live, None), env(&["B", "A"]));
    assert_eq!(in_live_order(&more, &same, &live, None), more);
}

#[test]
fn what_others_have_set_in_a_dropped_element_goes_with_it() {
    let (before, element) = (env(&["A", "B"]), r#"k:{"name":"B"}"#);
    let live = stored(
        json!({"env": [{"name": "A"}, {"name": "B", "value": "by hand"}]}),
        &[
            (MANAGER, env_fields(&["A", "B"])),
            ("kubectl", json!({"f:env": {element: {"f:value": {}}}})),
        ],
    );
    let takeover = Takeover {
        before: &before,
        removes_dropped: false,
        is_migration: false,
        refusal_has: &|_| false,
    };
    let mut ours = env_fields(&["A", "B"]);
    ours["f:env"][element]["f:value"] = json!({});
    assert_eq!(
        sets_after(&takeover, &env(&["A"]), &live),
        Some(json!({MANAGER: ours}))
    );
}
