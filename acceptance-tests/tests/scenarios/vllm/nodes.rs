//! `nodes`: one replica on several nodes, through LeaderWorkerSet.

use acceptance_tests::eventually;
use acceptance_tests::kubectl::name_of;
use acceptance_tests::sandbox::LEADER_WORKER_SET;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_group_is_created_repaired_resized_imported_and_destroyed,
        a_model_moves_to_two_nodes_and_back_with_its_service_and_cache,
        a_crashing_worker_is_named_although_its_group_is_recreated,
        a_cluster_without_the_controller_is_named,
    ]
}

const LEADER: &str = "chat-0";
const WORKER: &str = "chat-0-1";

/// The arguments of a model on this many nodes.
pub(super) fn on_nodes(nodes: usize) -> String {
    let cache = block("cache", &[r#"access_mode = "ReadWriteMany""#]);
    format!("nodes = {nodes}\n{cache}")
}

/// The pods that are not being deleted, by name.
pub(super) fn live_pods(kubectl: &Kubectl, ns: &str) -> Result<Vec<Value>> {
    let mut pods = kubectl.list(kind::POD, ns)?;
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    Ok(pods)
}

/// The names of the pods that have all of these labels.
fn selected<'a>(pods: &'a [Value], labels: &Value) -> Vec<&'a str> {
    let has_all = |pod: &&Value| {
        let has = |(key, value): (&String, &Value)| pod["metadata"]["labels"][key] == *value;
        labels.as_object().is_some_and(|it| it.iter().all(has))
    };
    pods.iter().filter(has_all).map(name_of).collect()
}

/// The value of a flag of vLLM's, after the kubelet has put the container's variables into it.
fn flag(pod: &Value, name: &str) -> Option<String> {
    let container = &pod["spec"]["containers"][0];
    let value =
        items(&container["args"]).find_map(|it| text(it).strip_prefix(&format!("{name}=")))?;
    let expand = |value: String, variable: &Value| {
        value.replace(
            &format!("$({})", text(&variable["name"])),
            text(&variable["value"]),
        )
    };
    Some(items(&container["env"]).fold(value.to_owned(), expand))
}

/// Checks that there is one ready group, whose pods can find their leader, and that clients reach only the leader's API.
fn expect_group(kubectl: &Kubectl, ns: &str, nodes: usize) -> Result<()> {
    let mut pods = live_pods(kubectl, ns)?;
    // The workers of a rollout's spare group are deleted after their leader has gone.
    pods.retain(|pod| !name_of(pod).starts_with("chat-1-"));
    let names: Vec<_> = pods.iter().map(name_of).collect();
    assert_eq!(names, [LEADER, WORKER, "chat-0-2"][..nodes]);

    let subdomain = text(&pods[0]["spec"]["subdomain"]);
    for (rank, pod) in pods.iter().enumerate() {
        let container = &pod["spec"]["containers"][0];
        assert_eq!(
            pod["status"]["containerStatuses"][0]["ready"], true,
            "{pod}"
        );
        assert_eq!(flag(pod, "--nnodes"), Some(nodes.to_string()));
        assert_eq!(
            flag(pod, "--pipeline-parallel-size"),
            Some(nodes.to_string())
        );
        assert_eq!(flag(pod, "--node-rank"), Some(rank.to_string()));
        assert_eq!(
            flag(pod, "--master-addr"),
            Some(format!("{LEADER}.{subdomain}.{ns}"))
        );
        assert_eq!(
            items(&container["args"]).any(|it| it == "--headless"),
            rank > 0
        );
        assert_eq!(container["startupProbe"].is_null(), rank > 0);
    }
    // The leader's name must resolve before it is ready, since it is not ready without its workers.
    let headless = &kubectl.get(kind::SERVICE, ns, subdomain)?["spec"];
    assert_eq!(headless["clusterIP"], "None");
    assert_eq!(headless["publishNotReadyAddresses"], true);
    let service = kubectl.get(kind::SERVICE, ns, NAME)?;
    assert_eq!(selected(&pods, &service["spec"]["selector"]), [LEADER]);

    let policy = &kubectl.get(kind::POD_NETWORK_POLICY, ns, "chat-nodes")?["spec"];
    let group = &policy["podSelector"];
    assert_eq!(selected(&pods, &group["matchLabels"]), names);
    let api = json!({ "ports": [{ "protocol": "TCP", "port": 8000 }] });
    assert_eq!(
        policy["ingress"],
        json!([{ "from": [{ "podSelector": group }] }, api])
    );
    Ok(())
}

