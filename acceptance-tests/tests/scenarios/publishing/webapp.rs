//! `harmony_webapp`, behind OKD's router and behind Traefik.

use acceptance_tests::sandbox::Pods;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_bad_secret_class_or_host_changes_nothing_on_okd,
        a_bad_secret_or_class_changes_nothing_behind_an_ingress_controller,
        a_first_certificate_is_awaited_on_okd,
        a_first_certificate_is_awaited_behind_an_ingress_controller,
        a_refusal_that_no_check_could_foresee_is_undone,
        aliases_are_served_while_the_kind_changes_on_okd,
        aliases_are_served_while_the_kind_changes_to_a_gateway,
        the_old_router_stays_allowed_until_its_route_is_gone,
        an_alias_is_added_to_the_issued_certificate,
        a_host_is_given_up_only_once_the_pods_and_the_certificate_are_ready,
    ]
}

const ADDRESS: &str = "harmony_webapp.shop";

fn config(site: &Site<'_>, arguments: &str) -> String {
    let place = format!(
        r#"name = "shop";namespace = "{}";dns = "{}""#,
        site.ns, site.host
    );
    block(
        ADDRESS,
        &format!(r#"{place};image = "example.test/shop:1";port = 8000;{arguments}"#),
    )
}

fn with_secret(site: &Site<'_>, name: &str) -> String {
    config(site, &format!("tls_secret = {name:?}"))
}

fn add_issuer(site: &Site<'_>) -> Result<()> {
    site.kubectl.apply_yaml(&format!(
        "{{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {{namespace: {}, name: own}}, spec: {{ca: {{secretName: ca}}}}}}",
        site.ns
    ))
}

fn give_issuer_its_key(site: &Site<'_>) -> Result<()> {
    let mut ca = site.authority.own().secret(site.ns, "ca");
    ca["metadata"]["annotations"] = json!({ "cert-manager.io/common-name": Authority::NAME });
    site.kubectl.create(&ca).map(drop)
}

/// Returns with the site serving the Secret `good`.
fn refuses_what_no_router_can_use(site: &Site<'_>) -> Result<()> {
    site.ws.write(with_secret(site, "good"))?.apply()?;
    site.refuses(
        &with_secret(site, "typo"),
        &["would not serve", "typo is missing", "tls_secret"],
    )?;
    site.refuses(
        &with_secret(site, "mismatch"),
        &["private key that does not match"],
    )?;
    site.refuses(
        &with_secret(site, "elsewhere"),
        &["Clients would refuse", "elsewhere.example.test"],
    )?;
    site.refuses(
        &config(site, r#"tls_secret = "good";ingress_class = "typo""#),
        &["There is no IngressClass typo"],
    )?;
    site.ws
        .write(with_secret(site, "good"))?
        .expect_no_changes()
        .map(drop)
}

fn a_bad_secret_class_or_host_changes_nothing_on_okd(cx: &Context) -> Result<()> {
    let site = &Site::with_own_domain(cx, cx.east()?)?;
    refuses_what_no_router_can_use(site)?;
    site.refuses(&with_secret(site, "opaque"), &[r#"has the type "Opaque""#])?;
    site.refuses(&with_secret(site, "sha1"), &["is signed with SHA-1"])?;
    let moved = with_secret(site, "good").replace(&site.host, &site.claimed_host()?);
    site.refuses(&moved, &["HostAlreadyClaimed", "Change `dns`"])?;
    site.accepts(&with_secret(site, "renewed"))?;
    site.accepts(&with_secret(site, "good"))?;

    site.spoil_certificate()?;
    site.refresh_warns(
        &["is refused", "ExtendedValidationFailed"],
        ADDRESS,
        "ready",
    )?;
    ensure!(
        site.visitor.ask().is_err(),
        "the client does not notice an outage"
    );
    site.kubectl.delete(kind::SECRET, site.ns, "good")?;
    site.refresh_warns(
        &["good is missing", "IncompleteIngressToRouteRules"],
        ADDRESS,
        "ready",
    )
}

fn a_bad_secret_or_class_changes_nothing_behind_an_ingress_controller(cx: &Context) -> Result<()> {
    let site = &Site::with_own_domain(cx, cx.west()?)?;
    refuses_what_no_router_can_use(site)?;
    site.accepts(&config(
        site,
        r#"tls_secret = "opaque";ingress_class = "traefik""#,
    ))?;
    site.kubectl.delete(kind::SECRET, site.ns, "opaque")?;
    acceptance_tests::eventually("the client to notice an outage", || {
        Ok(site.visitor.ask().err())
    })?;

    site.ws.destroy()?;
    let unknown = config(site, r#"tls_secret = "later";ingress_class = "typo""#);
    let created = site.ws.write(unknown)?.run(&["apply", "-json"])?;
    created
        .warns(&["There is no IngressClass typo"])?
        .warns(&["There is no Secret", "later"])
        .map(drop)
}

fn a_first_certificate_is_awaited_on_okd(cx: &Context) -> Result<()> {
    a_first_certificate_is_awaited(&Site::on(cx, cx.east()?)?, "")
}

fn a_first_certificate_is_awaited_behind_an_ingress_controller(cx: &Context) -> Result<()> {
    a_first_certificate_is_awaited(
        &Site::with_own_domain(cx, cx.west()?)?,
        r#"tls_secret = "good""#,
    )
}

fn a_first_certificate_is_awaited(site: &Site<'_>, at_first: &str) -> Result<()> {
    let (kubectl, ns) = (site.kubectl, site.ns);
    site.ws.write(config(site, at_first))?.apply()?;
    site.refuses(
        &config(site, r#"tls_issuer = "typo";wait = false"#),
        &["There is no Issuer"],
    )?;

    // The issuer gets its CA only once the Certificate exists, so it is as late as an ACME order.
    add_issuer(site)?;
    site.visitor.sees_no_error_during(|| {
        let apply = site
            .ws
            .write(config(site, r#"tls_issuer = "own""#))?
            .spawn(&["apply"])?;
        kubectl.until(kind::CERTIFICATE, ns, "shop", |it| {
            it["spec"]["issuerRef"]["name"] == "own"
        })?;
        std::thread::sleep(std::time::Duration::from_secs(3));
        assert_ne!(
            kubectl.get(kind::INGRESS, ns, "shop")?["spec"]["tls"][0]["secretName"],
            "shop-tls"
        );
        give_issuer_its_key(site)?;
        apply.wait()?.succeeded()?;
        site.ws.expect_no_changes()
    })?;
    assert_eq!(
        kubectl.get(kind::INGRESS, ns, "shop")?["spec"]["tls"][0]["secretName"],
        "shop-tls"
    );
    assert_eq!(site.ws.resource(ADDRESS)?["ready"], true);
    Ok(())
}

fn a_refusal_that_no_check_could_foresee_is_undone(cx: &Context) -> Result<()> {
    let site = &Site::with_own_domain(cx, cx.east()?)?;
    let rules = json!([
        { "apiGroups": ["apps", "networking.k8s.io", "route.openshift.io"], "resources": ["*"], "verbs": ["*"] },
        { "apiGroups": [""], "resources": ["services", "pods", "namespaces"], "verbs": ["*"] },
    ]);
    site.ws.point_at(
        &cx.east()?
            .user(site.ns, "without-secrets", "Role", &rules)?,
    )?;
    site.ws.write(with_secret(site, "good"))?.apply()?;
    site.ws
        .write(with_secret(site, "mismatch"))?
        .fails(&["apply"])?
        .complains(&["ExtendedValidationFailed", "is as it was"])?;
    site.visitor.await_answer()?;
    site.ws
        .write(with_secret(site, "good"))?
        .expect_no_changes()?;
    site.accepts(&with_secret(site, "renewed")).map(drop)
}

fn a_host_is_given_up_only_once_the_pods_and_the_certificate_are_ready(cx: &Context) -> Result<()> {
    let site = &Site::with_own_domain(cx, cx.east()?)?;
    let (kubectl, ns, new_host) = (site.kubectl, site.ns, format!("new-{}", site.host));
    add_issuer(site)?;
    give_issuer_its_key(site)?;
    let good = config(site, r#"tls_issuer = "own""#);
    site.ws.write(&good)?.apply()?;
    let moved = good.replace(&site.host, &new_host);
    let certified = || {
        Ok::<_, anyhow::Error>(
            kubectl.get(kind::CERTIFICATE, ns, "shop")?["spec"]["dnsNames"].take(),
        )
    };

    cx.east()?.set_pods(ns, Pods::ImagePull)?;
    site.refuses(
        &moved.replace("shop:1", "shpo:1"),
        &["Cannot pull the image"],
    )?;
    cx.east()?.set_pods(ns, Pods::Ready)?;

    kubectl.delete(kind::SECRET, ns, "ca")?;
    kubectl.until("cert-manager.io/v1/Issuer", ns, "own", |it| {
        it["status"]["conditions"][0]["status"] == "False"
    })?;
    site.visitor.sees_no_error_during(|| {
        let mut apply = site.ws.write(&moved)?.spawn(&["apply"])?;
        apply.until("the new name", || {
            Ok((certified()? == json!([new_host])).then_some(()))
        })?;
        apply.interrupted()?;
        assert_eq!(certified()?, json!([site.host]));
        give_issuer_its_key(site)?;
        site.ws.write(&good)?.apply()
    })?;

    site.ws.write(&moved)?.apply()?;
    Visitor::new(cx.east()?, &new_host, &site.authority.own().certificate)?.ask()
}

/// Returns with the site served as an Ingress again, and without the alias.
fn serves_an_alias_as(cluster: &Cluster, site: &Site<'_>, other_kind: &str) -> Result<()> {
    let alias = format!("new-{}", site.host);
    let visitor = Visitor::new(cluster, &alias, &site.authority.own().certificate)?;
    let with_alias = |more: &str| config(site, &format!("aliases = [{alias:?}];{more}"));
    site.ws.write(config(site, ""))?.apply()?;
    site.accepts(&with_alias(""))?;
    visitor.sees_no_error_during(|| {
        site.accepts(&with_alias(other_kind))?;
        assert!(site.kubectl.list(kind::INGRESS, site.ns)?.is_empty());
        let state = site.ws.resource(ADDRESS)?;
        assert_eq!(
            json!([state["url"], state["ready"]]),
            json!([format!("https://{}", site.host), true])
        );
        site.accepts(&with_alias(""))
    })?;
    site.accepts(&with_alias(other_kind))?;
    site.accepts(&config(site, other_kind))?;
    acceptance_tests::eventually("the alias to go", || Ok(visitor.ask().err()))?;
    Ok(())
}

fn aliases_are_served_while_the_kind_changes_on_okd(cx: &Context) -> Result<()> {
    let (site, route) = (&Site::on(cx, cx.east()?)?, r#"expose_kind = "route""#);
    serves_an_alias_as(cx.east()?, site, route)?;
    let taken = config(
        site,
        &format!("{route};aliases = [{:?}]", site.claimed_host()?),
    );
    site.refuses(&taken, &["HostAlreadyClaimed", "Change `aliases`"])?;

    let (host, alias) = (&site.host, &format!("new-{}", site.host));
    site.accepts(&config(site, &format!("{route};aliases = [{alias:?}]")))?;
    let exchanged = config(site, &format!("{route};aliases = [ALIAS]")).replace(host, alias);
    site.accepts(&exchanged.replace("ALIAS", &format!("{host:?}")))?;

    // The client's host is now an alias. It becomes the only host, together with pods that fail at first.
    cx.east()?.set_pods(site.ns, Pods::Crash)?;
    site.refuses(
        &config(site, &format!(r#"{route};args = ["a"]"#)),
        &[Pods::CRASH_LINE],
    )?;
    cx.east()?.set_pods(site.ns, Pods::Ready)?;
    site.accepts(&config(site, route))?;
    assert_eq!(site.kubectl.list(kind::ROUTE, site.ns)?.len(), 1);
    Ok(())
}

fn aliases_are_served_while_the_kind_changes_to_a_gateway(cx: &Context) -> Result<()> {
    let site = &Site::on(cx, cx.west()?)?;
    let gateway =
        r#"expose_kind = "gateway";gateway_name = "public";gateway_namespace = "gateways""#;
    serves_an_alias_as(cx.west()?, site, gateway)?;
    site.refuses(
        &config(site, &gateway.replace("public", "typo")),
        &["There is no Gateway", "gateway_"],
    )
}

fn an_alias_is_added_to_the_issued_certificate(cx: &Context) -> Result<()> {
    let site = &Site::with_own_domain(cx, cx.east()?)?;
    give_issuer_its_key(site)?;
    add_issuer(site)?;
    site.ws
        .write(config(site, r#"tls_issuer = "own""#))?
        .apply()?;
    let alias = format!("www.{}", site.host);
    site.accepts(&config(
        site,
        &format!(r#"tls_issuer = "own";aliases = [{alias:?}]"#),
    ))?;
    Visitor::new(cx.east()?, &alias, &site.authority.own().certificate)?.await_answer()
}

fn the_old_router_stays_allowed_until_its_route_is_gone(cx: &Context) -> Result<()> {
    let site = &Site::on(cx, cx.east()?)?;
    let allows_okd_router = || -> Result<bool> {
        let policy = site
            .kubectl
            .get(kind::POD_NETWORK_POLICY, site.ns, "shop")?;
        Ok(policy["spec"].to_string().contains("openshift.io/ingress"))
    };
    site.kubectl.apply_yaml(&format!(
        "{{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {{name: {}}}, spec: {{controller: example.test/a}}}}",
        site.ns
    ))?;
    site.ws.write(config(site, "allow_from {;}"))?.apply()?;
    let moved = format!("allow_from {{;}};ingress_class = {:?}", site.ns);
    site.refuses(
        &config(site, &format!(r#"{moved};tls_issuer = "typo""#)),
        &["There is no Issuer"],
    )?;
    assert!(allows_okd_router()?);
    site.ws
        .write(config(site, &moved))?
        .run(&["apply", "-json"])?
        .warns(&["may shut out the router"])?;
    assert!(!allows_okd_router()?);
    site.kubectl.delete(kind::INGRESS_CLASS, "", site.ns)
}
