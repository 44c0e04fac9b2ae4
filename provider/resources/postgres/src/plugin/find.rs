//! Finding the operator and the plugin, whoever has installed them.

use super::render::{self, APP_LABEL, NAME};
use crate::OPERATOR;
use crate::health::SCHEDULING_GRACE;
use harmony_kubernetes::backend::Error;
use harmony_kubernetes::types::DnsLabel;
use harmony_kubernetes::wait::{ARRIVAL_GRACE, Rollout};
use harmony_kubernetes::{Object, Session, kinds};
use serde_json::Value as Json;
use std::collections::BTreeSet;
use tfplugin::Diagnostic;

/// The plugin's Deployment. `None` also if the credentials may not look for it.
pub async fn deployment(session: &Session) -> Option<Json> {
    let all = kinds::DEPLOYMENT.all("");
    session
        .select(&all, &format!("{APP_LABEL}={NAME}"))
        .await
        .ok()?
        .pop()
}

/// Waits for a plugin that this apply may be installing, and gives the image of its sidecar if that can be seen.
pub async fn await_running(session: &Session) -> Result<Option<String>, Diagnostic> {
    let Some(deployment) = deployment(session).await else {
        return Ok(None);
    };
    let reference =
        kinds::DEPLOYMENT.named(deployment.text("/metadata/namespace"), deployment.name());
    let rollout = Rollout::new(reference, &deployment, SCHEDULING_GRACE);
    session
        .wait(vec![Box::new(rollout)])
        .await
        .map_err(Error::from)?;
    Ok(render::sidecar_image(&deployment).map(str::to_owned))
}

/// The namespace in which the operator runs. A `given` one is refused only if the operator is seen elsewhere.
pub async fn operator_namespace(
    session: &Session,
    given: Option<&DnsLabel>,
) -> Result<String, Diagnostic> {
    let mut found = session
        .select(&kinds::DEPLOYMENT.all(""), OPERATOR.selector)
        .await?;
    if found.is_empty() && given.is_none() {
        // Under OLM, only the pods are sure to have the label. The same apply may be installing them.
        let pods = kinds::POD.all("");
        found.extend(
            session
                .await_listed(&pods, OPERATOR.selector, ARRIVAL_GRACE, |_| true)
                .await?,
        );
    }
    let found = BTreeSet::from_iter(found.iter().map(|it| it.text("/metadata/namespace")));
    let found = Vec::from_iter(found);
    let detail = match (given, &found[..]) {
        (None, [only]) => return Ok((*only).to_owned()),
        (Some(given), _) if found.is_empty() || found.contains(&&***given) => {
            return Ok(given.to_string());
        }
        (None, []) => format!(
            "No pod has the label {}. Set `namespace` to the operator's.",
            OPERATOR.selector
        ),
        _ => format!(
            "The operator runs in {}. Set `namespace` to that.",
            found.join(" and in ")
        ),
    };
    Err(
        Diagnostic::error("The plugin must run in the operator's namespace", detail)
            .at("namespace"),
    )
}
