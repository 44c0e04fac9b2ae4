//! Changes that look harmless, and must be.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        renaming_the_resource_without_a_moved_block_converges_in_one_apply: both,
        naming_what_is_already_in_use_replaces_nothing,
        a_value_corrected_after_a_failed_update_is_written,
        the_ephemeral_key_waits_for_an_existing_secret_to_be_used,
        a_claim_deleted_by_hand_is_made_again_in_one_apply,
        an_import_keeps_a_charts_service_working_or_warns,
        a_new_host_makes_a_new_route_and_okd_gets_an_ingress_that_it_can_serve,
        a_missing_gateway_is_named,
        an_import_refuses_a_service_port_that_would_be_displaced,
    ]
}

fn renaming_the_resource_without_a_moved_block_converges_in_one_apply(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    chat.apply("expose {}")?;
    let renamed = resource(NAME, chat.ns, "expose {}").replacen("\"chat\"", "\"renamed\"", 1);
    chat.ws
        .write(renamed)?
        .apply()?
        .says(&["1 added, 0 changed, 1 destroyed"])?;
    assert!(
        chat.has(kind::DEPLOYMENT, NAME)?
            && chat.has(kind::ROUTE, NAME)?
            && chat.has(kind::CLAIM, CACHE)?
    );
    chat.ws.expect_no_changes().map(drop)
}

fn naming_what_is_already_in_use_replaces_nothing(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply("")?;
    let (cache, class) = (
        chat.cache_uid()?,
        chat.kubectl.get(kind::CLAIM, chat.ns, CACHE)?["spec"]["storageClassName"].take(),
    );
    chat.ws.file(
        "late.tf",
        "resource \"terraform_data\" \"late\" { input = \"default\" }",
    )?;
    for arguments in [
        format!("cluster = terraform_data.late.output\ncache {{ storage_class = {class} }}"),
        String::new(),
    ] {
        chat.apply(&arguments)?;
        chat.ws.expect_no_changes()?;
        assert_eq!(chat.cache_uid()?, cache);
    }
    chat.write("cache { storage_class = \"other\" }")?
        .plan()?
        .expect(ADDRESS, &["update"])
        .map(drop)
}

fn a_value_corrected_after_a_failed_update_is_written(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    let key = |value: &str, version: u32| {
        format!("api_key_wo = \"{value}\"\napi_key_wo_version = {version}")
    };
    chat.apply(&key("first-key", 1))?;
    chat.pods(Pods::OutOfMemory)?;
    chat.apply_fails(&key("mistyped-key", 2))?;
    chat.pods(Pods::Ready)?;
    chat.apply(&key("second-key", 2))?;
    assert_eq!(chat.api_key()?, "second-key");
    Ok(())
}

fn the_ephemeral_key_waits_for_an_existing_secret_to_be_used(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply("")?;
    let metadata = json!({"name": "keys", "namespace": chat.ns});
    chat.kubectl.create(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"a": "their-key"}}),
    )?;
    let twin = resource(
        "twin",
        chat.ns,
        "api_key_wo = ephemeral.harmony_vllm_api_key.it.api_key\napi_key_wo_version = 1",
    );
    chat.ws.file(
        "twin.tf",
        format!("ephemeral \"harmony_vllm_api_key\" \"it\" {{ id = {ADDRESS}.id }}\n{twin}"),
    )?;
    chat.apply(&block(
        "api_key_secret",
        &["name = \"keys\"", "key = \"a\""],
    ))?;
    assert_eq!(
        chat.kubectl.secret(chat.ns, "twin-api-key", "api-key")?,
        "their-key"
    );
    Ok(())
}

fn a_claim_deleted_by_hand_is_made_again_in_one_apply(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply("")?;
    let cache = chat.cache_uid()?;
    chat.kubectl.delete(kind::CLAIM, chat.ns, CACHE)?;
    chat.ws
        .apply()?
        .says(&["Someone is deleting this", "downtime"])?;
    assert_ne!(chat.cache_uid()?, cache);
    chat.ws.expect_no_changes().map(drop)
}

