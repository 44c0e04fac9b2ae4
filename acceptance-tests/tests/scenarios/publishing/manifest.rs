//! Routes and Ingresses in a `harmony_manifest`.

use acceptance_tests::proxy::Proxy;
use acceptance_tests::quoted;
use serde_json::Value;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_route_is_changed_as_carefully,
        a_refused_change_is_undone_in_every_route,
        a_deleted_route_comes_back_if_its_successor_is_refused,
        a_deleted_route_comes_back_although_answers_are_lost,
        a_routes_service_stays_and_may_come_from_a_job,
        every_rule_of_an_ingress_is_awaited,
    ]
}

const ALLOW_LIST: &str = "haproxy.router.openshift.io/ip_allowlist";

fn manifest(site: &Site<'_>, objects: &[&Value]) -> String {
    let content = quoted(&json!(objects).to_string());
    block(
        "harmony_manifest.web",
        &format!("namespace = {:?};content = {content}", site.ns),
    )
}

fn route(name: &str, host: &str, service: &str) -> Value {
    let spec = json!({ "host": host, "to": { "kind": "Service", "name": service }, "tls": { "termination": "edge" } });
    json!({ "apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": { "name": name }, "spec": spec })
}

/// With a CA certificate that only the router finds fault with.
fn with_damaged_certificate(mut route: Value) -> Value {
    route["spec"]["tls"]["caCertificate"] = "not PEM".into();
    route
}

fn service(name: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": name }, "spec": { "ports": [{ "port": 8000 }] } })
}

/// The router serves a Route a little before it says so, and only then does the Route count as one that serves.
fn await_admission(site: &Site<'_>) -> Result<()> {
    site.visitor.await_answer()?;
    acceptance_tests::eventually("the Routes to be admitted", || {
        let is_admitted =
            |it: &Value| it["status"]["ingress"][0]["conditions"][0]["status"] == "True";
        Ok(site
            .kubectl
            .list(kind::ROUTE, site.ns)?
            .iter()
            .all(is_admitted)
            .then_some(()))
    })
}

fn a_route_is_changed_as_carefully(cx: &Context) -> Result<()> {
    let site = &with_service(cx, cx.east()?)?;
    let first = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "first" } });
    let with = |route: Value| manifest(site, &[&first, &route]);
    site.ws
        .write(with(route("web", &site.host, "web")))?
        .apply()?;
    site.refuses(
        &with(route("web", &site.claimed_host()?, "web")),
        &["HostAlreadyClaimed", "is as it was"],
    )?;
    site.refuses(
        &with(route("renamed", &site.host, "wbe")),
        &["There is no Service"],
    )?;
    let mut mismatch = route("renamed", &site.host, "web");
    mismatch["spec"]["tls"]["certificate"] =
        site.authority.issue(&[&site.host])?.certificate.into();
    mismatch["spec"]["tls"]["key"] = site.authority.issue(&[&site.host])?.key.into();
    site.refuses(&with(mismatch.clone()), &["does not match", "is as it was"])?;
    mismatch["spec"]["tls"]["key"] = "not PEM".into();
    site.refuses(
        &with(mismatch),
        &[r#"no unencrypted private key in PEM under "key""#],
    )?;

    site.accepts(&with(route("renamed", &site.host, "web")))?
        .omits(&["data included"])?;
    assert!(site.kubectl.find(kind::ROUTE, site.ns, "web")?.is_none());
    Ok(())
}

fn a_refused_change_is_undone_in_every_route(cx: &Context) -> Result<()> {
    let site = &with_service(cx, cx.east()?)?;
    let (open, other) = (
        route("web", &site.host, "web"),
        route("other", &format!("new-{}", site.host), "web"),
    );
    let mut guarded = open.clone();
    guarded["metadata"]["annotations"] = json!({ ALLOW_LIST: "127.0.0.1" });
    let good = manifest(site, &[&guarded, &other]);
    site.ws.write(&good)?.apply()?;
    site.ws
        .write(manifest(
            site,
            &[
                &with_damaged_certificate(open.clone()),
                &with_damaged_certificate(other.clone()),
            ],
        ))?
        .fails(&["apply"])?
        .complains(&["ExtendedValidationFailed", "is as it was"])?;
    await_admission(site)?;
    let live = |name| site.kubectl.get(kind::ROUTE, site.ns, name);
    assert_eq!(
        live("web")?["metadata"]["annotations"][ALLOW_LIST],
        "127.0.0.1"
    );
    assert_eq!(
        live("other")?["spec"]["tls"],
        json!({ "termination": "edge" })
    );
    site.ws.write(&good)?.expect_no_changes()?;

    // What was put back is the manifest's again.
    site.accepts(&manifest(site, &[&open, &other]))?;
    assert_eq!(
        live("web")?["metadata"]["annotations"][ALLOW_LIST],
        Value::Null
    );
    Ok(())
}

