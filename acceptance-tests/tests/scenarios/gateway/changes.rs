//! Changes to a gateway, and to the models behind it.

use acceptance_tests::kubectl::kind;
use acceptance_tests::sandbox::Pods;
use acceptance_tests::{Context, Scenario, scenarios, text};
use anyhow::Result;
use serde_json::Value;

use super::{ADDRESS, Platform, await_model, gateway, key, listed_models, model};

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_change_to_a_model_reaches_the_gateway_in_the_same_apply: both,
        a_key_is_rotated_with_an_overlap,
        trouble_with_a_model_leaves_the_gateway_as_it_is,
        models_of_another_configuration_are_followed,
    ]
}

fn template(platform: &Platform<'_>) -> Result<Value> {
    Ok(platform.kubectl.get(kind::DEPLOYMENT, platform.ns, "llm")?["spec"]["template"].clone())
}

fn a_change_to_a_model_reaches_the_gateway_in_the_same_apply(cx: &Context) -> Result<()> {
    let mut platform = Platform::new(cx)?;
    let apps = key("apps", "");
    platform.apply(&[("chat", "")], &apps)?;
    let (first, secret) = (template(&platform)?, platform.key("apps")?);

    let unrelated = "max_model_len = 4096\nreplicas = 0";
    platform
        .write(&[("chat", unrelated)], &apps)?
        .plan()?
        .expect(ADDRESS, &["no-op"])?;
    platform.ws.apply()?;
    assert_eq!(template(&platform)?, first);

    // A key for an adapter that the same apply adds, and a new model.
    let adapter = "adapters = { support = \"example/support\" }\nrequire_api_key = true";
    let keys = apps + &key("help", "models = [\"support\"]");
    platform.apply(&[("chat", adapter), ("embed", "")], &keys)?;
    platform.ws.expect_no_changes()?;
    let old_pod = platform.network.start_model(platform.ns, "chat")?;
    let pod = platform.start()?;
    assert_eq!(
        listed_models(&pod.client(&secret))?,
        ["example/chat", "example/embed", "support"]
    );
    await_model(&pod.client(&platform.key("help")?), "support")?;

    // Only the model's arguments change.
    let before = template(&platform)?;
    let rotated = format!("{adapter}\napi_key_generation = 2");
    platform.apply(&[("chat", &rotated), ("embed", "")], &keys)?;
    platform.ws.expect_no_changes()?;
    assert_ne!(
        template(&platform)?,
        before,
        "the pods must restart for the model's new key"
    );
    let pod = platform.start()?;
    acceptance_tests::retry(|| {
        pod.client(&secret)
            .chat("support")?
            .expect_error(502, "model_key_refused")
            .map(drop)
    })?;
    platform.network.unlist(old_pod)?;
    platform.network.start_model(platform.ns, "chat")?;
    await_model(&pod.client(&secret), "support")?;

    let run = platform.apply(
        &[("chat", "served_model_name = \"renamed\""), ("embed", "")],
        &keys,
    )?;
    run.says(&["No model is called \"support\""])?;
    platform.ws.expect_no_changes()?;
    assert_eq!(
        listed_models(&platform.start()?.client(&secret))?,
        ["example/embed", "renamed"]
    );
    assert_eq!(
        platform
            .kubectl
            .list(kind::CONFIG_MAP, platform.ns)?
            .iter()
            .filter(|it| text(&it["metadata"]["name"]).starts_with("llm-"))
            .count(),
        1
    );
    platform.ws.destroy().map(drop)
}

fn a_key_is_rotated_with_an_overlap(cx: &Context) -> Result<()> {
    let mut platform = Platform::new(cx)?;
    let chat = [("chat", "")];
    let keys = |rotation: &str| key("apps", "") + &key("search", rotation);
    platform.apply(&chat, &keys(""))?;
    let [apps, old] = [platform.key("apps")?, platform.key("search")?];

    platform
        .write(&chat, &keys("generation = 2"))?
        .run(&["plan"])?
        .says(&["llm-key-search will be deleted", "previous_generation"])?;
    let skipped = platform.write(&chat, &keys("generation = 3;previous_generation = 2"))?;
    skipped
        .fails(&["plan"])?
        .complains(&["has no generation 2", "previous_generation = 1"])?;

    let plan = platform
        .write(&chat, &keys("generation = 2;previous_generation = 1"))?
        .plan()?;
    assert_eq!(
        plan.change(ADDRESS)["after"]["key_secrets"]["search"],
        "llm-key-search.2"
    );
    platform.ws.apply()?.omits(&["will be deleted"])?;
    let new = platform.key("search")?;
    assert_ne!(new, old);
    let pod = platform.start()?;
    for key in [&apps, &old, &new] {
        assert_eq!(listed_models(&pod.client(key))?, ["example/chat"]);
    }

    platform.apply(&chat, &keys("generation = 2"))?;
    let pod = platform.start()?;
    pod.client(&old)
        .get("/v1/models")?
        .expect_error(401, "invalid_api_key")?;
    assert_eq!(
        [platform.key("apps")?, platform.key("search")?],
        [apps.clone(), new.clone()]
    );

    // A Secret that is deleted by hand shuts out only its team, until an apply gives that a new key.
    platform
        .kubectl
        .delete(kind::SECRET, platform.ns, "llm-key-search.2")?;
    let pod = platform.start()?;
    listed_models(&pod.client(&apps))?;
    for key in ["", &new] {
        pod.client(key)
            .get("/v1/models")?
            .expect_error(401, "invalid_api_key")?;
    }
    let ephemeral = format!(
        "ephemeral \"harmony_llm_gateway_key\" \"search\" {{\nid = {ADDRESS}.id\nname = \"search\"\n}}"
    );
    platform.ws.file("key.tf", ephemeral + "\nresource \"harmony_secret\" \"copy\" {\nname = \"copy\"\nnamespace = harmony_llm_gateway.llm.namespace\n\
        data_wo = { key = ephemeral.harmony_llm_gateway_key.search.api_key }\ndata_wo_version = harmony_llm_gateway.llm.key_versions.search\n}")?;
    platform.ws.apply()?.says(&["gets a new value"])?;
    let copy = || platform.kubectl.secret(platform.ns, "copy", "key");
    assert_eq!(copy()?, platform.key("search")?);
    let before = copy()?;
    platform
        .ws
        .run(&["apply", &format!("-replace={ADDRESS}")])?;
    assert_ne!(copy()?, before);
    assert_eq!(copy()?, platform.key("search")?);
    platform.ws.expect_no_changes().map(drop)
}

