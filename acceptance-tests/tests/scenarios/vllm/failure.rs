//! Runs that fail, are interrupted or meet faults, and the runs after them.

use std::collections::HashSet;

use acceptance_tests::proxy::Fault;
use acceptance_tests::sandbox::Flavour;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_late_api_and_a_restarting_server_are_waited_out,
        transient_faults_are_retried,
        a_timed_out_create_leaves_no_state_and_the_retry_adopts: both,
        ctrl_c_ends_a_wait_and_the_retry_converges: both,
        ctrl_c_ends_a_request_that_hangs,
        a_killed_run_converges_on_the_next_apply,
        an_update_whose_pods_fail_is_retried_by_the_next_plan,
        an_update_that_is_half_written_is_finished_by_the_next_apply,
        an_update_that_times_out_is_retried_by_the_next_plan,
        a_delete_that_times_out_keeps_the_state,
    ]
}

fn a_late_api_and_a_restarting_server_are_waited_out(cx: &Context) -> Result<()> {
    let (mut cluster, ns) = (cx.private_cluster()?, cx.namespace.as_str());
    cluster.set_pods(ns, Pods::NeverReady)?;
    let (kubectl, proxy) = (cluster.kubectl.clone(), Proxy::start(&cluster.admin)?);
    let ws = cx.workspace_on(&proxy.access)?;
    let expose = [
        r#"kind = "gateway""#,
        r#"host = "chat.example.test""#,
        r#"gateway_name = "public""#,
        r#"gateway_namespace = "gateways""#,
    ];
    let mut apply = ws
        .write(resource(NAME, ns, &block("expose", &expose)))?
        .spawn(&["apply"])?;
    apply.until("a look for the API", || {
        Ok(proxy
            .take()
            .into_iter()
            .find(|seen| seen.path.contains("gateway.networking")))
    })?;
    cluster.install(Flavour::Gateway)?;

    apply.until("a pod", || Ok(kubectl.list(kind::POD, ns)?.pop()))?;
    cluster.restart_api_server()?;
    cluster.set_pods(ns, Pods::Ready)?;
    apply.wait()?.succeeded()?;
    assert_eq!(ws.resource(ADDRESS)?["ready"], true);
    kubectl.get(kind::HTTP_ROUTE, ns, NAME).map(drop)
}

fn transient_faults_are_retried(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    let faults = [
        Fault::LostAnswer,
        Fault::Status(429, "TooManyRequests"),
        Fault::Status(500, "InternalError"),
        Fault::Reset,
        Fault::Html(502),
    ];
    // The first of each distinct request fails, each in the next way.
    let flaky = || {
        let mut met = HashSet::new();
        chat.proxy.inject(move |seen| {
            let turn = met.len() % faults.len();
            met.insert((seen.method.clone(), seen.path.clone(), seen.is_watch()))
                .then_some(faults[turn])
        });
    };
    flaky();
    chat.apply("require_api_key = true")?;
    assert_eq!(chat.state()?["ready"], true);
    flaky();
    chat.ws.expect_no_changes()?;
    flaky();
    chat.ws.destroy()?;
    assert!(!chat.has(kind::DEPLOYMENT, NAME)? && !chat.has(kind::CLAIM, CACHE)?);
    Ok(())
}

