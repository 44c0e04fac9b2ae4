//! `autoscale`: KEDA chooses the number of replicas.

use std::collections::BTreeSet;

use acceptance_tests::llm_gateway::PodNetwork;
use acceptance_tests::sandbox::real::prometheus;
use acceptance_tests::sandbox::{
    Controller, LEADER_WORKER_SET, SCALED_OBJECT, TRIGGER_AUTHENTICATION,
};
use acceptance_tests::{eventually, retry};

use super::nodes::{live_pods, on_nodes};
use super::*;

pub fn all() -> Vec<Scenario> {
    let mut all = scenarios![
        an_autoscaler_on_thanos_is_created_repaired_changed_imported_and_destroyed,
        replicas_pass_to_the_autoscaler_and_back_and_no_pod_is_lost,
        groups_are_scaled_and_imported_and_a_missing_gateway_is_named,
        a_missing_or_unreachable_prometheus_and_a_missing_keda_are_named,
    ];
    // The stand-in evaluates no query.
    if Controller::Keda.is_wanted() {
        all.extend(scenarios![
            an_idle_model_goes_to_zero_and_a_request_to_the_gateway_wakes_it
        ]);
    }
    all
}

const AUTOSCALER: &str = "keda-hpa-chat";

/// The arguments of a model on one node whose autoscaler has these, with the cache that several replicas need.
fn autoscaled(arguments: &[&str]) -> String {
    on_nodes(1) + &block("autoscale", arguments)
}

/// An autoscaler that asks the given Prometheus, and aims for four requests on each replica.
fn on_prometheus(arguments: &[&str]) -> String {
    let url = format!("prometheus_url = \"{}\"", prometheus::URL);
    let autoscale = block("autoscale", &[&[&url, "requests = 4"], arguments].concat());
    autoscale + "service_monitor {}\n"
}

/// Waits until one of the ScaledObject's conditions has this reason.
fn await_reason(kubectl: &Kubectl, ns: &str, reason: &str) -> Result<Value> {
    kubectl.until(SCALED_OBJECT, ns, NAME, |it| {
        items(&it["status"]["conditions"]).any(|it| it["reason"] == reason)
    })
}

impl Chat<'_> {
    fn await_replicas(&self, kind: &str, count: u64) -> Result<()> {
        let has_them = |it: &Value| {
            it["spec"]["replicas"] == count
                && it["status"]["readyReplicas"].as_u64().unwrap_or(0) == count
        };
        self.kubectl.until(kind, self.ns, NAME, has_them).map(drop)
    }

    fn pod_uids(&self) -> Result<BTreeSet<String>> {
        let pods = live_pods(self.kubectl, self.ns)?;
        Ok(pods.iter().map(|pod| uid_of(pod).to_owned()).collect())
    }

    /// Waits until the real Prometheus answers the query of the ScaledObject's trigger with this one value.
    fn await_answer(&self, trigger: &str, value: f64) -> Result<()> {
        let scaled = self.get(SCALED_OBJECT)?;
        let query = text(&named(&scaled["spec"]["triggers"], trigger)["metadata"]["query"]);
        eventually(&format!("{query} to give {value}"), || {
            Ok((prometheus::query(query)? == [value]).then_some(()))
        })
    }
}

fn an_autoscaler_on_thanos_is_created_repaired_changed_imported_and_destroyed(
    cx: &Context,
) -> Result<()> {
    let (east, ns) = (cx.east()?, cx.namespace.as_str());
    east.set_requests(ns, 1)?;
    let scales_between = |kubectl: &Kubectl, min: u64, max: u64| {
        // Only an answer from Thanos makes it active.
        await_reason(kubectl, ns, "ScalerActive")?;
        let has_bounds =
            |it: &Value| it["spec"]["minReplicas"] == min && it["spec"]["maxReplicas"] == max;
        kubectl.until(kind::AUTOSCALER, ns, AUTOSCALER, has_bounds)?;
        assert_eq!(
            kubectl.get(kind::DEPLOYMENT, ns, NAME)?["status"]["readyReplicas"],
            min
        );
        Ok(())
    };
    let drift = json!({ "spec": { "maxReplicaCount": 9 } });
    Lifecycle {
        address: ADDRESS,
        created: resource(NAME, ns, &autoscaled(&["max = 2"])),
        updated: resource(
            NAME,
            ns,
            &autoscaled(&["min = 2", "max = 3", "requests = 8"]),
        ),
        drift: &|kubectl| kubectl.patch(SCALED_OBJECT, ns, NAME, &drift).map(drop),
        check_created: &|kubectl| scales_between(kubectl, 1, 2),
        check_updated: &|kubectl| scales_between(kubectl, 2, 3),
    }
    .run(cx)?;
    assert!(east.kubectl.list(TRIGGER_AUTHENTICATION, ns)?.is_empty());
    east.kubectl.await_gone(kind::AUTOSCALER, ns, AUTOSCALER)
}

