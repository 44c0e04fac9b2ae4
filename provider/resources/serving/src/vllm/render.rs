//! The objects that the arguments become, and the order in which they are written.

use super::spec::RolloutStrategy;
use super::{Facts, Vllm, autoscale, credentials, drain, group, import, pod};
use crate::monitor::{self, ServiceMonitor};
use crate::publishing::{self, PORT};
use harmony_kubernetes::backend::{Address, Desired, Stage};
use harmony_kubernetes::wait::{Admission, Condition, GroupRollout, JobCompletion, Rollout};
use harmony_kubernetes::{ObjectRef, kinds};
use harmony_workload::{job, put, settings};
use serde_json::{Value as Json, json};

/// On pods that check a key. The Service selects by it, so that a new route never reaches an old, open pod.
pub const KEYED: &str = "harmony/api-key";

pub struct Names {
    pub service: ObjectRef,
    pub hf_token: ObjectRef,
    pub api_key: ObjectRef,
    pub deployment: ObjectRef,
    /// In place of the Deployment, with several `nodes`.
    pub groups: ObjectRef,
    pub prefetch: ObjectRef,
}

impl Names {
    pub fn at(Address { namespace, name }: &Address) -> Self {
        Self {
            service: kinds::SERVICE.named(namespace, name),
            hf_token: kinds::SECRET.named(namespace, format!("{name}-hf-token")),
            api_key: kinds::SECRET.named(namespace, format!("{name}-api-key")),
            deployment: kinds::DEPLOYMENT.named(namespace, name),
            groups: kinds::LEADER_WORKER_SET.named(namespace, name),
            prefetch: kinds::JOB.named(namespace, format!("{name:.54}-prefetch")),
        }
    }
}

pub fn selector(name: &str) -> Json {
    json!({"app.kubernetes.io/name": "vllm", "app.kubernetes.io/instance": name})
}

/// The labels by which the Deployment finds its pods.
pub fn own_selector(vllm: &Vllm, facts: &Facts) -> Json {
    let imported = facts.selector.as_ref();
    imported
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_else(|| selector(&vllm.name))
}

/// The labels by which the Service finds them.
pub fn serving_selector(vllm: &Vllm, facts: &Facts) -> Json {
    let mut labels = own_selector(vllm, facts);
    put(&mut labels, KEYED, vllm.has_api_key().then_some("required"));
    labels
}

/// The prefetch, if it has to run; then the pods and their route; and then the autoscaler, which must not stop a pod
/// that is still loading.
pub fn stages(vllm: &Vllm, facts: &Facts) -> Vec<Stage> {
    let (address, on_okd) = (vllm.address(), facts.okd.is_some());
    let has_defaults = facts
        .pod_defaults
        .are_due(|| pod::template(vllm, facts, false));
    let template = pod::template(vllm, facts, has_defaults);
    let grace = vllm.scheduling_grace.0;
    let prefetch = vllm.prefetch_job(&template);
    let mut workload = workload(vllm, facts, template, has_defaults);

    let mut stages = Vec::new();
    let mut objects = vec![service(vllm, facts)];
    objects.extend(vllm.cache.render_claim(&address, facts));
    let secrets = credentials::render(vllm).secrets.into_iter();
    let (api_key, token): (Vec<_>, Vec<_>) =
        secrets.partition(|it| it.reference == Names::at(&address).api_key);
    objects.extend(token);
    // A new key must not come before a download that may fail, since the old pods have the old one.
    let (early_key, late_key) = if vllm.prefetch {
        (Vec::new(), api_key)
    } else {
        (api_key, Vec::new())
    };
    objects.extend(early_key);
    objects.extend(vllm.pod.mounted_objects(&address));
    prefetch
        .iter()
        .for_each(|it| job::note_on(&mut workload, it));
    if let Some(job) = prefetch.filter(|it| job::has_to_run(it, &facts.job_done_and_gone)) {
        let completion = JobCompletion::new(job.reference.clone(), grace).mandatory();
        objects.push(job);
        stages.push(Stage {
            objects: std::mem::take(&mut objects),
            ready: vec![Box::new(completion)],
        });
    }

    let reference = workload.reference.clone();
    let mut ready: Vec<Box<dyn Condition>> = vec![match vllm.nodes {
        1 => Box::new(Rollout::new(reference.clone(), &workload.body, grace)),
        _ => Box::new(GroupRollout::new(reference.clone(), grace)),
    }];
    objects.extend(late_key);
    // The private ports are closed before any pod opens them.
    objects.extend((vllm.nodes > 1).then(|| vllm.group_policy()));
    objects.push(workload);
    objects.extend(policies(vllm, facts, has_defaults));
    if let Some(expose) = &vllm.expose {
        // Outside `/v1`, vLLM runs inference without asking for the key.
        let mut route = expose.render(&address, PORT, "/v1", on_okd);
        if has_defaults {
            publishing::balance(&mut route, expose);
        }
        ready.extend(Admission::new(route.reference.clone(), &route.body, on_okd).awaited());
        objects.push(route);
    }
    let implied = ServiceMonitor::IMPLIED;
    let uses_thanos = vllm.autoscale.as_ref().is_some_and(|it| it.uses_thanos());
    let monitor = vllm
        .service_monitor
        .as_ref()
        .or(uses_thanos.then_some(&implied));
    objects.extend(monitor.map(|it| it.render(&address, &selector(&vllm.name), "http")));
    objects.extend(
        vllm.autoscale
            .iter()
            .flat_map(|it| it.access_objects(&address)),
    );
    stages.push(Stage { objects, ready });

    if let Some(autoscale) = &vllm.autoscale {
        let scaled_object = autoscale.render(&address, &reference);
        stages.push(Stage {
            ready: vec![Box::new(autoscale::Accepted(
                scaled_object.reference.clone(),
            ))],
            objects: vec![scaled_object],
        });
    }
    let objects = stages.iter_mut().flat_map(|stage| &mut stage.objects);
    publishing::label(objects, &selector(&vllm.name));
    stages
}