fn models_of_another_configuration_are_followed(cx: &Context) -> Result<()> {
    let mut platform = Platform::new(cx)?;
    let (models, elsewhere) = (
        cx.workspace_on(&cx.east()?.admin)?,
        format!("{}-team", cx.namespace),
    );
    let ns = platform.ns;
    let write = |name: &str, more: &str| {
        gateway(
            ns,
            &format!("model {{ deployment = \"{elsewhere}/{name}\" }}\n{more}"),
        )
    };
    models
        .write(
            model(&elsewhere, "chat", "allow_from {}").0
                + &model(&elsewhere, "keyed", "require_api_key = true").0,
        )?
        .apply()?;

    for (name, complaint) in [
        ("caht", "There is no model"),
        ("keyed", "cannot read the API key"),
    ] {
        platform
            .ws
            .write(write(name, &key("apps", "")))?
            .fails(&["apply"])?
            .complains(&[complaint])?;
        assert!(platform.kubectl.find(kind::SERVICE, ns, "llm")?.is_none());
    }
    platform
        .ws
        .write(write("chat", &key("apps", "")))?
        .apply()?
        .says(&["does not admit the gateway"])?;
    let before = template(&platform)?;
    platform
        .ws
        .write(write("chat", &key("apps", "models = [\"example/caht\"]")))?;
    platform
        .ws
        .fails(&["plan"])?
        .complains(&["No model is called \"example/caht\"", "example/chat"])?;
    platform
        .ws
        .write(write("caht", &key("apps", "")))?
        .fails(&["apply"])?
        .complains(&["There is no model"])?;
    assert_eq!(template(&platform)?, before);

    models
        .write(model(&elsewhere, "chat", "served_model_aliases = [\"old\"]").0)?
        .apply()?;
    platform
        .ws
        .write(write("chat", &key("apps", "")))?
        .plan()?
        .expect(ADDRESS, &["update"])?;
    platform.ws.apply()?;
    platform.network.start_model(&elsewhere, "chat")?;
    let pod = platform.start()?;
    await_model(&pod.client(&platform.key("apps")?), "old")?;

    // A model that has gone keeps nobody from revoking a key.
    models.destroy()?;
    platform.kubectl.delete(kind::NAMESPACE, "", &elsewhere)?;
    platform
        .ws
        .write(write("chat", &key("other", "")))?
        .apply()?
        .says(&["has gone"])?;
    platform.ws.expect_no_changes()?;
    assert!(
        platform
            .kubectl
            .find(kind::SECRET, ns, "llm-key-apps")?
            .is_none()
    );
    platform.ws.destroy().map(drop)
}

fn trouble_with_a_model_leaves_the_gateway_as_it_is(cx: &Context) -> Result<()> {
    let mut platform = Platform::new(cx)?;
    let (apps, surge) = (
        key("apps", ""),
        "rollout = \"surge\"\ndrain_timeout = \"0s\"",
    );
    let models = [("alpha", ""), ("chat", surge)];
    platform.apply(&models, &apps)?;

    cx.east()?.set_pods(platform.ns, Pods::Crash)?;
    let bad =
        format!("{surge}\nserved_model_name = \"bad\"\nadapters = {{ a = \"example/typo\" }}");
    platform
        .write(&[("alpha", ""), ("chat", &bad)], &apps)?
        .fails(&["apply"])?
        .complains(&["crash loop"])?;
    cx.east()?.set_pods(platform.ns, Pods::Ready)?;
    let apps = apps + &key("search", "");
    platform.apply(&models, &apps)?;
    let first = template(&platform)?;
    assert_eq!(
        listed_models(&platform.start()?.client(&platform.key("search")?))?,
        ["example/alpha", "example/chat"]
    );

    for kind in [kind::SERVICE, kind::DEPLOYMENT] {
        platform.kubectl.delete(kind, platform.ns, "chat")?;
        platform.kubectl.await_gone(kind, platform.ns, "chat")?;
        platform.ws.apply()?;
        assert_eq!(template(&platform)?, first);
    }
    platform.ws.expect_no_changes()?;

    let intruding = [
        ("alpha", "served_model_aliases = [\"example/chat\"]"),
        ("chat", surge),
    ];
    platform.apply(&intruding, &apps)?;
    platform
        .ws
        .expect_no_changes()?
        .says(&["Two models are called"])?;
    platform.network.start_model(platform.ns, "alpha")?;
    let rightful = platform.network.start_model(platform.ns, "chat")?;
    let pod = platform.start()?;
    let client = pod.client(&platform.key("apps")?);
    await_model(&client, "example/chat")?;
    assert_eq!(client.chat("example/chat")?.pod()?, rightful.to_string());

    // The name passes on when its model is removed.
    platform.apply(&intruding[..1], &apps)?;
    assert_eq!(
        listed_models(&platform.start()?.client(&platform.key("apps")?))?,
        ["example/alpha", "example/chat"]
    );
    Ok(())
}
