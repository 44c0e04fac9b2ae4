//! The pause before a pod is stopped.
//!
//! Routers and nodes learn of a leaving pod only after it is told to stop, so it must go on serving for a moment.

use harmony_kubernetes::Object;
use harmony_kubernetes::backend::Kubernetes;
use serde_json::{Value as Json, json};
use tfplugin::Diagnostic;

/// A `preStop` hook that needs no program in the image.
pub fn hook(seconds: u64) -> Json {
    json!({"sleep": {"seconds": seconds}})
}

/// A patch may set a grace period that the pause would use up, or exceed, which the server refuses.
pub fn drop_if_out_of_time(template: &mut Json, seconds: u64) {
    let grace = template.at("/spec/terminationGracePeriodSeconds").as_u64();
    if grace.is_some_and(|grace| grace <= seconds)
        && let Some(Json::Object(hooks)) = template.pointer_mut("/spec/containers/0/lifecycle")
    {
        hooks.retain(|name, it| name != "preStop" || *it != hook(seconds));
    }
}

/// The cluster's version, if that is too old for a [`hook`].
pub async fn version_without_sleep_hook(
    cluster: &Kubernetes,
) -> Result<Option<String>, Diagnostic> {
    let version = cluster.session.version().await?;
    Ok(lacks_sleep_hook(&version).then_some(version))
}

/// Kubernetes has had the hook turned on since 1.30.
fn lacks_sleep_hook(version: &str) -> bool {
    semver::Version::parse(version.trim_start_matches('v'))
        .is_ok_and(|it| (it.major, it.minor) < (1, 30))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_sleep_hook_is_left_out_before_1_30() {
        let versions = [
            "v1.28.7+6e2789b",
            "v1.29.3-eks-1",
            "v1.30.0-rc.1",
            "v1.34.3",
        ];
        assert_eq!(
            versions.map(super::lacks_sleep_hook),
            [true, true, false, false]
        );
    }
}
