//! Where secrets go, and where they never do.

use acceptance_tests::Plan;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        no_secret_reaches_state_plan_log_or_message: both,
        a_new_version_rolls_the_pods_and_a_new_value_alone_does_not,
        a_version_without_its_value_is_refused_when_it_is_needed,
        existing_secrets_are_referenced_and_left_alone,
        the_ephemeral_resource_hands_on_the_key_in_one_apply: both,
    ]
}

fn assert_hidden(secrets: &[&str], records: &[(&str, String)]) {
    for (place, record) in records {
        for secret in secrets {
            assert!(
                !record.contains(secret) && !record.contains(&BASE64_STANDARD.encode(secret)),
                "{secret} is in {place}"
            );
        }
    }
}

fn no_secret_reaches_state_plan_log_or_message(cx: &Context) -> Result<()> {
    let (token, key) = ("hf_marker-of-the-token", "marker-of-the-api-key");
    let mut chat = Chat::on(cx, cx.east()?)?;
    chat.ws = chat
        .ws
        .traced()
        .env("TF_VAR_token", token)
        .env("TF_VAR_key", key);
    chat.ws.file(
        "variables.tf",
        ["token", "key"]
            .map(|name| block(&format!("variable {name:?}"), &["ephemeral = true"]))
            .concat(),
    )?;
    let arguments = |version: u32| {
        let values = "hf_token_wo = var.token\napi_key_wo = var.key";
        format!("{values}\nhf_token_wo_version = {version}\napi_key_wo_version = {version}")
    };
    let mut seen = Vec::new();

    chat.write(&arguments(1))?
        .run(&["plan", "-out", Plan::FILE])?;
    seen.push((
        "the create",
        chat.ws.run(&["apply", Plan::FILE])?.to_string(),
    ));
    assert_eq!(
        [
            chat.kubectl.secret(chat.ns, "chat-hf-token", "token")?,
            chat.api_key()?
        ],
        [token, key]
    );
    seen.push(("the Deployment", chat.deployment()?.to_string()));
    seen.extend(chat.ws.records()?);

    // Now with the Secrets read back, and an error to report.
    chat.pods(Pods::OutOfMemory)?;
    seen.push((
        "the plan",
        chat.write(&arguments(2))?
            .run(&["plan", "-out", Plan::FILE])?
            .to_string(),
    ));
    seen.push((
        "the error",
        chat.ws.fails(&["apply", Plan::FILE])?.to_string(),
    ));
    seen.extend(chat.ws.records()?);
    assert!(
        chat.ws
            .log()?
            .contains("provider.terraform-provider-harmony"),
        "the provider logged nothing"
    );
    assert_hidden(
        &[
            token,
            key,
            chat.cluster.admin.token.as_deref().context("no token")?,
        ],
        &seen,
    );
    Ok(())
}

fn a_new_version_rolls_the_pods_and_a_new_value_alone_does_not(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    let apply = |token: &str, version: u32, generation: u32, timeout: &str| -> Result<_> {
        chat.apply(&format!(
            r#"hf_token_wo         = "{token}"
               hf_token_wo_version = {version}
               require_api_key     = true
               api_key_generation  = {generation}
               timeouts {{ update = "{timeout}" }}"#
        ))?;
        Ok((
            chat.kubectl.secret(chat.ns, "chat-hf-token", "token")?,
            chat.api_key()?,
            uid_of(&chat.pod()?).to_owned(),
        ))
    };
    let first = apply("one", 1, 1, "10m")?;
    assert_eq!(
        apply("two", 1, 1, "11m")?,
        first,
        "an unrelated update changed a secret or the pod"
    );
    let (token, key, pod) = apply("two", 2, 1, "11m")?;
    assert!(
        token == "two" && key == first.1 && pod != first.2,
        "after a new token version: {token}, {pod}"
    );
    let last = apply("two", 2, 2, "11m")?;
    assert!(
        last.0 == "two" && last.1 != key && last.2 != pod,
        "after a new key generation: {last:?}"
    );
    Ok(())
}