fn a_group_is_created_repaired_resized_imported_and_destroyed(cx: &Context) -> Result<()> {
    let ns = cx.namespace.as_str();
    let drift = json!({ "spec": { "leaderWorkerTemplate": { "size": 3 } } });
    // LeaderWorkerSet's webhook rewrites a quantity to its shortest form, which must not count as drift.
    let resources = block("resources", &[r#"cpu_request = "1000m""#]);
    Lifecycle {
        address: ADDRESS,
        created: resource(NAME, ns, &on_nodes(2)),
        updated: resource(
            NAME,
            ns,
            &format!("{}{resources}rollout = \"surge\"", on_nodes(3)),
        ),
        drift: &|kubectl| kubectl.patch(LEADER_WORKER_SET, ns, NAME, &drift).map(drop),
        check_created: &|kubectl| expect_group(kubectl, ns, 2),
        check_updated: &|kubectl| expect_group(kubectl, ns, 3),
    }
    .run(cx)?;
    cx.east()?.kubectl.await_gone(kind::POD, ns, WORKER)
}

fn a_model_moves_to_two_nodes_and_back_with_its_service_and_cache(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    chat.apply(&on_nodes(1))?;
    let kept = || {
        anyhow::Ok([
            chat.kubectl.live_uid(kind::SERVICE, chat.ns, NAME)?,
            chat.cache_uid()?,
        ])
    };
    let await_pods = |count: usize| {
        eventually("the earlier pods to go", || {
            Ok((live_pods(chat.kubectl, chat.ns)?.len() == count).then_some(()))
        })
    };
    let before = kept()?;

    chat.apply(&on_nodes(2))?
        .says(&["0 added, 1 changed, 0 destroyed"])?;
    assert!(!chat.has(kind::DEPLOYMENT, NAME)?);
    await_pods(2)?;
    expect_group(chat.kubectl, chat.ns, 2)?;

    chat.apply(&on_nodes(1))?
        .says(&["0 added, 1 changed, 0 destroyed"])?;
    assert!(
        !chat.has(LEADER_WORKER_SET, NAME)? && !chat.has(kind::POD_NETWORK_POLICY, "chat-nodes")?
    );
    assert_eq!(chat.deployment()?["status"]["readyReplicas"], 1);
    await_pods(1)?;
    assert_eq!(flag(&chat.pod()?, "--nnodes"), None);
    assert_eq!(kept()?, before);
    chat.ws.expect_no_changes().map(drop)
}

/// The controller deletes a group at the first restart of a container, so no pod stays in a crash loop.
fn a_crashing_worker_is_named_although_its_group_is_recreated(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    chat.pods(Pods::NeverReady)?;
    let timeouts = block("timeouts", &[r#"create = "150s""#]);
    let mut apply = chat.write(&(on_nodes(2) + &timeouts))?.spawn(&["apply"])?;
    let crash = json!({ "metadata": { "annotations": { "sandbox.harmony.test/pods": Pods::Crash.to_string() } } });
    let run = eventually("the end of the apply", || {
        // Between two groups there is no worker.
        let _ = chat.kubectl.patch(kind::POD, chat.ns, WORKER, &crash);
        apply.finished()
    })?;
    run.failed()?
        .complains(&[WORKER, Pods::CRASH_LINE])?
        .omits(&["Timed out"])?;

    chat.pods(Pods::Ready)?;
    chat.apply(&on_nodes(2))?;
    expect_group(chat.kubectl, chat.ns, 2)
}

fn a_cluster_without_the_controller_is_named(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    let timeouts = block("timeouts", &[r#"create = "3s""#]);
    chat.apply_fails(&(on_nodes(2) + &timeouts))?
        .complains(&["LeaderWorkerSet", "nodes"])?;
    assert!(!chat.has(kind::CLAIM, CACHE)?);
    Ok(())
}
