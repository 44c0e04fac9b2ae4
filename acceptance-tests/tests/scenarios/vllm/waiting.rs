//! When a wait ends, and what it then says. An unrecoverable state has to end it long before the timeout.

use std::time::Duration;

use acceptance_tests::sandbox::Node;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        an_image_that_cannot_be_pulled_ends_the_wait,
        a_missing_secret_ends_the_wait,
        a_crash_loop_ends_the_wait_with_the_log,
        running_out_of_memory_ends_the_wait,
        too_many_gpus_end_the_wait_after_the_grace,
        an_unbound_volume_ends_the_wait_after_the_grace,
        a_node_that_arrives_within_the_grace_saves_the_create,
        a_pod_killed_by_its_probe_shows_the_event_and_the_exit,
        a_timeout_shows_the_probe_event_and_the_log,
        an_old_ready_pod_does_not_prove_an_update,
        a_slow_pod_is_watched_and_its_progress_logged,
        wait_false_skips_readiness,
    ]
}

fn fails_early(chat: &Chat, arguments: &str) -> Result<Run> {
    let run = chat.apply_fails(&(block("timeouts", &[r#"create = "2m""#]) + arguments))?;
    assert!(
        run.took < Duration::from_secs(120),
        "the wait ran to its timeout: {run}"
    );
    assert!(!chat.has_state()?);
    Ok(run)
}

fn with_pods(cx: &Context, pods: Pods) -> Result<Chat<'_>> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.pods(pods)?;
    Ok(chat)
}

fn an_image_that_cannot_be_pulled_ends_the_wait(cx: &Context) -> Result<()> {
    let run = fails_early(
        &with_pods(cx, Pods::ImagePull)?,
        r#"image = "example.test/absent:1""#,
    )?;
    assert!(
        ["failed to pull image", "Back-off pulling image"]
            .iter()
            .any(|cause| run.contains(cause)),
        "{run}"
    );
    run.complains(&[r#"image "example.test/absent:1""#])
        .map(drop)
}

fn a_missing_secret_ends_the_wait(cx: &Context) -> Result<()> {
    let reference = block(
        "hf_token_secret",
        &[r#"name = "absent""#, r#"key = "token""#],
    );
    fails_early(&with_pods(cx, Pods::Ready)?, &reference)?
        .complains(&[r#"secret "absent" not found"#])
        .map(drop)
}

fn a_crash_loop_ends_the_wait_with_the_log(cx: &Context) -> Result<()> {
    fails_early(&with_pods(cx, Pods::Crash)?, "")?
        .complains(&["code 3", Pods::CRASH_LINE])
        .map(drop)
}

fn running_out_of_memory_ends_the_wait(cx: &Context) -> Result<()> {
    let limit = block("resources", &[r#"memory_limit = "4Gi""#]);
    fails_early(&with_pods(cx, Pods::OutOfMemory)?, &limit)?
        .complains(&["OOMKilled", "memory_limit", Pods::LOADING_LINE])
        .map(drop)
}

fn too_many_gpus_end_the_wait_after_the_grace(cx: &Context) -> Result<()> {
    let run = fails_early(
        &with_pods(cx, Pods::Ready)?,
        "gpus = 16\nscheduling_grace = \"3s\"",
    )?;
    assert!(
        run.took > Duration::from_secs(3),
        "no grace was given: {run}"
    );
    run.complains(&["Insufficient nvidia.com/gpu", ": gpus = 16"])
        .map(drop)
}

fn an_unbound_volume_ends_the_wait_after_the_grace(cx: &Context) -> Result<()> {
    let arguments = block("cache", &[r#"storage_class = "absent""#]) + r#"scheduling_grace = "3s""#;
    fails_early(&with_pods(cx, Pods::Ready)?, &arguments)?
        .complains(&[CACHE, r#""absent" not found"#])
        .map(drop)
}

fn a_node_that_arrives_within_the_grace_saves_the_create(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    let mut apply = chat
        .write(&pod::on_reserved_node(chat.ns))?
        .spawn(&["apply"])?;
    let unschedulable = |pod: &Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
    apply.until("an unschedulable pod", || {
        Ok(chat
            .kubectl
            .list(kind::POD, chat.ns)?
            .into_iter()
            .find(unschedulable))
    })?;
    chat.cluster.add_node(&Node {
        name: chat.ns,
        gpus: 1,
        product: None,
        reserved: true,
    })?;
    apply.wait()?.succeeded()?;
    assert_eq!(chat.pod()?["spec"]["nodeName"], chat.ns);
    Ok(())
}

fn a_pod_killed_by_its_probe_shows_the_event_and_the_exit(cx: &Context) -> Result<()> {
    fails_early(&with_pods(cx, Pods::ProbeKilled)?, "")?
        .complains(&[Pods::PROBE_EVENT, "137", "startup_timeout"])
        .map(drop)
}

fn a_timeout_shows_the_probe_event_and_the_log(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    // The pod runs before the clock starts, however busy the machine is.
    chat.stuck_create("")?.interrupted()?;
    let run = chat.apply_fails(&block("timeouts", &[r#"create = "8s""#]))?;
    run.complains(&["Timed out", Pods::PROBE_EVENT, Pods::LOADING_LINE])
        .map(drop)
}

fn an_old_ready_pod_does_not_prove_an_update(cx: &Context) -> Result<()> {
    let chat = with_pods(cx, Pods::Ready)?;
    let shared = block("cache", &[r#"access_mode = "ReadWriteMany""#]) + "replicas = 2\n";
    chat.apply(&shared)?;
    chat.pods(Pods::Crash)?;
    chat.apply_fails(&format!("{shared}image = \"example.test/vllm:2\""))?
        .complains(&[Pods::CRASH_LINE])?;
    assert_eq!(
        chat.deployment()?["status"]["readyReplicas"],
        1,
        "one old replica should still serve"
    );

    // Going back must not be stopped by the pod that is still crashing.
    chat.pods(Pods::Ready)?;
    chat.apply(&shared)?;
    assert_eq!(chat.deployment()?["status"]["readyReplicas"], 2);
    Ok(())
}

fn a_slow_pod_is_watched_and_its_progress_logged(cx: &Context) -> Result<()> {
    let mut chat = with_pods(cx, Pods::Slow(8))?;
    chat.ws = chat.ws.traced();
    chat.apply("")?;
    assert_eq!(
        (
            chat.state()?["ready"].take(),
            chat.deployment()?["status"]["readyReplicas"].take()
        ),
        (true.into(), 1.into())
    );
    let seen = chat.proxy.take();
    let about_pods: Vec<_> = seen
        .iter()
        .filter(|seen| seen.path.ends_with("/pods"))
        .collect();
    assert!(
        about_pods.iter().any(|seen| seen.is_watch()) && about_pods.len() < 8,
        "not a watch: {about_pods:?}"
    );
    let progress = |line: &str| {
        line.contains("[INFO]")
            && line.contains("provider.terraform-provider-harmony")
            && line.contains(NAME)
    };
    assert!(
        chat.ws.log()?.lines().any(progress),
        "no progress was logged"
    );
    Ok(())
}

fn wait_false_skips_readiness(cx: &Context) -> Result<()> {
    let chat = with_pods(cx, Pods::NeverReady)?;
    chat.apply("wait = false")?;
    assert_eq!(chat.state()?["ready"], false);
    chat.ws.expect_no_changes()?;
    chat.pods(Pods::Ready)?;
    chat.kubectl
        .until(kind::DEPLOYMENT, chat.ns, NAME, |deployment| {
            deployment["status"]["availableReplicas"] == 1
        })?;
    chat.ws.apply()?.says(&["0 changed"])?;
    assert_eq!(chat.state()?["ready"], true);
    Ok(())
}