fn a_version_without_its_value_is_refused_when_it_is_needed(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.write("hf_token_wo_version = 1")?
        .fails(&["plan"])?
        .complains(&["hf_token_wo"])?;
    chat.apply("hf_token_wo = \"kept\"\nhf_token_wo_version = 1")?;
    chat.apply("hf_token_wo_version = 1\nlabels = { team = \"a\" }")?;
    assert_eq!(
        chat.kubectl.secret(chat.ns, "chat-hf-token", "token")?,
        "kept"
    );
    chat.write("hf_token_wo_version = 2")?
        .fails(&["plan"])?
        .complains(&["hf_token_wo"])?;

    // A Secret that was deleted cannot be made again from nothing.
    chat.kubectl
        .delete(kind::SECRET, chat.ns, "chat-hf-token")?;
    chat.apply_fails("hf_token_wo_version = 1")?
        .complains(&["hf_token_wo"])?;
    chat.apply("hf_token_wo = \"again\"\nhf_token_wo_version = 1")?;
    assert_eq!(
        chat.kubectl.secret(chat.ns, "chat-hf-token", "token")?,
        "again"
    );
    Ok(())
}

/// A second model whose key is the first one's, as the ephemeral resource reads it.
fn copy_of_the_key(namespace: &str) -> String {
    let arguments = "replicas = 0\napi_key_wo = ephemeral.harmony_vllm_api_key.chat.api_key\napi_key_wo_version = 1";
    block(
        r#"ephemeral "harmony_vllm_api_key" "chat""#,
        &[&format!("id = {ADDRESS}.id")],
    ) + &resource("copy", namespace, arguments)
}

fn existing_secrets_are_referenced_and_left_alone(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.kubectl.namespace(chat.ns)?;
    let theirs = chat.kubectl.create(&json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "vault", "namespace": chat.ns },
        "stringData": { "hub": "their-token", "api": "their-key" },
    }))?;
    let reference =
        |name, key: &str| block(name, &[r#"name = "vault""#, &format!("key = {key:?}")]);
    chat.ws.file("copy.tf", copy_of_the_key(chat.ns))?;
    chat.apply(&(reference("hf_token_secret", "hub") + &reference("api_key_secret", "api")))?;
    let deployment = chat.deployment()?;
    for (variable, key) in [("HF_TOKEN", "hub"), ("VLLM_API_KEY", "api")] {
        let source = &named(&container(&deployment)["env"], variable)["valueFrom"]["secretKeyRef"];
        assert_eq!(*source, json!({ "name": "vault", "key": key }));
    }
    assert_eq!(
        chat.kubectl.secret(chat.ns, "copy-api-key", "api-key")?,
        "their-key"
    );
    assert_hidden(
        &["their-token", "their-key"],
        &[("the state", chat.ws.state()?.to_string())],
    );
    chat.ws.destroy()?;
    assert_eq!(chat.kubectl.get(kind::SECRET, chat.ns, "vault")?, theirs);
    assert_eq!(chat.kubectl.list(kind::SECRET, chat.ns)?.len(), 1);
    Ok(())
}

fn the_ephemeral_resource_hands_on_the_key_in_one_apply(cx: &Context) -> Result<()> {
    let mut chat = Chat::on(cx, cx.east()?)?;
    chat.ws = chat.ws.traced();
    chat.ws.file("copy.tf", copy_of_the_key(chat.ns))?;
    let created = chat.apply(&block("expose", &[r#"kind = "route""#]))?;
    let key = chat.api_key()?;
    assert_eq!(
        chat.kubectl.secret(chat.ns, "copy-api-key", "api-key")?,
        key
    );
    let plan = chat.ws.run(&["plan", "-out", Plan::FILE])?;
    plan.says(&["0 to add, 0 to change"])
        .or_else(|_| plan.says(&["No changes"]))?;
    assert_hidden(
        &[&key],
        &[
            chat.ws.records()?,
            vec![("the output", format!("{created}{plan}"))],
        ]
        .concat(),
    );
    Ok(())
}
