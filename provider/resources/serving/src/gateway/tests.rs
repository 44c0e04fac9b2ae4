use super::access::Moment;
use super::{Facts, Gateway, import, render};
use harmony_engine::imported;
use harmony_kubernetes::backend::{Live, Objects, Served};
use harmony_kubernetes::fields::stated;
use serde_json::{Value as Json, json};
use tfplugin::Model;

fn gateway(mut arguments: Json) -> Gateway {
    (arguments["name"], arguments["namespace"]) = ("llm".into(), "llm".into());
    imported(&arguments).unwrap()
}

fn facts() -> Facts {
    let endpoint = |name: &str, names: &[&str]| json!({"names": names, "selector": {"app": name}, "slots": 16, "scales_to_zero": false});
    let mut models = json!({
        "llm/chat": endpoint("chat", &["example/chat", "support"]),
        "llm/twin": endpoint("twin", &["example/chat"]),
        "search/embed": endpoint("embed", &["example/embed"]),
        "search/keyed": endpoint("keyed", &["keyed"]),
    });
    for keyed in ["llm/chat", "search/keyed"] {
        models[keyed]["api_key"] =
            json!({"secret": "chat-api-key", "key": "api-key", "version": "1"});
    }
    models["llm/chat"]["scales_to_zero"] = true.into();
    models["search/closed"] = endpoint("closed", &["closed"]);
    models["search/closed"]["allowed_namespaces"] = json!(["shop"]);
    Facts {
        okd: Some(Served::Yes),
        version_without_sleep_hook: None,
        models: Some(models.to_string()),
    }
}

fn everything() -> Json {
    json!({
        "model": [{"deployment": "llm/chat"}, {"deployment": "search/embed"}],
        "key": [
            {"name": "apps", "generation": 3, "previous_generation": 1},
            {"name": "search", "models": ["example/embed", "support"], "requests_per_minute": 600},
        ],
        "max_request_size": "1Mi", "timeout": "90s", "drain_timeout": "5m", "replicas": 2, "image": "mirror.test/haproxy:3.2.1",
        "image_pull_secrets": ["mirror"], "node_selector": {"edge": "yes"}, "cluster_domain": "east.local",
        "expose": {"host": "llm.example.com"}, "allow_from": {"namespaces": ["shop"]}, "resources": {"memory_limit": "1Gi"},
        "toleration": [{"key": "edge", "operator": "Exists"}],
    })
}

fn objects(gateway: &Gateway) -> Live {
    let objects = render::stage(gateway, &facts()).objects.into_iter();
    objects.map(|it| (it.reference, stated(&it.body))).collect()
}

#[test]
fn every_argument_on_okd() {
    insta::assert_snapshot!(
        Objects::new(vec![render::stage(&gateway(everything()), &facts())]).yaml()
    );
}

#[test]
fn import_gives_back_the_arguments_that_were_rendered() {
    let copy =
        json!({"deployment": "east/search/keyed", "api_key_secret": {"name": "copy", "key": "k"}});
    for arguments in [
        everything(),
        json!({"model": [copy], "key": [{"name": "a"}], "service_monitor": {"interval": "10s"}}),
    ] {
        let original = gateway(arguments);
        let found = import::arguments(&original.address(), &objects(&original)).unwrap();
        assert_eq!(Model::encode(&found), Model::encode(&original));
    }
}

#[test]
fn the_order_of_the_blocks_restarts_no_pod() {
    let mut reversed = everything();
    for blocks in ["model", "key"] {
        reversed[blocks].as_array_mut().unwrap().reverse();
    }
    let [first, second] = [everything(), reversed].map(|arguments| {
        let gateway = gateway(arguments);
        objects(&gateway).get(&render::deployment_reference(&gateway.address()))["spec"].clone()
    });
    assert_eq!(first, second);
}

#[test]
fn a_mistake_is_an_error_when_it_is_written_and_a_warning_when_a_model_has_caused_it() {
    let chat = json!({"deployment": "llm/chat"});
    let good = gateway(json!({"model": [chat], "key": [{"name": "a"}]}));
    for (arguments, summary) in [
        (
            json!({"model": [chat], "key": [{"name": "a", "models": ["suport"]}]}),
            "No model is called \"suport\"",
        ),
        (
            json!({"model": [chat, {"deployment": "llm/twin"}]}),
            "Two models are called \"example/chat\"",
        ),
        (
            json!({"model": [{"deployment": "search/keyed"}]}),
            "The gateway cannot read the API key of search/keyed",
        ),
    ] {
        let wrong = gateway(arguments);
        for prior in [None, Some(&good)] {
            assert_eq!(
                wrong
                    .check_access(prior, &facts(), Moment::Plan)
                    .unwrap_err()
                    .summary,
                summary
            );
        }
        let warnings = wrong
            .check_access(Some(&wrong), &facts(), Moment::Plan)
            .unwrap();
        assert_eq!(
            Vec::from_iter(warnings.iter().map(|it| &it.summary)),
            [summary]
        );
    }
}

#[test]
fn a_model_that_does_not_admit_the_gateways_namespace_is_a_warning() {
    let gateway = gateway(json!({"model": [{"deployment": "search/closed"}]}));
    let warnings = gateway.check_access(None, &facts(), Moment::Plan).unwrap();
    assert_eq!(
        warnings[0].summary,
        "search/closed does not admit the gateway"
    );
}

#[test]
fn a_wrong_name_does_not_stop_an_apply() {
    let models = json!([{"deployment": "llm/chat"}, {"deployment": "llm/twin"}]);
    let gateway = gateway(json!({"model": models, "key": [{"name": "a", "models": ["suport"]}]}));
    assert_eq!(
        gateway
            .check_access(None, &facts(), Moment::Apply)
            .unwrap()
            .len(),
        2
    );
}
