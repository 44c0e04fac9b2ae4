//! `harmony_vllm_deployment`, whose `expose` can change its kind.

use acceptance_tests::proxy::{Fault, Proxy};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_route_and_an_ingress_hand_over_on_okd,
        an_ingress_and_a_gateway_hand_over,
        a_new_ingress_is_awaited_on_okd,
        the_api_key_stays_until_the_old_route_has_gone,
    ]
}

const ADDRESS: &str = "harmony_vllm_deployment.chat";

fn config(site: &Site<'_>, expose: &str) -> String {
    let model = format!(
        r#"name = "chat";namespace = "{}";model = "example/chat";cache {{;ephemeral = true;}}"#,
        site.ns
    );
    block(
        ADDRESS,
        &format!("{model};expose {{;host = {:?};{expose};}}", site.host),
    )
}

fn ingress(site: &Site<'_>, secret: &str) -> String {
    config(
        site,
        &format!(r#"kind = "ingress";tls_secret = {secret:?}"#),
    )
}

fn a_route_and_an_ingress_hand_over_on_okd(cx: &Context) -> Result<()> {
    let site = &Site::on(cx, cx.east()?)?;
    let route = config(site, "");
    site.ws.write(&route)?.apply()?;
    let claimed = site.claimed_host()?;
    site.refuses(
        &route.replace(&site.host, &claimed),
        &["HostAlreadyClaimed"],
    )?;
    site.refuses(
        &ingress(site, "good").replace(&site.host, &claimed),
        &["HostAlreadyClaimed"],
    )?;
    site.refuses(&ingress(site, "mismatch"), &["does not match"])?;
    site.ws.write(&route)?.expect_no_changes()?;

    site.accepts(&ingress(site, "good"))?;
    assert!(site.kubectl.find(kind::ROUTE, site.ns, "chat")?.is_none());
    site.accepts(&route)?;
    assert!(site.kubectl.list(kind::INGRESS, site.ns)?.is_empty());
    Ok(())
}

fn an_ingress_and_a_gateway_hand_over(cx: &Context) -> Result<()> {
    let site = &Site::on(cx, cx.west()?)?;
    let gateway = |name: &str, listener: &str| {
        config(
            site,
            &format!(
                r#"kind = "gateway";gateway_namespace = "gateways";gateway_name = {name:?};gateway_listener = {listener:?}"#
            ),
        )
    };
    site.ws.write(ingress(site, "good"))?.apply()?;
    site.refuses(&gateway("public", "internal"), &["NotAllowedByListeners"])?;
    site.accepts(&gateway("public", "https"))?;
    assert!(site.kubectl.list(kind::INGRESS, site.ns)?.is_empty());
    let rule = site.kubectl.get(kind::HTTP_ROUTE, site.ns, "chat")?["spec"]["rules"][0].take();
    assert_eq!(
        rule["timeouts"],
        json!({ "request": "0s" }),
        "a limit would cut long streams"
    );

    site.refuses(
        &gateway("public", "typo"),
        &["NoMatchingParent", "`gateway_listener`"],
    )?;
    site.refuses(
        &gateway("public", "passthrough"),
        &["NotAllowedByListeners"],
    )?;
    site.refuses(
        &gateway("typo", "https"),
        &["There is no Gateway gateways/typo"],
    )?;
    site.refuses(&ingress(site, "mismatch"), &["does not match"])?;
    site.ws
        .write(gateway("public", "https"))?
        .expect_no_changes()?;

    let by_hand =
        json!([{ "op": "replace", "path": "/spec/parentRefs/0/sectionName", "value": "internal" }]);
    site.kubectl
        .patch(kind::HTTP_ROUTE, site.ns, "chat", &by_hand)?;
    site.refresh_warns(&["is refused", "NotAllowedByListeners"], ADDRESS, "ready")?;
    site.ws.apply()?;
    site.visitor.await_answer()
}

fn a_new_ingress_is_awaited_on_okd(cx: &Context) -> Result<()> {
    let site = &Site::on(cx, cx.east()?)?;
    let claimed = config(site, r#"kind = "ingress""#).replace(&site.host, &site.claimed_host()?);
    site.ws
        .write(claimed)?
        .fails(&["apply"])?
        .complains(&["HostAlreadyClaimed"])?;
    site.ws
        .write(ingress(site, "typo"))?
        .fails(&["apply"])?
        .complains(&["typo is missing", "Invalid or missing TLS secret"])?;
    site.ws.write(ingress(site, "good"))?.apply()?;
    assert_eq!(site.ws.resource(ADDRESS)?["ready"], true);
    site.visitor.ask()
}

fn the_api_key_stays_until_the_old_route_has_gone(cx: &Context) -> Result<()> {
    let site = &Site::on(cx, cx.east()?)?;
    site.ws.write(config(site, ""))?.apply()?;
    let pods = || {
        Ok::<_, anyhow::Error>(
            site.kubectl.get(kind::DEPLOYMENT, site.ns, "chat")?["spec"]["template"].take(),
        )
    };
    let (with_key, proxy) = (pods()?, Proxy::start(&cx.east()?.admin)?);
    site.ws.point_at(&proxy.access)?;
    proxy.inject(|seen| {
        (seen.method == "PATCH" && seen.path.contains("/ingresses/"))
            .then_some(Fault::Status(403, "Forbidden"))
    });
    let open = ingress(site, "good").replace("expose {", "require_api_key = false\nexpose {");
    site.refuses(&open, &["Forbidden"])?;
    assert_eq!(pods()?, with_key);
    proxy.heal();
    site.accepts(&open)?;
    assert_ne!(pods()?, with_key);
    Ok(())
}