fn a_new_host_makes_a_new_route_and_okd_gets_an_ingress_that_it_can_serve(
    cx: &Context,
) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    let host = format!("host = \"{}.example.test\"", chat.ns);
    chat.apply(&block("expose", &[&host]))?;
    let chosen = chat.get(kind::ROUTE)?;
    chat.apply("expose {}")?;
    assert_ne!(uid_of(&chat.get(kind::ROUTE)?), uid_of(&chosen));
    assert!(text(&chat.state()?["url"]).starts_with(&format!("https://chat-{}.", chat.ns)));

    chat.apply(&block("expose", &["kind = \"ingress\"", &host]))?;
    assert_eq!(chat.get(kind::INGRESS)?["spec"]["tls"], json!([{}]));
    chat.ws.expect_no_changes().map(drop)
}

fn a_missing_gateway_is_named(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    let expose = block(
        "expose",
        &[
            "kind = \"gateway\"",
            "host = \"chat.example.test\"",
            "gateway_name = \"absent\"",
        ],
    );
    let run = chat.apply_fails(&expose)?;
    run.says(&[
        &format!("There is no Gateway {}/absent", chat.ns),
        "gateway_namespace",
    ])
    .map(drop)
}

fn an_import_refuses_a_service_port_that_would_be_displaced(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply("wait = false")?;
    chat.ws.run(&["state", "rm", ADDRESS])?;
    chat.edit(
        kind::SERVICE,
        &json!({"spec": {"ports": [{"port": 80, "targetPort": 8000}]}}),
    )?;
    chat.ws
        .fails(&["import", ADDRESS, &format!("{}/chat", chat.ns)])?
        .says(&["Give it another name"])
        .map(drop)
}

/// As vLLM's production-stack has it: the Service has another name, and finds the port by the chart's name for it.
fn an_import_keeps_a_charts_service_working_or_warns(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.kubectl.namespace(chat.ns)?;
    let labels = json!({"model": "chat", "helm-release-name": "stack"});
    let deployment = |port: u16| {
        let server = json!({
            "name": "vllm", "image": "lmcache/vllm-openai:v0.3.9", "ports": [{"name": "container-port", "containerPort": port}],
            "command": ["vllm", "serve", super::MODEL, "--port", port.to_string(), "--served-model-name", "chat", "chat-old"],
        });
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [server]}});
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": chat.ns, "name": "chat"},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        })
    };
    chat.kubectl.create(&deployment(8080))?;
    chat.ws.write(format!(
        "import {{\nto = {ADDRESS}\nid = \"{}/chat\"\n}}",
        chat.ns
    ))?;
    let generate = ["plan", "-generate-config-out=generated.tf"];
    chat.ws
        .run(&generate)?
        .says(&["The port of chat will change", "targetPort"])?;

    std::fs::remove_file(chat.ws.dir().join("generated.tf"))?;
    chat.kubectl.delete(kind::DEPLOYMENT, chat.ns, "chat")?;
    chat.kubectl.await_gone(kind::DEPLOYMENT, chat.ns, "chat")?;
    chat.kubectl.create(&deployment(8000))?;
    chat.ws.run(&generate)?.omits(&["will change"])?;
    chat.ws.apply()?;
    chat.ws.expect_no_changes()?;
    let pod = chat.pod()?;
    let server = &pod["spec"]["containers"][0];
    assert_eq!(
        server["ports"],
        json!([{"name": "container-port", "containerPort": 8000, "protocol": "TCP"}])
    );
    assert_eq!(
        server["readinessProbe"]["httpGet"]["port"],
        "container-port"
    );
    assert_eq!(
        chat.get(kind::SERVICE)?["spec"]["ports"][0]["targetPort"],
        "container-port"
    );
    assert_eq!(pod["metadata"]["labels"]["helm-release-name"], "stack");
    assert_eq!(chat.state()?["served_model_aliases"], json!(["chat-old"]));
    Ok(())
}
