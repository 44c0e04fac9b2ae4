//! Whose objects a run may touch.

use acceptance_tests::Plan;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        objects_carry_one_owner_id_and_one_field_manager,
        a_name_held_by_someone_else_is_refused_with_an_import_block,
        an_update_does_not_take_someone_elses_object,
        an_object_of_another_resource_is_refused_without_an_import_block,
        a_create_fails_if_its_objects_get_another_owner_while_it_waits,
        an_update_fails_if_its_objects_get_another_owner_while_it_waits,
        a_destroy_leaves_an_object_whose_owner_changed_after_the_refresh: both,
        an_imported_model_can_be_changed_and_destroyed,
        importing_what_is_not_there_fails,
    ]
}

/// What a run says when it finds that its objects are no longer its own.
const TAKEN: [&str; 2] = ["has another owner", "Someone else took it"];

/// Gives an object an owner id that no resource has.
fn give_away(chat: &Chat, kind: &str, name: &str) -> Result<Value> {
    let patch = json!({ "metadata": { "labels": { OWNER: "0123456789abcdef" } } });
    chat.kubectl.patch(kind, chat.ns, name, &patch)
}

/// Gives all objects away while `apply` waits for a pod, and then lets the pod become ready.
fn expect_taken_while_waiting(chat: &Chat, apply: Running) -> Result<()> {
    let objects = [
        (kind::DEPLOYMENT, NAME),
        (kind::SERVICE, NAME),
        (kind::CLAIM, CACHE),
    ];
    let mut theirs = Value::Null;
    for (kind, name) in objects {
        theirs = give_away(chat, kind, name)?;
    }
    chat.pods(Pods::Ready)?;
    apply.wait()?.failed()?.complains_of_any(&TAKEN)?;
    for (kind, name) in objects {
        let object = chat.kubectl.get(kind, chat.ns, name)?;
        assert_eq!(
            owner_of(&object),
            owner_of(&theirs),
            "{kind} was taken back"
        );
    }
    Ok(())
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
        objects.len() == 5 && !owner_of(&deployment).is_empty(),
        "{objects:?}"
    );
    for object in objects.iter().flatten() {
        assert_eq!(owner_of(object), owner_of(&deployment));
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

fn an_object_of_another_resource_is_refused_without_an_import_block(cx: &Context) -> Result<()> {
    let (first, second) = (Chat::on(cx, cx.east()?)?, Chat::on(cx, cx.east()?)?);
    first.apply("")?;
    let (ns, id) = (first.ns, first.state()?["id"].take());
    let web_app = format!(r#"name = "{NAME}";namespace = "{ns}";image = "example.test/chat:1""#);
    let service =
        "{apiVersion: v1, kind: Service, metadata: {name: chat}, spec: {ports: [{port: 80}]}}";
    let manifest = format!(r#"namespace = "{ns}";content = "{service}""#);
    for (address, body) in [
        ("harmony_webapp.it", web_app),
        ("harmony_manifest.it", manifest),
    ] {
        let ws = second.ws.write(acceptance_tests::block(address, &body))?;
        for run in [ws.attempt(&["apply"])?, ws.adopting(&["apply"])?] {
            run.failed()?
                .complains(&["belongs to another resource", text(&id)])?
                .omits(&["import {", CACHE])?;
        }
    }
    second.proxy.expect_no_writes()?;
    first.ws.expect_no_changes().map(drop)
}

fn a_create_fails_if_its_objects_get_another_owner_while_it_waits(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    expect_taken_while_waiting(&chat, chat.stuck_create("")?)?;
    assert!(!chat.has_state()?);
    Ok(())
}

fn an_update_fails_if_its_objects_get_another_owner_while_it_waits(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply("")?;
    let old = chat.pod()?;
    chat.pods(Pods::NeverReady)?;
    let mut apply = chat.write("max_model_len = 512")?.spawn(&["apply"])?;
    let is_new = |pod: &Value| uid_of(pod) != uid_of(&old) && pod["status"]["phase"] == "Running";
    apply.until("the new pod", || {
        Ok(chat
            .kubectl
            .list(kind::POD, chat.ns)?
            .into_iter()
            .find(is_new))
    })?;
    expect_taken_while_waiting(&chat, apply)
}

fn a_destroy_leaves_an_object_whose_owner_changed_after_the_refresh(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply("")?;
    chat.ws.run(&["plan", "-destroy", "-out", Plan::FILE])?;
    let theirs = give_away(&chat, kind::SERVICE, NAME)?;
    chat.ws.attempt(&["apply", Plan::FILE])?;
    assert_eq!(chat.get(kind::SERVICE)?, theirs);
    Ok(())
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
