//! From objects back to the settings.

use super::{AllowFrom, POD_PATCH, PodPatch, PodSettings, RESTART_ON};
use super::{defaults, files, variables, volumes};
use harmony_engine::{Definition, ImportSite};
use harmony_kubernetes::backend::{Address, Live, OnCluster, own_metadata, stamps};
use harmony_kubernetes::types::{Annotations, Labels};
use harmony_kubernetes::{Kind, Object, ObjectRef, kinds};
use serde_json::{Value as Json, json};
use tfplugin::Diagnostic;

/// Gives the objects that an import must read although no anchor lists them, as after a Helm release. It also sets the
/// facts under which the resource names its disruption budget, and so takes that over.
pub async fn prepare_import<D: Definition<Placement = OnCluster>>(
    site: &mut ImportSite<D>,
    address: &Address,
) -> Result<Vec<ObjectRef>, Diagnostic> {
    let named = |kind: Kind| kind.named(&address.namespace, &address.name);
    let wanted = [kinds::DEPLOYMENT, kinds::SERVICE].map(named);
    let live = Live::fetch_if_allowed(&site.backend.session, wanted.to_vec()).await?;
    let [deployment, service] = wanted.each_ref().map(|it| live.get(it));
    let pod = deployment.at("/spec/template/spec");
    let mut parts = Vec::from_iter(files::mounted_by(pod, address));
    let has_budget = stamps::members(service).any(|it| it.is(kinds::DISRUPTION_BUDGET));
    if has_budget || defaults::has_defaults(deployment) {
        parts.extend([kinds::DISRUPTION_BUDGET, kinds::NETWORK_POLICY].map(named));
        site.facts.extend(defaults::current_facts());
    }
    Ok(parts)
}

/// The object of this kind that was made together with the Deployment at `address`, or null. Users often give an
/// autoscaler or a policy of their own the same name.
pub fn companion<'a>(kind: Kind, address: &Address, live: &'a Live) -> &'a Json {
    let [object, deployment] = [kind, kinds::DEPLOYMENT]
        .map(|kind| live.get(&kind.named(&address.namespace, &address.name)));
    let origin = |it: &'a Json| {
        let release = it.annotation("meta.helm.sh/release-name");
        (
            stamps::owner(it),
            release,
            it.label("app.kubernetes.io/name"),
        )
    };
    match origin(object) == origin(deployment) {
        true => object,
        false => &Json::Null,
    }
}

/// A live Deployment without the list elements that its patch names, so that no other argument gets them.
pub fn without_patched_elements(deployment: &Json) -> Json {
    let mut deployment = deployment.clone();
    if let Ok(patch) = deployment.annotation(POD_PATCH).parse::<PodPatch>()
        && let Some(template) = deployment.pointer_mut("/spec/template")
    {
        patch.remove_elements_from(template);
    }
    deployment
}

impl PodSettings {
    /// Sets the settings and `restart_on` in `arguments`. `container` is the resource's own in `deployment`, without
    /// the variables that other arguments stand for.
    pub fn import(
        deployment: &Json,
        container: &Json,
        address: &Address,
        live: &Live,
        arguments: &mut Json,
    ) {
        let [budget, policy, autoscaler] = [
            kinds::DISRUPTION_BUDGET,
            kinds::NETWORK_POLICY,
            kinds::AUTOSCALER,
        ]
        .map(|kind| companion(kind, address, live));
        let template = deployment.at("/spec/template");
        let selector = deployment.at("/spec/selector/matchLabels");
        let labels: Labels = own_metadata(deployment, "/spec/template/metadata/labels", selector);
        let annotations: Annotations = own_metadata(
            deployment,
            "/spec/template/metadata/annotations",
            &Json::Null,
        );
        let most_pods = deployment
            .count("/spec/replicas")
            .max(autoscaler.count("/spec/maxReplicas"));
        let lacks_budget = most_pods > 1 && budget.is_null() && defaults::has_defaults(deployment);

        variables::import(container, arguments);
        arguments["pod_labels"] = json!(labels);
        arguments["pod_annotations"] = json!(annotations);
        arguments["restart_on"] =
            serde_json::from_str(template.annotation(RESTART_ON)).unwrap_or_default();
        arguments["pod_patch"] = deployment.at("/metadata/annotations")[POD_PATCH].clone();
        // In a Deployment that was made by hand, a volume may have one of our names by chance.
        if defaults::has_defaults(deployment) {
            arguments["config_files"] = files::import(&template["spec"], container, address, live);
            arguments["volume"] = volumes::import(deployment, container, address, live);
        }
        arguments["allow_from"] = AllowFrom::import(policy).into();
        arguments["disruption_budget"] = (!lacks_budget).into();
        let is_guarded =
            |it: &ObjectRef| it.is(kinds::CLAIM) && stamps::protection(live.get(it)).is_some();
        arguments["deletion_protection"] = live.is_protected(is_guarded).into();
    }
}