fn service(vllm: &Vllm, facts: &Facts) -> Desired {
    let target = facts.port_name.as_deref().unwrap_or("http");
    let ports = json!([{"name": "http", "port": PORT, "targetPort": target}]);
    let mut body = json!({"spec": {"selector": serving_selector(vllm, facts), "ports": ports}});
    if vllm.autoscale.is_some() {
        body["metadata"]["annotations"] = monitor::scrape_annotations(PORT);
    }
    Desired::new(Names::at(&vllm.address()).service, "name", body)
}

/// The disruption budget and the policy of `allow_from`, as far as there are any.
fn policies(vllm: &Vllm, facts: &Facts, has_defaults: bool) -> Vec<Desired> {
    let (address, on_okd, mut objects) = (vllm.address(), facts.okd.is_some(), Vec::new());
    let pods = match vllm.nodes {
        1 => own_selector(vllm, facts),
        _ => group::selector(&vllm.name),
    };
    if vllm.pod.disruption_budget
        && facts
            .pod_defaults
            .need_budget(has_defaults, vllm.most_replicas())
    {
        objects.push(settings::disruption_budget(&address, &pods));
    }
    if let Some(allow_from) = &vllm.pod.allow_from {
        let is_routed = vllm.expose.iter().any(|it| it.is_for_okd_router(on_okd));
        let mut policy = allow_from.render(&address, &own_selector(vllm, facts), on_okd, is_routed);
        if vllm.nodes > 1 {
            policy.body["spec"]["ingress"][0]["ports"] = group::api_port();
        }
        objects.push(policy);
    }
    objects
}

fn workload(vllm: &Vllm, facts: &Facts, template: Json, has_defaults: bool) -> Desired {
    let mut workload = match vllm.nodes {
        1 => deployment(vllm, facts, template),
        _ => vllm.leader_worker_set(template),
    };
    if vllm.rollout == RolloutStrategy::Recreate {
        // One of the other kind holds the GPUs.
        let names = Names::at(&vllm.address());
        workload = workload.replacing(Some(if vllm.nodes == 1 {
            names.groups
        } else {
            names.deployment
        }));
    }
    vllm.pod.annotate(&mut workload);
    import::annotate(vllm, &mut workload);
    if has_defaults {
        settings::mark_defaults(&mut workload);
    }
    match vllm.autoscale {
        Some(_) => workload.autoscaled(),
        None => workload,
    }
}

fn deployment(vllm: &Vllm, facts: &Facts, template: Json) -> Desired {
    let rolling = |spare: u8| json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": spare, "maxUnavailable": 1 - spare}});
    let strategy = match vllm.rollout {
        RolloutStrategy::Surge => rolling(1),
        RolloutStrategy::Recreate if vllm.most_replicas() > 1 => rolling(0),
        RolloutStrategy::Recreate => json!({"type": "Recreate", "rollingUpdate": null}),
    };
    let mut spec = json!({
        "replicas": vllm.least_replicas(),
        "selector": {"matchLabels": own_selector(vllm, facts)},
        "strategy": strategy,
        "progressDeadlineSeconds": vllm.progress_deadline().as_secs(),
        "template": template,
    });
    if vllm.rollout == RolloutStrategy::Surge && vllm.drain_seconds() > 0 {
        // Gateways find pods through DNS, which may cache for 30 seconds. This and the old pod's pause cover that.
        spec["minReadySeconds"] = drain::PAUSE_SECONDS.into();
    }
    Desired::new(
        Names::at(&vllm.address()).deployment,
        "name",
        json!({"spec": spec}),
    )
}
