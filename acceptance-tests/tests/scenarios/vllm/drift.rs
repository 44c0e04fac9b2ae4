//! What a refresh makes of edits, additions, absence and faults.

use acceptance_tests::proxy::Fault;
use acceptance_tests::{Plan, eventually};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_failed_refresh_is_an_error_and_keeps_the_state,
        an_edit_shows_as_a_changed_field_with_free_text_masked: both,
        an_edit_of_a_masked_value_alone_is_drift,
        quantities_compare_by_value_and_keep_their_spelling,
        what_others_add_is_no_drift_and_survives_an_update,
        a_deleted_object_comes_back_and_the_cache_stays,
        a_model_deleted_by_hand_is_created_again,
    ]
}

fn a_failed_refresh_is_an_error_and_keeps_the_state(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply("")?;
    let before = chat.state()?;
    let faults = [
        Fault::Status(401, "Unauthorized"),
        Fault::Status(403, "Forbidden"),
        Fault::Status(503, "ServiceUnavailable"),
        Fault::Reset,
        Fault::Html(404),
    ];
    for fault in faults {
        // Only the model's own objects, so that the cluster is still recognised as the same one.
        chat.proxy
            .inject(move |seen| seen.path.contains("/chat").then_some(fault));
        chat.ws
            .fails(&["apply", "-refresh-only"])
            .with_context(|| format!("{fault:?}"))?;
        assert_eq!(chat.state()?, before, "{fault:?}");
    }
    chat.proxy.heal();
    chat.ws.expect_no_changes().map(drop)
}

