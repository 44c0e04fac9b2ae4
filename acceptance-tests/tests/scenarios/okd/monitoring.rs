//! `harmony_okd_user_workload_monitoring`, and vLLM's ServiceMonitor.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![a_configuration_that_the_operator_refuses_ends_the_wait,
        shared_lifecycle_changes_and_restores_only_its_own_keys: both,
        ignored_arguments_keep_what_was_set_by_hand,
        vllm_is_scraped_through_its_service
    ]
}

/// A cluster has one monitoring configuration, so the two CLIs take turns.
static MONITORING: Mutex<()> = Mutex::new(());

const ADDRESS: &str = "harmony_okd_user_workload_monitoring.this";
const PLATFORM: [&str; 2] = ["openshift-monitoring", "cluster-monitoring-config"];
const USER: [&str; 2] = [
    "openshift-user-workload-monitoring",
    "user-workload-monitoring-config",
];
const THEIRS: &str = "# Sized by hand.\nprometheusK8s:\n    retention: 30d # the audit\n";

fn config(kubectl: &Kubectl, [namespace, name]: [&str; 2]) -> Result<Value> {
    Ok(kubectl
        .find(kind::CONFIG_MAP, namespace, name)?
        .unwrap_or_default()["data"]["config.yaml"]
        .clone())
}

fn set_config(kubectl: &Kubectl, [namespace, name]: [&str; 2], text: &str) -> Result<()> {
    let metadata = json!({ "namespace": namespace, "name": name });
    kubectl
        .apply(
            &json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": { "config.yaml": text } }),
        )
        .map(drop)
}

fn shared_lifecycle_changes_and_restores_only_its_own_keys(cx: &Context) -> Result<()> {
    let _turn = lock(&MONITORING);
    let (kubectl, ws) = (&cx.east()?.kubectl, cx.workspace_on(&cx.east()?.admin)?);
    set_config(kubectl, PLATFORM, "a: [hunter2\n")?;
    ws.write(block(ADDRESS, ""))?
        .fails(&["apply"])?
        .complains(&["Cannot read config.yaml", "line"])?
        .omits(&["hunter2"])?;
    ws.point_at(&cx.west()?.admin)?;
    ws.fails(&["apply"])?
        .complains(&["not a full OKD cluster"])?;

    set_config(kubectl, PLATFORM, THEIRS)?;
    let later = THEIRS.replace("30d", "60d");
    Lifecycle {
        address: ADDRESS,
        created: block(ADDRESS, ""),
        updated: block(ADDRESS, "alertmanager = false"),
        drift: &|kubectl| {
            set_config(
                kubectl,
                PLATFORM,
                &format!("{later}enableUserWorkload: false\n"),
            )
        },
        check_created: &|kubectl| {
            assert!(
                text(&config(kubectl, PLATFORM)?)
                    .ends_with("0d # the audit\nenableUserWorkload: true\n")
            );
            assert_eq!(
                config(kubectl, USER)?,
                "alertmanager:\n  enableAlertmanagerConfig: true\n  enabled: true\n"
            );
            for server in ["prometheus", "alertmanager"] {
                let servers = kubectl.get(
                    kind::STATEFUL_SET,
                    USER[0],
                    &format!("{server}-user-workload"),
                )?;
                assert_eq!(servers["status"]["readyReplicas"], 1);
            }
            Ok(())
        },
        check_updated: &|kubectl| {
            assert!(
                text(&config(kubectl, PLATFORM)?)
                    .ends_with("alertmanagerMain:\n  enableUserAlertmanagerConfig: true\n")
            );
            assert_eq!(config(kubectl, USER)?, "alertmanager:\n  enabled: false\n");
            Ok(())
        },
    }
    .run(cx)?;
    assert_eq!(
        [config(kubectl, PLATFORM)?, config(kubectl, USER)?],
        [later.into(), Value::Null]
    );
    Ok(())
}