fn a_deleted_route_comes_back_if_its_successor_is_refused(cx: &Context) -> Result<()> {
    let site = &with_service(cx, cx.east()?)?;
    site.ws.point_at(&cx.east()?.tenant(site.ns)?)?;
    let good = manifest(site, &[&route("web", &site.host, "web")]);
    site.ws.write(&good)?.apply()?;
    let moved = with_damaged_certificate(route("web", &format!("new-{}", site.host), "web"));
    site.ws
        .write(manifest(site, &[&moved]))?
        .fails(&["apply"])?
        .complains(&["ExtendedValidationFailed", "is as it was"])?;
    await_admission(site)?;
    site.ws.write(&good)?.expect_no_changes()?;

    // The router looks at a successor's certificates only once its predecessor has gone.
    let renamed = with_damaged_certificate(route("renamed", &site.host, "web"));
    site.ws
        .write(manifest(site, &[&renamed]))?
        .fails(&["apply"])?
        .complains(&["ExtendedValidationFailed", "is as it was"])?;
    assert!(
        site.kubectl
            .find(kind::ROUTE, site.ns, "renamed")?
            .is_none()
    );
    await_admission(site)?;
    site.ws.write(&good)?.apply()?;
    site.visitor.ask()
}

fn a_deleted_route_comes_back_although_answers_are_lost(cx: &Context) -> Result<()> {
    let site = &with_service(cx, cx.east()?)?;
    let proxy = Proxy::start(&cx.east()?.tenant(site.ns)?)?;
    site.ws.point_at(&proxy.access)?;
    let good = manifest(site, &[&route("web", &site.host, "web")]);
    site.ws.write(&good)?.apply()?;

    proxy.lose_answers_to_writes();
    let renamed = with_damaged_certificate(route("renamed", &site.host, "web"));
    site.ws
        .write(manifest(site, &[&renamed]))?
        .fails(&["apply"])?
        .complains(&["ExtendedValidationFailed", "is as it was"])?
        .omits(&["could not be undone"])?;
    proxy.heal();
    await_admission(site)?;
    site.ws.write(&good)?.apply()?;
    site.visitor.ask()
}

fn a_routes_service_stays_and_may_come_from_a_job(cx: &Context) -> Result<()> {
    let site = &Site::on(cx, cx.east()?)?;
    let (old, to_old) = (service("old"), route("web", &site.host, "old"));
    site.ws.write(manifest(site, &[&old, &to_old]))?.apply()?;
    site.ws
        .write(manifest(site, &[&service("new"), &to_old]))?
        .fails(&["plan"])?
        .complains(&["old would be deleted while in use"])?;

    let pod = json!({ "restartPolicy": "Never", "containers": [{ "name": "make", "image": "example.test/make:1" }] });
    let job = json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": "make" }, "spec": { "suspend": true, "template": { "spec": pod } } });
    site.visitor.sees_no_error_during(|| {
        let config = manifest(site, &[&old, &job, &route("web", &site.host, "made")]);
        let mut apply = site.ws.write(config)?.spawn(&["apply"])?;
        apply.until("the Job", || {
            site.kubectl.find("batch/v1/Job", site.ns, "make")
        })?;
        let mut made = service("made");
        made["metadata"]["namespace"] = site.ns.into();
        site.kubectl.create(&made)?;
        apply.wait()?.succeeded().map(drop)
    })
}

fn every_rule_of_an_ingress_is_awaited(cx: &Context) -> Result<()> {
    let site = &with_service(cx, cx.east()?)?;
    let ingress = |paths: &[(&str, &str)], tls: Value| {
        let backend = json!({ "service": { "name": "web", "port": { "number": 8000 } } });
        let path = |(path, path_type): &(&str, &str)| json!({ "path": path, "pathType": path_type, "backend": backend });
        let rules = json!([{ "host": site.host, "http": { "paths": Vec::from_iter(paths.iter().map(path)) } }]);
        let spec = json!({ "rules": rules, "tls": [tls] });
        manifest(
            site,
            &[
                &json!({ "apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": { "name": "web" }, "spec": spec }),
            ],
        )
    };
    // OKD makes no Route for a host that is listed without a Secret, so there is no site to keep.
    let unserved = json!({ "hosts": [site.host] });
    site.ws
        .write(ingress(&[("/old", "Prefix")], unserved.clone()))?
        .apply()?;
    site.ws
        .write(ingress(&[("/", "Prefix")], unserved))?
        .apply()?;

    site.ws
        .write(ingress(&[("/", "Prefix")], json!({})))?
        .apply()?;
    await_admission(site)?;
    site.accepts(&ingress(
        &[("/exact", "Exact"), ("/", "Prefix"), ("/more", "Prefix")],
        json!({}),
    ))?;
    assert_eq!(site.kubectl.list(kind::ROUTE, site.ns)?.len(), 2);
    Ok(())
}
