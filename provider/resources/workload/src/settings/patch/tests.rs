use super::*;

const RESERVED: Reserved<'static> = Reserved {
    container: "app",
    labels: &["name"],
    paths: &[],
    claims: &[],
};

fn objection(text: &str) -> Option<String> {
    match text.parse::<PodPatch>() {
        Ok(patch) => patch.objection(&RESERVED, 8080),
        Err(error) => Some(error.to_string()),
    }
}

#[test]
fn maps_merge_null_removes_and_only_keyed_lists_merge() {
    let template = json!({"metadata": {"labels": {"a": "1"}}, "spec": {
        "tolerations": [{"key": "old"}], "securityContext": {"runAsUser": 1, "fsGroup": 1}, "dnsConfig": {"searches": ["a"]},
        "volumes": [{"name": "kept"}, {"name": "gone"}], "hostAliases": [{"ip": "1"}],
        "containers": [{"name": "app", "image": "i", "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]}],
    }});
    let patch = r#"
        metadata: {labels: {b: "2"}}
        spec:
          tolerations: [{key: new}]
          securityContext: {fsGroup: null}
          dnsConfig: {$patch: replace, nameservers: [ns]}
          volumes: [{name: gone, $patch: delete}, {name: new, secret: {defaultMode: 0440}}]
          hostAliases: [{$patch: replace}, {ip: "2"}]
          containers:
            - {name: sidecar, image: s}
            - {name: app, env: [{name: C, value: "3"}, {name: B, value: "4"}]}"#;
    let patch: PodPatch = patch.parse().unwrap();
    let env = json!([{"name": "C", "value": "3"}, {"name": "B", "value": "4"}, {"name": "A", "value": "1"}]);
    let expected = json!({"metadata": {"labels": {"a": "1", "b": "2"}}, "spec": {
        "tolerations": [{"key": "new"}], "securityContext": {"runAsUser": 1}, "dnsConfig": {"nameservers": ["ns"]},
        "volumes": [{"name": "kept"}, {"name": "new", "secret": {"defaultMode": 288}}], "hostAliases": [{"ip": "2"}],
        "containers": [{"name": "app", "image": "i", "env": env}, {"name": "sidecar", "image": "s"}],
    }});
    assert_eq!(patch.applied_to(template), expected);

    let mut imported = expected.clone();
    patch.remove_elements_from(&mut imported);
    assert_eq!(imported.items("/spec/containers/0/env").len(), 1);
    assert_eq!(patch.applied_to(imported), expected);
}

#[test]
fn a_handler_or_a_value_takes_the_place_of_ours() {
    let container = |probe: Json, hook: Json, variable: Json| {
        let container = json!({"name": "app", "readinessProbe": probe, "lifecycle": {"preStop": hook}, "env": [variable]});
        json!({"spec": {"containers": [container]}})
    };
    let ours = container(
        json!({"tcpSocket": {}}),
        json!({"sleep": {}}),
        json!({"name": "A", "value": "a"}),
    );
    let patch = container(
        json!({"grpc": {"port": 1}}),
        json!({"exec": {}}),
        json!({"name": "A", "valueFrom": {}}),
    );
    let parsed: PodPatch = patch.to_string().parse().unwrap();
    assert_eq!(parsed.applied_to(ours), patch);
}

#[test]
fn harmless_patches_pass() {
    for patch in [
        "{}",
        "priorityClassName: high",
        "metadata: {labels: {env: prod, ports: many}}",
        "spec: {containers: [{name: app, ports: [{containerPort: 8080, hostPort: 80}]}]}",
        "spec: {containers: [{name: app, readinessProbe: {httpGet: {port: 8080}}}]}",
        "spec: {containers: [{name: app, ports: [{name: admin, containerPort: 9}], livenessProbe: {tcpSocket: {port: admin}}}]}",
    ] {
        assert_eq!(objection(patch), None, "{patch}");
    }
}

#[test]
fn each_way_to_break_the_selector_or_the_port_is_named() {
    let app = |fields: &str| format!("spec: {{containers: [{{name: app, {fields}}}]}}");
    for (patch, cause) in [
        ("metadata: {labels: {name: other}}".to_owned(), "selector"),
        ("metadata: {labels: {name: null}}".to_owned(), "selector"),
        (
            "metadata: {labels: {$patch: replace}}".to_owned(),
            "selector",
        ),
        ("metadata: {$patch: delete}".to_owned(), "selector"),
        ("metadata: {labels: null}".to_owned(), "must be a map"),
        (
            "spec: {containers: null}".to_owned(),
            "removes the container",
        ),
        (
            "spec: {$patch: replace}".to_owned(),
            "removes the container",
        ),
        (app("$patch: delete"), "removes the container"),
        ("containers: [{name: shop}]".to_owned(), "is called \"app\""),
        (app("ports: null"), "port called"),
        (
            app("ports: [{containerPort: 8080, name: web}]"),
            "port called",
        ),
        (
            app("ports: [{containerPort: 9090, name: http}]"),
            "port called",
        ),
        (
            app("ports: [{containerPort: 8080, $patch: delete}]"),
            "port called",
        ),
        (
            app("readinessProbe: {httpGet: {port: 9090}}"),
            "readinessProbe",
        ),
        (
            app("startupProbe: {tcpSocket: {port: web}}"),
            "startupProbe",
        ),
        (app("env: {A: b}"), "list of maps"),
        (app("ports: [{name: http}]"), "containerPort"),
        (app("$retainKeys: [name]"), "not supported"),
        ("spec: {template: {}}".to_owned(), "not the Deployment"),
        ("[{op: add}]".to_owned(), "must be a map"),
        ("spec: {".to_owned(), "not YAML"),
    ] {
        let found = objection(&patch).unwrap_or_default();
        assert!(found.contains(cause), "{patch}: {found:?}");
    }
}
