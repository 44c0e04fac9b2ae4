use super::*;
use serde_json::json;

fn pod(container: Json) -> Json {
    json!({"spec": {"containers": [container]}})
}

#[test]
fn defaults_additions_and_respelled_amounts_are_no_drift_and_cause_no_write() {
    let desired = pod(json!({
        "name": "app", "command": null, "resources": {"limits": {"cpu": "2000m", "memory": "8192Mi"}},
        "env": [{"name": "EMPTY", "value": ""}],
    }));
    let live = json!({"status": {}, "spec": {"dnsPolicy": "ClusterFirst", "containers": [
        {"name": "sidecar"},
        {"name": "app", "resources": {"limits": {"cpu": "2", "memory": "8Gi"}},
         "env": [{"name": "INJECTED", "value": "1"}, {"name": "EMPTY"}]},
    ]}});
    assert_eq!(project(&desired, &live), stated(&desired));
    assert_eq!(overlay(&live, &desired, &desired), live);
}

#[test]
fn a_missing_label_is_drift_even_if_its_value_is_empty() {
    let desired = json!({"labels": {"a": ""}, "nodeSelector": {"gpu": ""}});
    assert_eq!(project(&desired, &json!({})), json!({}));
    assert_eq!(overlay(&json!({}), &desired, &desired), desired);
}

#[test]
fn text_that_only_looks_like_an_amount_is_compared_as_text() {
    let (desired, live) = (json!({"data": {"n": "1000"}}), json!({"data": {"n": "1k"}}));
    assert_eq!(project(&desired, &live), live);
}

#[test]
fn an_added_argument_selector_key_or_forbidden_field_is_drift_and_is_removed() {
    let desired = json!({"args": ["a"], "selector": {"app": "x"}, "command": null});
    let live =
        json!({"args": ["a", "b"], "selector": {"app": "x", "tier": "y"}, "command": ["sh"]});
    assert_eq!(project(&desired, &live), live);
    assert_eq!(overlay(&live, &desired, &desired), stated(&desired));
}

#[test]
fn fields_left_by_a_failed_update_are_drift_but_stamps_are_not() {
    let desired = pod(json!({"name": "app", "env": [{"name": "A", "value": "1"}]}));
    let mut live = pod(
        json!({"name": "app", "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]}),
    );
    let shown = live.clone();
    let variable = json!({".": {}, "f:name": {}, "f:value": {}});
    let owner = format!("{STAMP_PREFIX}owner");
    live["metadata"] = json!({"labels": {&owner: "1"}, "managedFields": [{"manager": MANAGER, "operation": "Apply", "fieldsV1": {
        "f:metadata": {"f:labels": {format!("f:{owner}"): {}}},
        "f:spec": {"f:containers": {r#"k:{"name":"app"}"#: {"f:env": {r#"k:{"name":"B"}"#: variable}}}},
    }}]});
    assert_eq!(project(&desired, &live), shown);
    assert_eq!(overlay(&live, &desired, &desired)["spec"], desired["spec"]);
}

#[test]
fn what_left_the_configuration_goes_and_what_others_added_stays() {
    let before =
        json!({"labels": {"ours": "1"}, "env": [{"name": "OURS", "value": "1"}], "tls": {"a": 1}});
    let live = json!({
        "labels": {"ours": "edited", "theirs": "1"}, "tls": {"a": 1, "default": 2},
        "env": [{"name": "OURS", "value": "edited"}, {"name": "THEIRS"}],
    });
    assert_eq!(
        overlay(&live, &before, &json!({})),
        json!({"labels": {"theirs": "1"}, "env": [{"name": "THEIRS"}]})
    );
}

#[test]
fn a_zero_that_the_server_dropped_is_no_drift_but_one_that_someone_removed_is() {
    let desired = json!({"spec": {"hostNetwork": false, "automount": false, "rules": [{"group": "", "verb": "get"}]}});
    let ours = json!({"f:spec": {"f:hostNetwork": {}, "f:rules": {}}});
    let record = json!([{"manager": MANAGER, "operation": "Apply", "fieldsV1": ours}]);
    let live = json!({"metadata": {"managedFields": record}, "spec": {"rules": [{"verb": "get"}]}});
    assert_eq!(
        project(&desired, &live),
        json!({"spec": {"hostNetwork": false, "rules": desired["spec"]["rules"]}})
    );
}

#[test]
fn the_finalizers_of_others_are_no_drift_and_stay() {
    let (desired, live) = (
        json!({"finalizers": ["a"]}),
        json!({"finalizers": ["b", "a"]}),
    );
    assert_eq!(
        (project(&desired, &live), overlay(&live, &desired, &desired)),
        (desired.clone(), live.clone())
    );
    assert_eq!(
        overlay(&live, &desired, &json!({})),
        json!({"finalizers": ["b"]})
    );
}

#[test]
fn one_port_number_can_serve_two_protocols() {
    let desired =
        json!({"ports": [{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 53}]});
    let live = json!({"ports": [{"containerPort": 53, "protocol": "TCP"}, {"containerPort": 53, "protocol": "UDP"}]});
    assert_eq!(
        (project(&desired, &live), overlay(&live, &desired, &desired)),
        (desired, live)
    );
}

#[test]
fn a_renumbered_port_is_put_back_and_not_added_twice() {
    let desired = json!({"ports": [{"name": "http", "port": 8000}]});
    let live = json!({"ports": [{"name": "http", "port": 9000, "protocol": "TCP"}]});
    let repaired = json!({"ports": [{"name": "http", "port": 8000, "protocol": "TCP"}]});
    assert_eq!(overlay(&live, &desired, &desired), repaired);
}

#[test]
fn the_order_of_variables_counts_only_if_one_names_another() {
    let [host, theirs] = ["HOST", "THEIRS"].map(|name| json!({"name": name, "value": "1"}));
    let (plain, url) = (
        json!({"name": "URL", "value": "/"}),
        json!({"name": "URL", "value": "http://$(HOST)"}),
    );
    let (desired, live) = (json!({"env": [host, plain]}), json!({"env": [plain, host]}));
    assert_eq!(
        (project(&desired, &live), overlay(&live, &desired, &desired)),
        (desired, live)
    );

    let (desired, live) = (
        json!({"env": [host, url]}),
        json!({"env": [url, theirs, host]}),
    );
    assert_eq!(project(&desired, &live), json!({"env": [url, host]}));
    assert_eq!(
        overlay(&live, &desired, &desired),
        json!({"env": [host, theirs, url]})
    );
}

#[test]
fn the_tolerations_that_every_pod_is_given_are_no_drift() {
    let (ours, given) = (
        json!({"key": "nvidia.com/gpu"}),
        json!({"key": "node.kubernetes.io/unreachable"}),
    );
    let object =
        |kind: &str, tolerations: Json| json!({"kind": kind, "spec": {"tolerations": tolerations}});
    let (desired, live) = (
        object("Pod", json!([ours])),
        object("Pod", json!([ours, given])),
    );
    assert_eq!(
        (project(&desired, &live), overlay(&live, &desired, &desired)),
        (desired, live)
    );

    let (desired, live) = (
        object("Other", json!([ours])),
        object("Other", json!([ours, given])),
    );
    assert_eq!(project(&desired, &live), live);
}
