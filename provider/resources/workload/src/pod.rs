//! A pod's resources, tolerations and environment.

use super::put;
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::Advice;
use harmony_kubernetes::types::{DataKey, Key, LabelValue, Labels, ObjectName, Quantity};
use harmony_kubernetes::wait::Cause;
use serde_json::{Value as Json, json};
use tfplugin::{Choice, Diagnostic, Model};

/// Where a Deployment, a Job or a LeaderWorkerSet has its pod templates.
pub const TEMPLATES: [&str; 3] = [
    "/spec/template",
    "/spec/leaderWorkerTemplate/leaderTemplate",
    "/spec/leaderWorkerTemplate/workerTemplate",
];

/// Less memory than this is a forgotten unit, or `m` (thousandths) for `Mi`.
const LEAST_BYTES: u64 = 1 << 20;

/// CPU and memory for each replica. Nothing is requested or limited unless it is set here.
#[derive(Model)]
#[tf(rule = cpu_fits(cpu_request, cpu_limit), rule = memory_fits(memory_request, memory_limit))]
pub struct Resources {
    /// The cores reserved, such as `"2"` or `"500m"`.
    pub cpu_request: Option<Quantity>,
    /// The cores at which it is throttled.
    pub cpu_limit: Option<Quantity>,
    /// The memory reserved, such as `"10Gi"`.
    pub memory_request: Option<Quantity>,
    /// The memory at which it is killed. `/dev/shm` counts towards it.
    pub memory_limit: Option<Quantity>,
}

fn limit_fits(
    resource: &str,
    request: &Option<Quantity>,
    limit: &Option<Quantity>,
) -> Result<(), Diagnostic> {
    match request.as_ref().zip(limit.as_ref()) {
        Some((request, limit)) if limit < request => Err(Diagnostic::error(
            format!("{resource}_limit is below {resource}_request"),
            format!("The limit is {limit} and the request {request}. Raise the limit, or lower the request."),
        )
        .at(&*format!("{resource}_limit"))),
        _ => Ok(()),
    }
}

fn cpu_fits(request: &Option<Quantity>, limit: &Option<Quantity>) -> Result<(), Diagnostic> {
    limit_fits("cpu", request, limit)
}

fn memory_fits(request: &Option<Quantity>, limit: &Option<Quantity>) -> Result<(), Diagnostic> {
    request
        .iter()
        .filter(|request| request.units() > 0)
        .try_for_each(|request| plausible_bytes("memory_request", request))?;
    limit
        .iter()
        .try_for_each(|limit| plausible_bytes("memory_limit", limit))?;
    limit_fits("memory", request, limit)
}

/// Refuses an amount of memory or storage below 1Mi.
pub fn plausible_bytes(argument: &str, amount: &Quantity) -> Result<(), Diagnostic> {
    if amount.units() >= LEAST_BYTES {
        return Ok(());
    }
    let detail = format!(
        "\"{amount}\" is less than 1Mi. Give a unit, as in \"512Mi\" or \"10Gi\"; \"m\" means thousandths of a byte."
    );
    Err(Diagnostic::error(format!("Invalid {argument}"), detail).at(argument))
}

impl Resources {
    /// A container's `resources`, with `devices` of an extended resource.
    pub fn render(&self, device: &str, devices: u32) -> Json {
        let mut resources = json!({});
        let sides = [
            ("requests", &self.cpu_request, &self.memory_request),
            ("limits", &self.cpu_limit, &self.memory_limit),
        ];
        for (side, cpu, memory) in sides {
            let mut amounts = json!({});
            put(&mut amounts, "cpu", cpu);
            put(&mut amounts, "memory", memory);
            put(
                &mut amounts,
                device,
                (devices > 0).then(|| devices.to_string()),
            );
            put(&mut resources, side, amounts);
        }
        resources
    }

    /// The inverse of [`Resources::render`], without the devices.
    pub fn import(container: &Json) -> Json {
        let (requests, limits) = (
            container.at("/resources/requests"),
            container.at("/resources/limits"),
        );
        json!({
            "cpu_request": requests["cpu"], "cpu_limit": limits["cpu"],
            "memory_request": requests["memory"], "memory_limit": limits["memory"],
        })
    }
}

