//! Plays the webhook that gives each pod of a LeaderWorkerSet its index and the `LWS_` variables.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{GROUP_INDEX, NAME, SERVICE_PER_GROUP, SIZE, SUBDOMAIN_POLICY, WORKER_INDEX, label};
use crate::https::{Certificates, Server, respond};
use crate::kubectl::{Kubectl, name_of, namespace_of};
use crate::sandbox::webhook::Webhook;
use crate::{items, text};

pub const WEBHOOK: Webhook = Webhook {
    is_mutating: true,
    group: "",
    plural: "pods",
    operations: &["CREATE"],
    label: Some(NAME),
};

pub fn start(kubectl: &Kubectl) -> Result<Server> {
    let certificates = Certificates::new()?;
    let server = Server::start(&certificates, |request| {
        let answer = review(request.body()).ok();
        std::future::ready(answer.map(|it| respond(200, "application/json", it.to_string())))
    })?;
    WEBHOOK.register(kubectl, &server.url(), &certificates)?;
    Ok(server)
}

fn review(body: &[u8]) -> Result<Value> {
    let mut review: Value = serde_json::from_slice(body)?;
    let mut request = review["request"].take();
    let pod = mutated(request["object"].take());
    let patch = json!([
        { "op": "replace", "path": "/metadata/labels", "value": pod["metadata"]["labels"] },
        { "op": "replace", "path": "/spec", "value": pod["spec"] },
    ]);
    review["response"] = json!({ "uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string()) });
    Ok(review)
}

fn mutated(mut pod: Value) -> Value {
    let is_leader = label(&pod, WORKER_INDEX) == "0";
    let ordinal = name_of(&pod).rsplit('-').next().into();
    pod["metadata"]["labels"][if is_leader { GROUP_INDEX } else { WORKER_INDEX }] = ordinal;
    if pod["metadata"]["annotations"][SUBDOMAIN_POLICY] == SERVICE_PER_GROUP {
        pod["spec"]["subdomain"] = name_of(&pod).into();
    }
    let leader = format!(
        "{}-{}.{}.{}",
        label(&pod, NAME),
        label(&pod, GROUP_INDEX),
        text(&pod["spec"]["subdomain"]),
        namespace_of(&pod)
    );
    let variables = [
        json!({ "name": "LWS_LEADER_ADDRESS", "value": leader }),
        json!({ "name": "LWS_GROUP_SIZE", "value": pod["metadata"]["annotations"][SIZE] }),
        json!({ "name": "LWS_WORKER_INDEX", "value": label(&pod, WORKER_INDEX) }),
    ];
    for list in ["initContainers", "containers"] {
        for container in pod["spec"]
            .get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            container["env"] = variables
                .iter()
                .chain(items(&container["env"]))
                .cloned()
                .collect();
        }
    }
    pod
}