fn a_timed_out_create_leaves_no_state_and_the_retry_adopts(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.pods(Pods::NeverReady)?;
    chat.apply_fails(&block("timeouts", &[r#"create = "8s""#]))?
        .complains(&["Timed out", CACHE])?;
    assert!(
        !chat.has_state()?,
        "a tainted resource would be destroyed with its volume"
    );
    let cache = chat.cache_uid()?;

    // The retry may well have corrected an argument.
    chat.pods(Pods::Ready)?;
    chat.apply("max_model_len = 512")?
        .says(&["1 added, 0 changed, 0 destroyed"])?;
    assert_eq!(chat.cache_uid()?, cache);
    chat.ws.expect_no_changes().map(drop)
}

fn ctrl_c_ends_a_wait_and_the_retry_converges(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.stuck_create("")?.interrupted()?;
    let cache = chat.cache_uid()?;
    chat.pods(Pods::Ready)?;
    chat.ws.apply()?.says(&["0 destroyed"])?;
    assert_eq!(
        (chat.cache_uid()?, chat.state()?["ready"].take()),
        (cache, true.into())
    );
    Ok(())
}

fn ctrl_c_ends_a_request_that_hangs(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.proxy
        .inject(|seen| seen.is_write().then_some(Fault::Hang));
    let mut apply = chat.write("")?.spawn(&["apply"])?;
    apply.until("a write", || Ok(chat.proxy.take_writes().pop()))?;
    apply.interrupted()?;
    assert!(!chat.has_state()?);
    Ok(())
}

fn a_killed_run_converges_on_the_next_apply(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.stuck_create("require_api_key = true")?.kill()?;
    let (cache, key, pod) = (chat.cache_uid()?, chat.api_key()?, chat.pod()?);
    chat.pods(Pods::Ready)?;
    chat.ws.apply()?.says(&["1 added"])?;
    assert_eq!((chat.cache_uid()?, chat.api_key()?), (cache, key));
    assert_eq!(
        uid_of(&chat.pod()?),
        uid_of(&pod),
        "the download was started again"
    );
    chat.ws.expect_no_changes().map(drop)
}

fn an_update_whose_pods_fail_is_retried_by_the_next_plan(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply("")?;
    chat.pods(Pods::OutOfMemory)?;
    chat.apply_fails("max_model_len = 512")?
        .complains(&["OOMKilled"])?;
    assert_eq!(chat.state()?["ready"], false);
    chat.ws.plan()?.expect(ADDRESS, &["update"])?;
    chat.pods(Pods::Ready)?;
    chat.kubectl
        .until(kind::DEPLOYMENT, chat.ns, NAME, |deployment| {
            deployment["status"]["readyReplicas"] == 1
        })?;
    chat.ws.apply()?;
    assert_eq!(
        [&chat.state()?["ready"], &chat.state()?["max_model_len"]],
        [&json!(true), &json!(512)]
    );
    chat.ws.expect_no_changes().map(drop)
}

fn an_update_that_is_half_written_is_finished_by_the_next_apply(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply("")?;
    chat.proxy.inject(|seen| {
        (seen.is_write() && seen.path.contains("/deployments/"))
            .then_some(Fault::Status(403, "Forbidden"))
    });
    chat.apply_fails("max_model_len = 512\nrequire_api_key = true")?
        .complains(&["Deployment", "injected Forbidden"])?;
    assert!(
        !chat.state()?["objects"]
            .to_string()
            .contains("--max-model-len=512"),
        "the state claims what was not written"
    );
    chat.proxy.heal();
    chat.ws
        .run(&["apply", "-refresh=false"])?
        .says(&["1 changed"])?;
    assert!(has_arg(&chat.deployment()?, "--max-model-len=512") && !chat.api_key()?.is_empty());
    chat.ws.expect_no_changes().map(drop)
}

fn an_update_that_times_out_is_retried_by_the_next_plan(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply("")?;
    chat.pods(Pods::NeverReady)?;
    chat.apply_fails(&(block("timeouts", &[r#"update = "5s""#]) + "max_model_len = 512"))?
        .complains(&["Timed out"])?;
    chat.ws
        .run(&["plan"])?
        .says(&["0 to add, 1 to change, 0 to destroy"])
        .map(drop)
}

fn a_delete_that_times_out_keeps_the_state(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply(&block("timeouts", &[r#"delete = "5s""#]))?;
    chat.edit(
        kind::DEPLOYMENT,
        &json!({ "metadata": { "finalizers": ["example.test/hold"] } }),
    )?;
    let refused = chat.ws.fails(&["destroy"]);
    chat.edit(
        kind::DEPLOYMENT,
        &json!({ "metadata": { "finalizers": null } }),
    )?;
    refused?.complains(&["Deployment", "example.test/hold"])?;
    assert!(chat.has_state()?);
    // The short timeout stays in the state, and a busy machine may need more than one go.
    acceptance_tests::eventually("a destroy", || Ok(chat.ws.destroy().ok()))?;
    assert!(
        !chat.has_state()? && !chat.has(kind::CLAIM, CACHE)? && !chat.has(kind::SERVICE, NAME)?
    );
    Ok(())
}
