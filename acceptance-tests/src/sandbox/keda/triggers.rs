//! What KEDA's `prometheus` triggers would read. No Prometheus is asked.

use anyhow::Result;
use serde_json::Value;

use super::TRIGGER_AUTHENTICATION;
use crate::kubectl::{Kubectl, namespace_of};
use crate::sandbox::thanos;
use crate::{items, text};

/// How many replicas a trigger asks for, or KEDA's message if its query fails.
pub(super) type Reading = Result<u64, String>;

/// A reading for each trigger while the model has this many `requests`, or KEDA's message if one is set up wrongly.
pub(super) fn read(
    kubectl: &Kubectl,
    scaled: &Value,
    requests: u64,
) -> Result<Result<Vec<Reading>, &'static str>> {
    let mut readings = Vec::new();
    for trigger in items(&scaled["spec"]["triggers"]) {
        let metadata = &trigger["metadata"];
        let (address, query) = (text(&metadata["serverAddress"]), text(&metadata["query"]));
        let threshold = text(&metadata["threshold"]).parse::<u64>().unwrap_or(0);
        if trigger["type"] != "prometheus"
            || address.is_empty()
            || query.is_empty()
            || threshold == 0
        {
            return Ok(Err(
                "error parsing prometheus metadata: missing required parameter",
            ));
        }
        let token = bearer_token(kubectl, namespace_of(scaled), trigger)?;
        if metadata["authModes"] == "bearer" && token.is_empty() {
            return Ok(Err(
                "error parsing prometheus metadata: bearer token=<empty> is required when bearer auth is enabled",
            ));
        }
        let refusal = match address.contains(thanos::HOST) {
            true => thanos::refusal(kubectl, &token, text(&metadata["namespace"]))?,
            false => None,
        };
        readings.push(if let Some(status) = refusal {
            Err(format!(
                "prometheus query api returned error. status: {status}"
            ))
        } else if address.contains(".invalid") {
            Err(format!(
                "Get \"{address}/api/v1/query\": dial tcp: no such host"
            ))
        } else if query.contains("vllm:num_requests") {
            Ok(requests.div_ceil(threshold))
        } else if metadata["ignoreNullValues"] == "false" {
            Err(
                "prometheus metrics 'prometheus' target may be lost, the result is empty"
                    .to_owned(),
            )
        } else {
            Ok(0)
        });
    }
    Ok(Ok(readings))
}

/// Empty, as upstream, if anything on the way to it is missing.
fn bearer_token(kubectl: &Kubectl, namespace: &str, trigger: &Value) -> Result<String> {
    let Some(name) = trigger["authenticationRef"]["name"].as_str() else {
        return Ok(String::new());
    };
    let authentication = kubectl
        .find(TRIGGER_AUTHENTICATION, namespace, name)?
        .unwrap_or_default();
    let token = items(&authentication["spec"]["secretTargetRef"])
        .find(|it| it["parameter"] == "bearerToken")
        .and_then(|it| {
            kubectl
                .secret(namespace, text(&it["name"]), text(&it["key"]))
                .ok()
        });
    Ok(token.unwrap_or_default())
}