fn ignored_arguments_keep_what_was_set_by_hand(cx: &Context) -> Result<()> {
    let _turn = lock(&MONITORING);
    let (kubectl, ws) = (&cx.east()?.kubectl, cx.workspace_on(&cx.east()?.admin)?);
    let write = |team: &str, ignored: &str| {
        let lifecycle = format!("lifecycle {{;ignore_changes = {ignored};}}");
        ws.write(block(
            ADDRESS,
            &format!("labels = {{ team = {team:?} }};{lifecycle}"),
        ))
    };
    let user = |routing: bool, enabled: bool| {
        format!("alertmanager:\n  enableAlertmanagerConfig: {routing}\n  enabled: {enabled}\n")
    };
    set_config(kubectl, PLATFORM, THEIRS)?;
    write("a", "[alertmanager_config]")?.apply()?;
    set_config(kubectl, USER, &user(true, false))?;
    write("a", "[alertmanager]")?.expect_no_changes()?;
    write("a", "[alertmanager_config]")?
        .apply()?
        .says(&["1 changed"])?;
    assert_eq!(config(kubectl, USER)?, user(true, true));

    set_config(kubectl, USER, &user(false, true))?;
    ws.expect_no_changes()?;
    write("b", "[alertmanager_config]")?
        .apply()?
        .says(&["1 changed"])?;
    assert_eq!(config(kubectl, USER)?, user(false, true));

    set_config(kubectl, USER, &user(false, false))?;
    write("b", "[alertmanager, alertmanager_config]")?.expect_no_changes()?;
    write("b", "[]")?
        .apply()?
        .says(&["false -> true", "1 changed"])?;
    assert_eq!(config(kubectl, USER)?, user(true, true));
    ws.expect_no_changes()?;
    ws.destroy()?;
    assert_eq!(
        [config(kubectl, PLATFORM)?, config(kubectl, USER)?],
        [THEIRS.into(), Value::Null]
    );
    Ok(())
}

fn vllm_is_scraped_through_its_service(cx: &Context) -> Result<()> {
    let (ns, address) = (cx.namespace.as_str(), "harmony_vllm_deployment.chat");
    let model = |more: &str| {
        block(
            address,
            &format!(
                r#"name = "chat";namespace = "{ns}";model = "example/chat";gpus = 0;service_monitor {{;{more};}}"#
            ),
        )
    };
    let kind = "monitoring.coreos.com/v1/ServiceMonitor";
    let scrapes = |kubectl: &Kubectl, interval: &str| -> Result<()> {
        let (monitor, service) = (
            kubectl.get(kind, ns, "chat")?,
            kubectl.get(kind::SERVICE, ns, "chat")?,
        );
        let port = &service["spec"]["ports"][0]["name"];
        assert_eq!(
            monitor["spec"]["endpoints"],
            json!([{ "port": port, "path": "/metrics", "interval": interval }])
        );
        let selector = monitor["spec"]["selector"]["matchLabels"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        assert!(
            !selector.is_empty()
                && selector
                    .iter()
                    .all(|(key, value)| service["metadata"]["labels"][key] == *value)
        );
        Ok(())
    };
    Lifecycle {
        address,
        created: model(""),
        updated: model(r#"interval = "10s";labels = { release = "prometheus" }"#),
        drift: &|kubectl| kubectl.delete(kind, ns, "chat"),
        check_created: &|kubectl| scrapes(kubectl, "30s"),
        check_updated: &|kubectl| scrapes(kubectl, "10s"),
    }
    .run(cx)
}

fn a_configuration_that_the_operator_refuses_ends_the_wait(cx: &Context) -> Result<()> {
    let mut cluster = cx.private_cluster()?;
    [Flavour::Okd, Flavour::OkdOperators]
        .into_iter()
        .try_for_each(|it| cluster.install(it))?;
    set_config(
        &cluster.kubectl,
        ["openshift-monitoring", "cluster-monitoring-config"],
        "prometheusk8s: {}\n",
    )?;
    cx.workspace_on(&cluster.admin)?
        .write(block("harmony_okd_user_workload_monitoring.this", ""))?
        .fails(&["apply"])?
        .complains(&["InvalidConfiguration", "unknown field"])?
        .omits(&["Timed out"])
        .map(drop)
}