/// Lets the pods run on nodes with a taint.
#[derive(Model)]
#[tf(rule = matches_something(key, operator, value), rule = only_eviction_is_timed(effect, toleration_seconds))]
pub struct Toleration {
    /// The taint's key. Without one, `operator` must be `Exists`, and every taint is tolerated.
    pub key: Option<Key>,
    /// How the taint's value is matched. Default: `Equal`.
    pub operator: Option<Operator>,
    /// The taint's value, for `Equal`.
    pub value: Option<LabelValue>,
    /// The taint's effect. Default: any.
    pub effect: Option<Effect>,
    /// How long a pod stays on a node after a `NoExecute` taint appears. Default: for ever.
    pub toleration_seconds: Option<u32>,
}

/// How a toleration matches a taint's value.
#[derive(Choice, PartialEq)]
#[tf(verbatim)]
pub enum Operator {
    /// The values are the same.
    Equal,
    /// Any value matches.
    Exists,
}

/// What a taint does to a pod that does not tolerate it.
#[derive(Choice, PartialEq)]
#[tf(verbatim)]
pub enum Effect {
    /// The pod is not placed on the node.
    NoSchedule,
    /// It is placed there only if no other node fits.
    PreferNoSchedule,
    /// It is also evicted if it runs there.
    NoExecute,
}

fn matches_something(
    key: &Option<Key>,
    operator: &Option<Operator>,
    value: &Option<LabelValue>,
) -> Result<(), Diagnostic> {
    let invalid =
        |argument, detail| Err(Diagnostic::error("Invalid toleration", detail).at(argument));
    match operator {
        Some(Operator::Exists) if value.is_some() => invalid(
            "value",
            "`Exists` matches any value. Remove `value`, or use `Equal`.",
        ),
        Some(Operator::Equal) | None if key.is_none() => invalid(
            "key",
            "Set `key`, or `operator = \"Exists\"` to tolerate every taint.",
        ),
        _ => Ok(()),
    }
}

fn only_eviction_is_timed(
    effect: &Option<Effect>,
    seconds: &Option<u32>,
) -> Result<(), Diagnostic> {
    if seconds.is_none() || *effect == Some(Effect::NoExecute) {
        return Ok(());
    }
    Err(Diagnostic::error(
        "Invalid toleration",
        "`toleration_seconds` needs `effect = \"NoExecute\"`.",
    )
    .at("toleration_seconds"))
}

impl Toleration {
    /// Sorted, so that the order of the blocks restarts no pod.
    pub fn render(all: &[Self]) -> Vec<Json> {
        let render = |toleration: &Self| {
            let mut rendered = json!({
                "key": toleration.key,
                "operator": toleration.operator.as_ref().map(Operator::as_str),
                "value": toleration.value.as_ref().filter(|value| !value.is_empty()),
                "effect": toleration.effect.as_ref().map(Effect::as_str),
            });
            rendered["tolerationSeconds"] = toleration.toleration_seconds.into();
            rendered
        };
        let mut rendered: Vec<_> = all.iter().map(render).collect();
        rendered.sort_by_cached_key(Json::to_string);
        rendered
    }

    /// Whether it matches this taint of a node.
    pub fn tolerates(&self, taint: &Json) -> bool {
        let has_value = self.operator == Some(Operator::Exists)
            || self.value.as_ref().map_or("", |value| value) == taint.text("/value");
        let has_effect = self
            .effect
            .as_ref()
            .is_none_or(|effect| taint["effect"] == effect.as_str());
        has_value && has_effect && self.key.as_ref().is_none_or(|key| taint["key"] == ***key)
    }

    /// The inverse of [`Toleration::render`].
    pub fn import(pod: &Json) -> Json {
        let import = |toleration: &Json| {
            let mut block = toleration.clone();
            block["toleration_seconds"] = toleration["tolerationSeconds"].clone();
            block
        };
        pod.items("/tolerations").iter().map(import).collect()
    }
}

/// One value of an existing Secret in the same namespace.
#[derive(Model)]
pub struct SecretKey {
    /// The Secret's name.
    pub name: ObjectName,
    /// The key in it.
    pub key: DataKey,
}

/// Text for `args` or an `env` value, in which the kubelet would otherwise expand `$(NAME)`.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// The inverse of [`literal`].
pub fn from_literal(text: &Json) -> String {
    text.as_str().unwrap_or_default().replace("$$", "$")
}

/// An entry of `env` with this value.
pub fn variable(name: &str, value: &str) -> Json {
    json!({"name": name, "value": literal(value), "valueFrom": null})
}

/// An entry of `env` that reads a key of a Secret.
pub fn secret_variable(name: &str, secret: &str, key: &str) -> Json {
    json!({"name": name, "value": null, "valueFrom": {"secretKeyRef": {"name": secret, "key": key, "optional": null}}})
}

