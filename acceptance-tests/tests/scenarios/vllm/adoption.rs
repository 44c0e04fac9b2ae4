//! What a create does when harmony has already made objects under its names.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_finished_model_is_refused_whatever_its_arguments,
        the_variable_adopts_and_the_first_owner_is_told,
        the_variable_adopts_with_other_arguments,
        create_before_destroy_needs_a_new_name: both,
        a_running_create_is_not_adopted,
        an_interrupted_create_is_adopted_without_waiting_for_a_heartbeat,
        adoption_leaves_what_the_configuration_does_not_name,
    ]
}

/// What the error about a finished resource must have.
const ADVICE: [&str; 4] = [
    "already exists",
    "import {",
    "HARMONY_ADOPT_EXISTING",
    "create_before_destroy",
];

/// Two workspaces that know nothing of each other.
fn two_workspaces(cx: &Context) -> Result<(Chat<'_>, Chat<'_>)> {
    Ok((Chat::on(cx, cx.west()?)?, Chat::on(cx, cx.west()?)?))
}

fn a_finished_model_is_refused_whatever_its_arguments(cx: &Context) -> Result<()> {
    let (first, second) = two_workspaces(cx)?;
    first.apply("")?;
    for arguments in ["", "max_model_len = 512"] {
        second.apply_fails(arguments)?.complains(&ADVICE)?;
    }
    second.ws.set_env("HARMONY_ADOPT_EXISTING", "false");
    second.apply_fails("")?.complains(&ADVICE)?;
    second.proxy.expect_no_writes()?;
    first.ws.expect_no_changes().map(drop)
}

fn the_variable_adopts_and_the_first_owner_is_told(cx: &Context) -> Result<()> {
    let (first, second) = two_workspaces(cx)?;
    first.apply("require_api_key = true")?;
    let (before, pod, key) = (first.deployment()?, first.pod()?, first.api_key()?);
    second
        .write("require_api_key = true")?
        .adopting(&["apply", "-json"])?
        .succeeded()?
        .warns(&["Adopting"])?;
    let after = second.deployment()?;
    assert_ne!(owner_of(&after), owner_of(&before));
    assert_eq!(
        (uid_of(&second.pod()?), second.api_key()?),
        (uid_of(&pod), key),
        "adoption disturbed the model"
    );

    first
        .ws
        .fails(&["plan"])?
        .complains(&["has another owner", owner_of(&after)])?;
    first.ws.attempt(&["destroy", "-refresh=false"])?;
    second.ws.expect_no_changes().map(drop)
}

fn the_variable_adopts_with_other_arguments(cx: &Context) -> Result<()> {
    let (first, second) = two_workspaces(cx)?;
    first.apply("")?;
    let cache = first.cache_uid()?;
    second
        .write("max_model_len = 512")?
        .adopting(&["apply"])?
        .succeeded()?
        .says(&["Adopting"])?;
    assert!(has_arg(&second.deployment()?, "--max-model-len=512"));
    assert_eq!(second.cache_uid()?, cache);
    second.ws.expect_no_changes().map(drop)
}

fn create_before_destroy_needs_a_new_name(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    let early = block("lifecycle", &["create_before_destroy = true"]);
    chat.apply(&early)?;
    let (cache, deployment) = (chat.cache_uid()?, chat.deployment()?);
    chat.proxy.take();
    chat.ws
        .fails(&["apply", "-replace", ADDRESS])?
        .complains(&ADVICE)?;
    chat.proxy.expect_no_writes()?;
    assert_eq!(
        (chat.cache_uid()?, uid_of(&chat.deployment()?)),
        (cache, uid_of(&deployment))
    );
    chat.ws.expect_no_changes()?;

    let renamed = resource(NAME, chat.ns, &early).replace(r#"= "chat""#, r#"= "talk""#);
    chat.ws
        .write(renamed)?
        .apply()?
        .says(&["1 added, 0 changed, 1 destroyed"])?;
    assert!(chat.has(kind::DEPLOYMENT, "talk")? && !chat.has(kind::DEPLOYMENT, NAME)?);
    Ok(())
}

fn a_running_create_is_not_adopted(cx: &Context) -> Result<()> {
    let (first, second) = two_workspaces(cx)?;
    let apply = first.stuck_create("")?;
    // The timeout ends a create that wrongly adopts, and then waits for the same pod.
    let ws = second.write(&block("timeouts", &[r#"create = "60s""#]))?;
    for run in [ws.attempt(&["apply"])?, ws.adopting(&["apply"])?] {
        run.failed()?
            .complains(&["is being created by another run"])?;
    }
    second.proxy.expect_no_writes()?;
    first.pods(Pods::Ready)?;
    apply.wait()?.succeeded()?;
    first.ws.expect_no_changes().map(drop)
}

fn an_interrupted_create_is_adopted_without_waiting_for_a_heartbeat(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.stuck_create("")?.interrupted()?;
    chat.pods(Pods::Ready)?;
    // Measured between two requests, so that the time which the CLI takes to start does not count.
    let (first_request, until_first_write) = (OnceLock::new(), Arc::new(OnceLock::new()));
    let measured = until_first_write.clone();
    chat.proxy.inject(move |seen| {
        let start = first_request.get_or_init(Instant::now);
        if seen.is_write() {
            measured.get_or_init(|| start.elapsed());
        }
        None
    });
    chat.ws.apply()?.says(&["Adopting"])?;
    let waited = until_first_write.get().context("nothing was written")?;
    assert!(*waited < Duration::from_secs(10), "it waited {waited:?}");
    Ok(())
}

fn adoption_leaves_what_the_configuration_does_not_name(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.stuck_create("require_api_key = true")?.interrupted()?;
    let key = chat.api_key()?;
    chat.pods(Pods::Ready)?;
    chat.write("")?
        .run(&["apply", "-json"])?
        .warns(&["Left in place", "chat-api-key"])?;
    assert!(!chat.state()?.to_string().contains("chat-api-key"));
    chat.ws.expect_no_changes()?;

    // No later run takes it for one of its own either.
    chat.apply("max_model_len = 512")?;
    chat.ws.destroy()?;
    assert_eq!(chat.api_key()?, key);
    Ok(())
}
