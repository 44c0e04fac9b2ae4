use super::*;
use harmony_engine::imported;
use harmony_kubernetes::backend::Stage;
use harmony_kubernetes::fields::{as_applied, stated};
use serde_json::json;

fn webapp(mut arguments: Json) -> Webapp {
    for (name, value) in [("name", "shop"), ("namespace", "web"), ("image", "shop:1")] {
        arguments[name] = arguments[name].as_str().unwrap_or(value).into();
    }
    imported(&arguments).unwrap()
}

fn current() -> Facts {
    Facts {
        pod_defaults: PodDefaults::current(),
        ..Facts::default()
    }
}

fn rendered(webapp: &Webapp, facts: &Facts) -> Vec<Stage> {
    let address = webapp.address();
    let parts = render::parts(&webapp.app, &webapp.site(&address, facts));
    stages(&webapp.app, parts, facts)
}

fn live(webapp: &Webapp, facts: &Facts) -> Live {
    let objects = rendered(webapp, facts).into_iter();
    objects
        .flat_map(|stage| stage.objects)
        .map(|it| (it.reference, as_applied(stated(&it.body))))
        .collect()
}

fn everything() -> Json {
    json!({
        "dns": "shop.example.com", "aliases": ["a.example.com", "b.example.com"], "tls_cluster_issuer": "acme",
        "health_path": "/up", "args": ["serve", "$(A)"], "env": {"A": "$(B)", "PGSSLMODE": "require"},
        "env_from_secrets": ["keys"], "secret_env": [{"name": "TOKEN", "secret": "api", "key": "token"}],
        "derived_env": {"DSN": "$(PGUSER):$(TOKEN)"}, "restart_on": ["r1"],
        "pod_labels": {"team": "a"}, "pod_annotations": {"note": "b"}, "config_files": {"/etc/shop.yaml": "a: 1"},
        "volume": [
            {"path": "/keys", "secret": "keys"},
            {"path": "/media", "name": "uploads", "size": "1Gi", "access_mode": "ReadWriteMany", "storage_class": "nfs"},
            {"path": "/shared", "claim_name": "shared", "access_mode": "ReadWriteMany", "read_only": true},
        ],
        "allow_from": {"namespaces": ["front"]}, "resources": {"cpu_request": "100m"}, "autoscale": {"min": 2, "max": 8, "cpu": 70},
        "postgres": {"secret": "orders-connection"}, "before_rollout": {"args": ["migrate"]},
        "pod_patch": "spec: {containers: [{name: app, env: [{name: Z, value: z}]}, {name: proxy, image: proxy}]}",
    })
}

#[test]
fn every_argument() {
    insta::assert_snapshot!(Objects::new(rendered(&webapp(everything()), &current())).yaml());
}

#[test]
fn import_gives_back_the_arguments_that_were_rendered() {
    let aliases = ["a.test", "b.test", "c.test"];
    for arguments in [
        everything(),
        json!({"expose": false, "volume": [{"path": "/a", "size": "1Gi"}, {"path": "/b", "claim_name": "shop-x"}]}),
        json!({"dns": "z.test", "expose_kind": "route", "aliases": aliases, "replicas": 2, "disruption_budget": false}),
        json!({"dns": "z.test", "expose_kind": "gateway", "gateway_name": "g", "aliases": aliases, "allow_from": {}}),
    ] {
        let original = webapp(arguments);
        let mut found =
            import::arguments(&original.address(), &live(&original, &current())).unwrap();
        found.drop_defaults(&current());
        assert_eq!(Model::encode(&found), Model::encode(&original));
    }
}

#[test]
fn a_released_application_gets_the_defaults_only_with_a_change_that_restarts_it() {
    let released = json!({"dns": "a.test", "health_path": "/", "replicas": 2});
    let before = live(&webapp(released.clone()), &Facts::default());
    let mut facts = Facts::default();
    webapp(released.clone()).learn(false, &before, &mut facts);
    let after = |argument: &str, value: Json| {
        let mut arguments = released.clone();
        arguments[argument] = value;
        let objects = live(&webapp(arguments), &facts);
        let deployment = objects.of(kinds::DEPLOYMENT).next().unwrap();
        let is_spread = deployment.to_string().contains("topologySpread");
        (is_spread, objects.of(kinds::DISRUPTION_BUDGET).count())
    };
    assert_eq!(
        live(&webapp(released.clone()), &facts).objects,
        before.objects
    );
    assert_eq!(after("dns", json!("b.test")), (false, 0));
    assert_eq!(after("replicas", json!(3)), (false, 1));
    assert_eq!(after("image", json!("shop:2")), (true, 1));

    let mut updated = released.clone();
    updated["image"] = "shop:by-hand".into();
    let edited = live(&webapp(updated.clone()), &Facts::default());
    let mut facts = Facts::default();
    webapp(released).learn(false, &edited, &mut facts);
    assert_eq!(live(&webapp(updated), &facts).objects, edited.objects);
}

#[test]
fn the_job_changes_only_with_what_its_pod_has() {
    let digest = |argument: &str, value: Json| {
        let mut arguments = everything();
        arguments[argument] = value;
        let objects = live(&webapp(arguments), &current());
        harmony_workload::job::digest(objects.of(kinds::JOB).next().unwrap()).to_owned()
    };
    let original = digest("name", json!("shop"));
    for (argument, value, runs_again) in [
        ("dns", json!("other.example.com"), false),
        ("health_path", json!("/other"), false),
        ("args", json!(["other"]), false),
        ("autoscale", json!({"max": 3}), false),
        (
            "before_rollout",
            json!({"args": ["migrate"], "timeout": "1h"}),
            false,
        ),
        ("before_rollout", json!({"args": ["seed"]}), true),
        ("image", json!("shop:2"), true),
        ("config_files", json!({"/etc/shop.yaml": "a: 2"}), true),
        ("restart_on", json!(["r2"]), true),
    ] {
        assert_eq!(
            digest(argument, value) != original,
            runs_again,
            "{argument}"
        );
    }
}