/// The same, for a Secret or key without which the pod may still start.
pub fn optional_secret_variable(name: &str, secret: &str, key: &str) -> Json {
    let mut variable = secret_variable(name, secret, key);
    variable["valueFrom"]["secretKeyRef"]["optional"] = true.into();
    variable
}

/// A probe of an HTTP path on the port named `http`.
pub fn http_probe(path: &str, period: u64, failures: u64) -> Json {
    json!({
        "httpGet": {"path": path, "port": "http"}, "periodSeconds": period, "timeoutSeconds": period, "failureThreshold": failures,
        "exec": null, "tcpSocket": null, "grpc": null, "initialDelaySeconds": null,
    })
}

/// A volume with exactly this source.
pub fn volume(name: &str, kind: &str, source: Json) -> Json {
    let mut volume =
        json!({"name": name, "emptyDir": null, "hostPath": null, "persistentVolumeClaim": null});
    volume[kind] = source;
    volume
}

/// Sorted, so that their order restarts no pod.
pub fn pull_secrets(names: &[ObjectName]) -> Json {
    std::collections::BTreeSet::from_iter(names)
        .iter()
        .map(|name| json!({"name": name}))
        .collect()
}

/// The inverse of [`pull_secrets`].
pub fn import_pull_secrets(pod: &Json) -> Json {
    pod.items("/imagePullSecrets")
        .iter()
        .map(|secret| secret["name"].clone())
        .collect()
}

/// Masks one annotation of an object or a pod template.
pub fn mask_annotation(object: &mut Json, key: &str, mask: &mut dyn FnMut(&mut Json)) {
    let annotations = object.pointer_mut("/metadata/annotations");
    annotations
        .and_then(|it| it.get_mut(key))
        .into_iter()
        .for_each(mask);
}

/// Masks the headers of a probe's or a hook's request, which may have a token.
fn mask_headers(request: &mut Json, mask: &mut dyn FnMut(&mut Json)) {
    let headers = request.get_mut("httpHeaders").and_then(Json::as_array_mut);
    let private = headers
        .into_iter()
        .flatten()
        .filter(|it| it["name"] != "Host");
    private.filter_map(|it| it.get_mut("value")).for_each(mask);
}

/// Masks every variable's value, command, argument and header of any container in an object.
pub fn mask(object: &mut Json, mask: &mut dyn FnMut(&mut Json)) {
    for field in ["command", "args"] {
        object
            .get_mut(field)
            .and_then(Json::as_array_mut)
            .into_iter()
            .flatten()
            .for_each(&mut *mask);
    }
    if let Some(Json::Array(variables)) = object.get_mut("env") {
        variables
            .iter_mut()
            .filter_map(|variable| variable.get_mut("value"))
            .filter(|value| !value.is_null())
            .for_each(&mut *mask);
    }
    mask_headers(object, mask);
    match object {
        Json::Object(members) => members
            .values_mut()
            .for_each(|member| self::mask(member, mask)),
        Json::Array(elements) => elements
            .iter_mut()
            .for_each(|element| self::mask(element, mask)),
        _ => {}
    }
}

/// What to do about a pod that fits no node.
pub fn scheduling_advice() -> [Advice; 2] {
    [
        Advice::new(
            Cause::Unschedulable,
            "resources",
            "Lower the requests in `resources`.",
        )
        .if_it_mentions("Insufficient"),
        Advice::new(
            Cause::Unschedulable,
            "node_selector",
            "Change `node_selector`, or add a `toleration`.",
        ),
    ]
}

/// What to do about a pod that does not start, for any resource with the usual arguments.
pub fn advice() -> Vec<Advice> {
    let started = [
        Advice::new(
            Cause::ImagePull,
            "image",
            "Check `image`. A private registry needs `image_pull_secrets`.",
        ),
        Advice::new(
            Cause::OutOfMemory,
            "resources",
            "Raise `memory_limit` in `resources`.",
        ),
    ];
    scheduling_advice().into_iter().chain(started).collect()
}

/// Says where a pod may run, as whom, and how it gets its images.
pub fn place(
    pod: &mut Json,
    nodes: &Labels,
    tolerations: &[Toleration],
    account: &Option<ObjectName>,
    registries: &[ObjectName],
) {
    put(pod, "nodeSelector", nodes);
    put(pod, "tolerations", Toleration::render(tolerations));
    put(pod, "imagePullSecrets", pull_secrets(registries));
    // The server fills each of these two from the other, so they can only be removed together.
    put(pod, "serviceAccountName", account);
    put(pod, "serviceAccount", account);
}
