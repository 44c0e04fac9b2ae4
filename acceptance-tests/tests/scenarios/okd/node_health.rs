//! `harmony_node_health`. Its server is tested on a real node, by `make test-node`.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![a_level_that_okd_keeps_in_line_with_the_constraints_is_no_obstacle, shared_lifecycle: both, plain_kubernetes_gets_a_privileged_namespace_until_destroy]
}

const ADDRESS: &str = "harmony_node_health.this";
const ENFORCE: &str = "pod-security.kubernetes.io/enforce";

fn config(cx: &Context, arguments: &str) -> String {
    block(
        ADDRESS,
        &format!(
            r#"namespace = "{}";image = "example.test/node-health:1";{arguments}"#,
            cx.namespace
        ),
    )
}

fn shared_lifecycle(cx: &Context) -> Result<()> {
    let ns = cx.namespace.as_str();
    // Host ports are the nodes', so each run takes its own.
    let port = if cx.cli == acceptance_tests::Cli::Tofu {
        25001
    } else {
        25011
    };
    let runs = |kubectl: &Kubectl, port: u16, nodes: u64| -> Result<()> {
        let daemons = kubectl.get(kind::DAEMON_SET, ns, "node-health")?;
        let pod = &daemons["spec"]["template"]["spec"];
        assert!(
            daemons["status"]["numberReady"].as_u64() >= Some(nodes),
            "{daemons}"
        );
        assert_eq!(
            json!([
                pod["hostNetwork"],
                pod["containers"][0]["ports"][0]["hostPort"]
            ]),
            json!([true, port])
        );
        assert!(
            pod["securityContext"]["runAsUser"].is_null(),
            "OKD assigns the user"
        );
        let class = text(&pod["priorityClassName"]);
        assert_eq!(
            kubectl.get("scheduling.k8s.io/v1/PriorityClass", "", class)?["value"],
            1_000_000_000
        );
        let rules =
            kubectl.get("rbac.authorization.k8s.io/v1/ClusterRole", "", class)?["rules"].take();
        assert_eq!(
            rules,
            json!([{ "apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"] }])
        );
        let binding = kubectl.get(
            "rbac.authorization.k8s.io/v1/RoleBinding",
            ns,
            "node-health-hostnetwork",
        )?;
        assert_eq!(
            binding["roleRef"]["name"],
            "system:openshift:scc:hostnetwork-v2"
        );
        Ok(())
    };
    let untolerant = json!({ "spec": { "template": { "spec": { "tolerations": null } } } });
    Lifecycle {
        address: ADDRESS,
        created: config(cx, &format!("port = {port}")),
        updated: config(
            cx,
            &format!(
                r#"port = {};node_selector = {{ "kubernetes.io/hostname" = "cpu-1" }}"#,
                port + 1
            ),
        ),
        drift: &|kubectl| {
            kubectl
                .patch(kind::DAEMON_SET, ns, "node-health", &untolerant)
                .map(drop)
        },
        check_created: &|kubectl| runs(kubectl, port, 4),
        check_updated: &|kubectl| runs(kubectl, port + 1, 1),
    }
    .run(cx)
}

fn plain_kubernetes_gets_a_privileged_namespace_until_destroy(cx: &Context) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let (ws, kubectl) = (cx.workspace_on(&west.admin)?, &west.kubectl);
    let enforce = |level: Value| {
        kubectl.patch(
            kind::NAMESPACE,
            "",
            ns,
            &json!({ "metadata": { "labels": { ENFORCE: level } } }),
        )
    };
    let level =
        || anyhow::Ok(kubectl.get(kind::NAMESPACE, "", ns)?["metadata"]["labels"][ENFORCE].take());
    west.set_pods(ns, Pods::Crash)?;
    enforce("restricted".into())?;
    ws.write(config(cx, ""))?
        .fails(&["apply"])?
        .complains(&["forbids the host's network"])?;
    assert_eq!(level()?, "restricted");

    enforce(Value::Null)?;
    ws.fails(&["apply"])?
        .complains(&["crash loop", Pods::CRASH_LINE, "port 25001 is free"])?;
    assert_eq!(level()?, "privileged");
    ws.write(config(cx, r#"node_selector = { zone = "nowhere" }"#))?
        .fails(&["apply"])?
        .complains(&["No node runs"])?;
    ws.destroy()?;
    assert_eq!(level()?, Value::Null);
    Ok(())
}

fn a_level_that_okd_keeps_in_line_with_the_constraints_is_no_obstacle(cx: &Context) -> Result<()> {
    let (east, ns) = (cx.east()?, cx.namespace.as_str());
    let sync_level = |level: &str| {
        let path = format!(
            "/api/v1/namespaces/{ns}?fieldManager=pod-security-admission-label-synchronization-controller"
        );
        let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": ns, "labels": { ENFORCE: level } } });
        east.kubectl
            .request("PATCH", &path, "application/apply-patch+yaml", &namespace)
    };
    sync_level("restricted")?;
    let ws = cx.workspace_on(&east.admin)?;
    let mut apply = ws.write(config(cx, "port = 25900"))?.spawn(&["apply"])?;
    apply.until("the binding", || {
        east.kubectl.find(
            "rbac.authorization.k8s.io/v1/RoleBinding",
            ns,
            "node-health-hostnetwork",
        )
    })?;
    sync_level("privileged")?;
    apply.wait()?.succeeded()?;
    assert_eq!(ws.resource(ADDRESS)?["ready"], true);
    ws.destroy().map(drop)
}