fn an_edit_shows_as_a_changed_field_with_free_text_masked(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply(
        r#"image      = "example.test/vllm:1"
           env        = { DATABASE = sensitive("marker-in-env") }
           extra_args = [sensitive("--otlp-traces-endpoint=marker-in-args")]"#,
    )?;
    let objects = chat.state()?["objects"].to_string();
    assert!(
        objects.contains("DATABASE") && !objects.contains("marker-in"),
        "{objects}"
    );
    assert!(
        !objects.contains(text(&chat.deployment()?["metadata"]["labels"][OWNER])),
        "{objects}"
    );

    chat.edit(
        kind::DEPLOYMENT,
        &set_in_container("image", "example.test/vllm:2"),
    )?;
    let plan = chat.ws.plan()?;
    plan.expect(ADDRESS, &["update"])?
        .run
        .omits(&["marker-in"])?;
    plan.run
        .says(&[r#""example.test/vllm:2" -> "example.test/vllm:1""#])?;

    chat.ws.run(&["apply", Plan::FILE])?;
    assert_eq!(
        container(&chat.deployment()?)["image"],
        "example.test/vllm:1"
    );
    assert_eq!(
        chat.state()?["objects"],
        plan.change(ADDRESS)["after"]["objects"]
    );
    Ok(())
}

fn an_edit_of_a_masked_value_alone_is_drift(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply(r#"env = { DATABASE = "ours" }"#)?;
    let deployment = chat.deployment()?;
    let index =
        items(&container(&deployment)["env"]).position(|variable| variable["name"] == "DATABASE");
    chat.edit(
        kind::DEPLOYMENT,
        &set_in_container(
            &format!("env/{}/value", index.context("not set")?),
            "marker-by-hand",
        ),
    )?;
    chat.ws
        .apply()?
        .says(&["1 changed"])?
        .omits(&["marker-by-hand"])?;
    assert_eq!(
        named(&container(&chat.deployment()?)["env"], "DATABASE")["value"],
        "ours"
    );
    chat.ws.expect_no_changes().map(drop)
}

fn quantities_compare_by_value_and_keep_their_spelling(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    let resources = block(
        "resources",
        &[
            r#"cpu_request = "2000m""#,
            r#"cpu_limit = "2.5""#,
            r#"memory_request = "8192Mi""#,
        ],
    );
    chat.apply(&(resources + &block("cache", &[r#"size = "1024Mi""#]) + r#"shm_size = "0.5Gi""#))?;
    let deployment = chat.deployment()?;
    let requests = &container(&deployment)["resources"]["requests"];
    assert_eq!(
        (text(&requests["cpu"]), text(&requests["memory"])),
        ("2", "8Gi")
    );
    chat.ws.expect_no_changes()?;
    assert!(chat.state()?["resources"].to_string().contains("8192Mi"));
    Ok(())
}

fn what_others_add_is_no_drift_and_survives_an_update(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    let expose = block("expose", &[r#"kind = "route""#]);
    chat.apply(&expose)?;
    let host = chat.get(kind::ROUTE)?["spec"]["host"].take();
    let range = json!({ "metadata": { "annotations": { "openshift.io/sa.scc.uid-range": "1000650000/10000" } } });
    chat.kubectl.patch(kind::NAMESPACE, "", chat.ns, &range)?;
    chat.kubectl.patch(
        "v1/ServiceAccount",
        chat.ns,
        "default",
        &json!({ "imagePullSecrets": [{ "name": "injected" }] }),
    )?;
    chat.edit(
        kind::SERVICE,
        &json!({ "metadata": { "labels": { "theirs": "yes" } } }),
    )?;
    chat.edit(
        kind::DEPLOYMENT,
        &set_in_container("env/0", json!({ "name": "INJECTED", "value": "yes" })),
    )?;
    let sidecar = json!({ "name": "sidecar", "image": "example.test/sidecar:1" });
    chat.edit(
        kind::DEPLOYMENT,
        &json!([{ "op": "add", "path": "/spec/template/spec/containers/0", "value": sidecar }]),
    )?;
    chat.ws.expect_no_changes()?;

    chat.apply(&format!(
        "{expose}labels = {{ ours = \"yes\" }}\nmax_model_len = 512"
    ))?;
    let containers = chat.deployment()?["spec"]["template"]["spec"]["containers"].take();
    assert_eq!(named(&containers, "sidecar")["image"], sidecar["image"]);
    assert_eq!(
        named(&named(&containers, "vllm")["env"], "INJECTED")["value"],
        "yes"
    );
    let labels = chat.get(kind::SERVICE)?["metadata"]["labels"].take();
    assert_eq!([&labels["theirs"], &labels["ours"]], ["yes", "yes"]);
    assert_eq!(chat.get(kind::ROUTE)?["spec"]["host"], host);
    assert_eq!(
        chat.kubectl.get(kind::NAMESPACE, "", chat.ns)?["metadata"]["annotations"],
        range["metadata"]["annotations"]
    );
    chat.ws.expect_no_changes()?;

    chat.edit(
        kind::SERVICE,
        &json!({ "metadata": { "labels": { "ours": null } } }),
    )?;
    chat.ws
        .run(&["plan"])?
        .says(&["1 to change", "+ ours"])
        .map(drop)
}

fn a_deleted_object_comes_back_and_the_cache_stays(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply("require_api_key = true")?;
    let cache = chat.cache_uid()?;
    for (kind, name) in [
        (kind::SERVICE, NAME),
        (kind::SECRET, "chat-api-key"),
        (kind::DEPLOYMENT, NAME),
    ] {
        chat.kubectl.delete(kind, chat.ns, name)?;
        chat.ws.apply()?.says(&["0 destroyed"])?;
        assert!(chat.has(kind, name)?, "{kind}");
    }
    assert_eq!(chat.cache_uid()?, cache);
    chat.ws.expect_no_changes().map(drop)
}

fn a_model_deleted_by_hand_is_created_again(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply("")?;
    chat.kubectl.delete(kind::NAMESPACE, "", chat.ns)?;
    eventually("the namespace to go", || {
        Ok(chat
            .kubectl
            .find(kind::NAMESPACE, "", chat.ns)?
            .is_none()
            .then_some(()))
    })?;
    chat.ws
        .apply()?
        .says(&["1 added, 0 changed, 0 destroyed"])?;
    assert_eq!(chat.deployment()?["status"]["readyReplicas"], 1);
    Ok(())
}
