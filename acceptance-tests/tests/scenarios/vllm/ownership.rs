//! Whose objects a run may touch.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        objects_carry_one_owner_id_and_one_field_manager,
        a_name_held_by_someone_else_is_refused_with_an_import_block,
        an_update_does_not_take_someone_elses_object,
        a_finished_model_with_other_arguments_is_not_adopted,
        the_same_arguments_adopt_and_the_first_owner_is_told,
        create_before_destroy_keeps_what_it_adopted: both,
        an_imported_model_can_be_changed_and_destroyed,
        importing_what_is_not_there_fails,
    ]
}

fn owner(object: &Value) -> &str {
    text(&object["metadata"]["labels"][OWNER])
}

fn someone_elses_secret(chat: &Chat, name: &str) -> Result<Value> {
    chat.kubectl.namespace(chat.ns)?;
    let metadata = json!({ "name": name, "namespace": chat.ns });
    chat.kubectl
        .create(&json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": { "a": "b" } }))
}

fn objects_carry_one_owner_id_and_one_field_manager(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    chat.apply(&block("expose", &[r#"kind = "route""#]))?;
    let objects = acceptance_tests::lifecycle::live_objects(chat.kubectl, &chat.state()?)?;
    let deployment = chat.deployment()?;
    assert!(
        objects.len() == 5 && !owner(&deployment).is_empty(),
        "{objects:?}"
    );
    for object in objects.iter().flatten() {
        assert_eq!(owner(object), owner(&deployment));
        let ours = items(&object["metadata"]["managedFields"])
            .filter(|entry| text(&entry["manager"]).contains("harmony"));
        let ours: Vec<_> = ours
            .map(|entry| (text(&entry["manager"]), text(&entry["operation"])))
            .collect();
        assert_eq!(ours, [("harmony", "Apply")], "{object}");
    }
    Ok(())
}

fn a_name_held_by_someone_else_is_refused_with_an_import_block(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.kubectl.namespace(chat.ns)?;
    let theirs = chat.kubectl.create(&json!({
        "apiVersion": "v1", "kind": "Service", "metadata": { "name": NAME, "namespace": chat.ns },
        "spec": { "ports": [{ "port": 80 }] },
    }))?;
    chat.apply_fails("")?.complains(&[
        "Service",
        "import {",
        "to = harmony_vllm_deployment.",
        &format!("{}/{NAME}\"", chat.ns),
    ])?;
    let writes = chat.proxy.take_writes();
    assert!(writes.is_empty() && !chat.has_state()?, "{writes:?}");
    assert_eq!(chat.get(kind::SERVICE)?, theirs);
    Ok(())
}

fn an_update_does_not_take_someone_elses_object(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    let theirs = someone_elses_secret(&chat, "chat-api-key")?;
    chat.apply("")?;
    chat.apply_fails("require_api_key = true")?
        .complains(&["chat-api-key"])?;
    chat.ws.destroy()?;
    assert_eq!(
        chat.kubectl.get(kind::SECRET, chat.ns, "chat-api-key")?,
        theirs
    );
    Ok(())
}

fn a_finished_model_with_other_arguments_is_not_adopted(cx: &Context) -> Result<()> {
    let (first, second) = (Chat::on(cx, cx.west()?)?, Chat::on(cx, cx.west()?)?);
    first.apply("")?;
    second
        .apply_fails("max_model_len = 512")?
        .complains(&["import {"])?;
    let writes = second.proxy.take_writes();
    assert!(writes.is_empty(), "{writes:?}");
    first.ws.expect_no_changes().map(drop)
}

fn the_same_arguments_adopt_and_the_first_owner_is_told(cx: &Context) -> Result<()> {
    let (first, second) = (Chat::on(cx, cx.west()?)?, Chat::on(cx, cx.west()?)?);
    first.apply("require_api_key = true")?;
    let (before, pod, key) = (first.deployment()?, first.pod()?, first.api_key()?);
    let warnings = second
        .write("require_api_key = true")?
        .run(&["apply", "-json"])?
        .diagnostics();
    assert!(
        warnings
            .iter()
            .any(|warning| warning.summary.to_lowercase().contains("adopt")),
        "{warnings:?}"
    );
    let after = second.deployment()?;
    assert_ne!(owner(&after), owner(&before));
    assert_eq!(
        (uid_of(&second.pod()?), second.api_key()?),
        (uid_of(&pod), key),
        "adoption disturbed the model"
    );

    first.ws.fails(&["plan"])?.complains(&[owner(&after)])?;
    first.ws.attempt(&["destroy", "-refresh=false"])?;
    second.ws.expect_no_changes().map(drop)
}

fn create_before_destroy_keeps_what_it_adopted(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply(&block("lifecycle", &["create_before_destroy = true"]))?;
    let (cache, deployment) = (chat.cache_uid()?, chat.deployment()?);
    chat.ws
        .run(&["apply", "-replace", ADDRESS])?
        .says(&["1 added, 0 changed, 1 destroyed"])?;
    assert_eq!(
        (chat.cache_uid()?, uid_of(&chat.deployment()?)),
        (cache, uid_of(&deployment))
    );
    chat.ws.expect_no_changes().map(drop)
}

fn an_imported_model_can_be_changed_and_destroyed(cx: &Context) -> Result<()> {
    let (first, second) = (Chat::on(cx, cx.east()?)?, Chat::on(cx, cx.east()?)?);
    let expose = block("expose", &[r#"kind = "route""#]);
    first.apply(&format!(
        "{expose}hf_token_wo = \"hf_kept\"\nhf_token_wo_version = 1"
    ))?;
    let key = first.api_key()?;

    // The importer has neither the token nor the key.
    let arguments = format!("{expose}hf_token_wo_version = 1\n");
    second
        .write(&arguments)?
        .run(&["import", ADDRESS, &format!("{}/{NAME}", second.ns)])?;
    second.ws.expect_no_changes()?;
    second.apply(&format!("{arguments}max_model_len = 512"))?;
    assert!(has_arg(&second.deployment()?, "--max-model-len=512"));
    assert_eq!(
        (
            second.api_key()?,
            second.kubectl.secret(second.ns, "chat-hf-token", "token")?
        ),
        (key, "hf_kept".into())
    );
    second.ws.destroy()?;
    assert!(
        !second.has(kind::DEPLOYMENT, NAME)?
            && !second.has(kind::ROUTE, NAME)?
            && !second.has(kind::CLAIM, CACHE)?
    );
    assert_eq!(
        second.kubectl.list(kind::SECRET, second.ns)?,
        [] as [Value; 0]
    );
    Ok(())
}

fn importing_what_is_not_there_fails(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.write("")?
        .fails(&["import", ADDRESS, &format!("{}/{NAME}", chat.ns)])?
        .complains(&[chat.ns])?;
    chat.ws
        .fails(&["import", ADDRESS, NAME])?
        .complains(&["namespace/name"])?;
    assert!(!chat.has_state()?);
    Ok(())
}
