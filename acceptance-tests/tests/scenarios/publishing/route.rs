//! `harmony_okd_route`.

use acceptance_tests::proxy::{Fault, Proxy};
use acceptance_tests::sandbox::Flavour;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_bad_secret_service_path_or_wildcard_changes_nothing,
        a_tenants_route_is_deleted_only_once_its_successor_is_known_to_work,
        a_router_that_allows_wildcards_gets_the_route_anew,
        a_killed_trial_is_removed_by_the_retry,
    ]
}

const ADDRESS: &str = "harmony_okd_route.web";

fn config(site: &Site<'_>, arguments: &str) -> String {
    block(
        ADDRESS,
        &format!(
            r#"name = "web";namespace = "{}";service = "web";host = "{}";{arguments}"#,
            site.ns, site.host
        ),
    )
}

fn with_secret(site: &Site<'_>, name: &str) -> String {
    config(site, &format!("tls_secret = {name:?}"))
}

fn a_bad_secret_service_path_or_wildcard_changes_nothing(cx: &Context) -> Result<()> {
    let (east, site) = (cx.east()?, &with_service(cx, cx.east()?)?);
    let good = with_secret(site, "good");
    site.ws
        .write(with_secret(site, "mismatch"))?
        .fails(&["apply"])?
        .complains(&["does not match"])?;
    assert!(site.kubectl.list(kind::ROUTE, site.ns)?.is_empty());
    site.ws.write(&good)?.apply()?;

    site.refuses(&with_secret(site, "mismatch"), &["does not match"])?;
    site.refuses(&with_secret(site, "typo"), &["typo is missing"])?;
    site.refuses(
        &good.replace(r#"service = "web""#, r#"service = "wbe""#),
        &["There is no Service"],
    )?;
    site.refuses(
        &config(site, r#"tls_secret = "good";wildcard = true"#),
        &["RouteNotAdmitted", "WildcardsAllowed"],
    )?;
    let other =
        json!({ "host": site.host, "path": "/admin", "to": { "kind": "Service", "name": "web" } });
    let metadata = json!({ "namespace": site.ns, "name": "admin" });
    site.kubectl.create(&json!({ "apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": metadata, "spec": other }))?;
    site.kubectl
        .until(kind::ROUTE, site.ns, "admin", |it| it["status"].is_object())?;
    site.refuses(
        &config(site, r#"tls_secret = "good";path = "/admin""#),
        &["Route admin already exposes"],
    )?;
    site.ws.write(&good)?.expect_no_changes()?;

    // The apply ends between the Role and the Route, and then the router restarts.
    let proxy = Proxy::start(&east.admin)?;
    site.ws.point_at(&proxy.access)?;
    proxy.inject(|seen| {
        (seen.method == "PATCH" && seen.path.contains("/routes/web"))
            .then_some(Fault::Status(403, "Forbidden"))
    });
    site.refuses(&with_secret(site, "renewed"), &["Forbidden"])?;
    site.visitor
        .sees_no_error_during(|| east.restart_router())?;
    proxy.heal();
    site.accepts(&with_secret(site, "renewed"))?;
    let role = site
        .kubectl
        .get("rbac.authorization.k8s.io/v1/Role", site.ns, "web-router")?;
    assert_eq!(
        json!([role["rules"][0]["resourceNames"], role["rules"][1]]),
        json!([["renewed"], null])
    );

    site.kubectl.delete(
        "rbac.authorization.k8s.io/v1/RoleBinding",
        site.ns,
        "web-router",
    )?;
    acceptance_tests::retry(|| {
        east.restart_router().and_then(|()| {
            site.visitor
                .ask()
                .err()
                .map(drop)
                .ok_or(anyhow::anyhow!("it serves"))
        })
    })?;
    site.refresh_warns(
        &["is refused", "ExternalCertificateValidationFailed"],
        ADDRESS,
        "admitted",
    )
}

fn a_tenants_route_is_deleted_only_once_its_successor_is_known_to_work(cx: &Context) -> Result<()> {
    let (east, site) = (cx.east()?, &with_service(cx, cx.east()?)?);
    let (ns, new_host) = (site.ns, format!("new-{}", site.host));
    site.ws.point_at(&east.tenant(ns)?)?;
    let good = with_secret(site, "good");
    site.ws.write(&good)?.apply()?;
    site.refuses(
        &with_secret(site, "typo").replace(&site.host, &new_host),
        &["typo is missing"],
    )?;
    site.refuses(
        &good.replace(&site.host, &site.claimed_host()?),
        &["HostAlreadyClaimed"],
    )?;

    site.kubectl.apply_yaml(&format!(
        "apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{name: {ns}}}
spec:
  matchConstraints:
    resourceRules: [{{apiGroups: [route.openshift.io], apiVersions: [v1], operations: [CREATE], resources: [routes]}}]
  validations:
    - expression: object.metadata.namespace != '{ns}' || !has(object.spec.tls) || has(object.metadata.labels) && 'team' in object.metadata.labels
      message: a new Route needs a team
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{name: {ns}}}
spec: {{policyName: {ns}, validationActions: [Deny]}}"
    ))?;
    // A policy takes effect within a second.
    std::thread::sleep(std::time::Duration::from_secs(3));
    site.refuses(
        &good.replace(&site.host, &new_host),
        &["a new Route needs a team"],
    )?;
    site.refuses(
        &good.replace(&format!("host = {:?}", site.host), ""),
        &["a new Route needs a team"],
    )?;

    let labelled = config(site, r#"tls_secret = "good";labels = { team = "shop" }"#);
    site.ws
        .write(labelled.replace(&site.host, &new_host))?
        .apply()?;
    Visitor::new(east, &new_host, &site.authority.own().certificate)?.ask()
}

fn a_router_that_allows_wildcards_gets_the_route_anew(cx: &Context) -> Result<()> {
    let mut cluster = cx.private_cluster()?;
    [Flavour::Okd, Flavour::OkdOperators]
        .into_iter()
        .try_for_each(|it| cluster.install(it))?;
    let allowed = json!({ "spec": { "routeAdmission": { "wildcardPolicy": "WildcardsAllowed" } } });
    cluster.kubectl.patch(
        kind::INGRESS_CONTROLLER,
        "openshift-ingress-operator",
        "default",
        &allowed,
    )?;
    let site = &with_service(cx, &cluster)?;
    site.ws.write(config(site, ""))?.apply()?;
    for (arguments, policy) in [("wildcard = true", "Subdomain"), ("", "None")] {
        acceptance_tests::retry(|| site.ws.write(config(site, arguments))?.apply())?
            .says(&["0 added, 1 changed"])?;
        assert_eq!(
            site.kubectl.get(kind::ROUTE, site.ns, "web")?["spec"]["wildcardPolicy"],
            policy
        );
        site.visitor.ask()?;
    }
    Ok(())
}

fn a_killed_trial_is_removed_by_the_retry(cx: &Context) -> Result<()> {
    let (site, proxy) = (
        &with_service(cx, cx.east()?)?,
        Proxy::start(&cx.east()?.admin)?,
    );
    site.ws.point_at(&proxy.access)?;
    site.ws.write(config(site, ""))?.apply()?;
    let moved = config(site, "").replace(&site.host, &format!("new-{}", site.host));
    proxy.inject(|seen| {
        (seen.method == "DELETE").then_some(Fault::Status(503, "ServiceUnavailable"))
    });
    site.visitor.sees_no_error_during(|| {
        let mut apply = site.ws.write(&moved)?.spawn(&["apply"])?;
        apply.until("a trial", || Ok(site.expect_no_trial().err()))?;
        apply.kill()
    })?;
    proxy.heal();
    site.ws.apply()?;
    site.expect_no_trial()
}