fn replicas_pass_to_the_autoscaler_and_back_and_no_pod_is_lost(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    chat.cluster.set_requests(chat.ns, 7)?;
    let apply = |arguments: &str| chat.apply(&format!("{}{arguments}", on_nodes(1)));
    apply("replicas = 2")?;
    let pods = chat.pod_uids()?;
    apply(&on_prometheus(&["max = 4"]))?;
    assert_eq!(chat.deployment()?["spec"]["replicas"], 2);
    assert_eq!(chat.pod_uids()?, pods);

    // Neither the running nor the waiting half of these would need a third replica.
    chat.cluster.set_requests(chat.ns, 11)?;
    chat.await_replicas(kind::DEPLOYMENT, 3)?;
    if Controller::Keda.is_wanted() {
        chat.await_answer("requests", 11.0)?;
    }
    let pods = chat.pod_uids()?;
    chat.ws.expect_no_changes()?;
    apply(&(on_prometheus(&["max = 5"]) + r#"annotations = { "example.com/contact" = "ops" }"#))?;
    assert_eq!(chat.deployment()?["spec"]["replicas"], 3);

    apply("replicas = 3")?;
    assert!(!chat.has(SCALED_OBJECT, NAME)?);
    chat.kubectl
        .await_gone(kind::AUTOSCALER, chat.ns, AUTOSCALER)?;
    assert_eq!(chat.pod_uids()?, pods);
    chat.edit(kind::DEPLOYMENT, &json!({ "spec": { "replicas": 1 } }))?;
    chat.ws.plan()?.expect(ADDRESS, &["update"]).map(drop)
}

fn groups_are_scaled_and_imported_and_a_missing_gateway_is_named(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    chat.apply(&(on_nodes(2) + &on_prometheus(&["min = 0", "max = 2", r#"idle_timeout = "1s""#])))?;
    await_reason(chat.kubectl, chat.ns, "TriggerError")?;
    assert_eq!(chat.get(LEADER_WORKER_SET)?["spec"]["replicas"], 1);

    chat.cluster.set_requests(chat.ns, 20)?;
    chat.await_replicas(LEADER_WORKER_SET, 2)?;
    assert_eq!(chat.pod_uids()?.len(), 4);
    chat.ws
        .expect_no_changes()?
        .says(&["cannot scale the model", "harmony_llm_gateway"])?;
    cx.workspace_on(&chat.cluster.admin)?
        .expect_clean_import(ADDRESS, &format!("{}/{NAME}", chat.ns))
}

fn a_missing_or_unreachable_prometheus_and_a_missing_keda_are_named(cx: &Context) -> Result<()> {
    let plain = Chat::on(cx, cx.west()?)?;
    plain
        .apply_fails(&autoscaled(&["max = 2"]))?
        .complains(&["needs a Prometheus", "prometheus_url"])?;
    let timeouts = block("timeouts", &[r#"create = "3s""#]);
    let given = ["max = 2", r#"prometheus_url = "http://prometheus.invalid""#];
    plain
        .apply_fails(&(autoscaled(&given) + &timeouts))?
        .complains(&["KEDA"])?;
    assert!(!plain.has(kind::DEPLOYMENT, NAME)?);

    let chat = Chat::on(cx, cx.east()?)?;
    chat.apply(&autoscaled(&given))?;
    await_reason(chat.kubectl, chat.ns, "TriggerError")?;
    chat.ws
        .expect_no_changes()?
        .says(&["cannot scale the model", "TriggerError"])
        .map(drop)
}

fn an_idle_model_goes_to_zero_and_a_request_to_the_gateway_wakes_it(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    let gateway = format!(
        r#"resource "harmony_llm_gateway" "llm" {{
          name      = "llm"
          namespace = "{}"
          model {{ deployment = {ADDRESS}.id }}
          key {{ name = "search" }}
        }}"#,
        chat.ns
    );
    chat.ws.file("gateway.tf", gateway)?;
    let arguments = block(
        "autoscale",
        &["min = 0", "max = 1", r#"idle_timeout = "5s""#],
    );
    chat.apply(&arguments)?;
    let mut network = PodNetwork::new(chat.kubectl)?;
    let gateway = network.start_gateway(chat.ns, "llm")?;
    let client = gateway.client(&chat.kubectl.secret(chat.ns, "llm-key-search", "api-key")?);
    chat.cluster
        .set_metrics_address(chat.ns, &gateway.metrics_address().to_string())?;

    chat.await_replicas(kind::DEPLOYMENT, 0)?;
    await_reason(chat.kubectl, chat.ns, "ScaledObjectReady")?;
    chat.ws.expect_no_changes()?.omits(&["cannot scale"])?;
    chat.apply(&(arguments + "max_model_len = 512"))?;
    assert_eq!(chat.deployment()?["spec"]["replicas"], 0);

    let refused = client.chat(MODEL)?;
    assert!(
        refused.status == 503 && refused.headers.contains_key("retry-after"),
        "{refused:?}"
    );
    chat.await_replicas(kind::DEPLOYMENT, 1)?;
    chat.await_answer("gateway", 1.0)?;
    network.start_model(chat.ns, NAME)?;
    retry(|| client.chat(MODEL)?.ok())?;
    chat.ws.expect_no_changes().map(drop)
}
