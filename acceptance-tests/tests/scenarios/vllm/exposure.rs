//! Routes, Ingresses and HTTPRoutes.

use acceptance_tests::sandbox::APPS_DOMAIN;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_route_publishes_only_v1_over_tls_behind_a_key,
        a_claimed_host_ends_the_wait_with_the_routers_reason,
        an_ingress_then_a_gateway_then_nothing,
        a_gateway_that_refuses_ends_the_wait_with_its_reason,
        a_route_on_a_cluster_without_routes_names_the_api,
        the_key_of_an_exposed_model_goes_only_when_told,
    ]
}

fn route(more: &str) -> String {
    block("expose", &[r#"kind = "route""#, more])
}

fn gateway(listener: &str) -> String {
    let gateway = [
        r#"gateway_name = "public""#,
        r#"gateway_namespace = "gateways""#,
    ]
    .join("\n");
    block(
        "expose",
        &[
            r#"kind = "gateway""#,
            r#"host = "gw.example.test""#,
            &gateway,
            &format!("gateway_listener = {listener:?}"),
        ],
    )
}

fn key_variable(chat: &Chat) -> Result<Value> {
    Ok(named(&container(&chat.deployment()?)["env"], "VLLM_API_KEY").clone())
}

fn a_route_publishes_only_v1_over_tls_behind_a_key(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    chat.apply(&route(""))?;
    let live = chat.get(kind::ROUTE)?;
    assert_eq!(
        live["status"]["ingress"][0]["conditions"][0]["status"],
        "True"
    );
    assert_eq!(
        [
            &live["spec"]["path"],
            &live["spec"]["to"]["name"],
            &live["spec"]["port"]["targetPort"]
        ],
        ["/v1", NAME, "http"]
    );
    assert_eq!(
        live["spec"]["tls"],
        json!({ "termination": "edge", "insecureEdgeTerminationPolicy": "Redirect" })
    );
    let timeout = text(&live["metadata"]["annotations"]["haproxy.router.openshift.io/timeout"]);
    assert!(["10m", "600s"].contains(&timeout), "{timeout}");
    assert_eq!(
        chat.state()?["url"],
        format!("https://{NAME}-{}.{APPS_DOMAIN}/v1", chat.ns)
    );
    assert!(chat.api_key()?.len() >= 32);
    assert_eq!(
        key_variable(&chat)?["valueFrom"]["secretKeyRef"],
        json!({ "name": "chat-api-key", "key": "api-key" })
    );

    let (host, key) = (format!("{}.example.test", chat.ns), chat.api_key()?);
    chat.apply(&route(&format!("host = {host:?}")))?;
    assert_eq!(chat.get(kind::ROUTE)?["status"]["ingress"][0]["host"], host);
    assert_eq!(
        (chat.state()?["url"].take(), chat.api_key()?),
        (format!("https://{host}/v1").into(), key)
    );

    chat.apply(&block(
        "expose",
        &[r#"kind = "ingress""#, &format!("host = {host:?}")],
    ))?;
    assert!(chat.has(kind::INGRESS, NAME)? && !chat.has(kind::ROUTE, NAME)?);
    chat.ws.expect_no_changes().map(drop)
}

fn a_claimed_host_ends_the_wait_with_the_routers_reason(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    let host = format!("{}.example.test", chat.ns);
    chat.kubectl.create(&json!({
        "apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": { "name": chat.ns, "namespace": "default" },
        "spec": { "host": host, "to": { "kind": "Service", "name": "theirs" } },
    }))?;
    // The refusal must not wait behind a model that is still loading.
    chat.pods(Pods::NeverReady)?;
    let arguments = route(&format!("host = {host:?}")) + &block("timeouts", &[r#"create = "2m""#]);
    let run = chat.apply_fails(&arguments)?;
    assert!(run.took.as_secs() < 120, "{run}");
    run.complains(&["HostAlreadyClaimed", &host])?;

    chat.pods(Pods::Ready)?;
    chat.apply(&route(&format!("host = \"free.{host}\"")))?;
    assert_eq!(chat.state()?["url"], format!("https://free.{host}/v1"));
    Ok(())
}

fn an_ingress_then_a_gateway_then_nothing(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    let ingress = [
        r#"kind = "ingress""#,
        r#"host = "in.example.test""#,
        r#"ingress_class = "nginx""#,
        r#"tls_secret = "certificate""#,
    ];
    chat.apply(&block("expose", &ingress))?;
    let (spec, key) = (chat.get(kind::INGRESS)?["spec"].take(), chat.api_key()?);
    let paths = &spec["rules"][0]["http"]["paths"];
    assert_eq!(
        [&spec["ingressClassName"], &spec["rules"][0]["host"]],
        ["nginx", "in.example.test"]
    );
    assert_eq!(
        [
            &paths[0]["path"],
            &paths[0]["pathType"],
            &paths[0]["backend"]["service"]["name"]
        ],
        ["/v1", "Prefix", NAME]
    );
    assert!(
        paths[1].is_null() && spec["defaultBackend"].is_null(),
        "{spec}"
    );
    assert_eq!(
        spec["tls"],
        json!([{ "hosts": ["in.example.test"], "secretName": "certificate" }])
    );
    assert_eq!(chat.state()?["url"], "https://in.example.test/v1");
    chat.ws.expect_no_changes()?;

    chat.apply(&gateway("https"))?;
    let live = chat.get(kind::HTTP_ROUTE)?;
    let rules = &live["spec"]["rules"];
    assert_eq!(
        live["status"]["parents"][0]["conditions"][0]["reason"],
        "Accepted"
    );
    assert_eq!(
        rules[0]["matches"],
        json!([{ "path": { "type": "PathPrefix", "value": "/v1" } }])
    );
    assert!(
        rules[1].is_null() && rules[0]["backendRefs"][0]["port"] == 8000,
        "{rules}"
    );
    assert_eq!(
        (chat.state()?["url"].take(), chat.api_key()?),
        ("https://gw.example.test/v1".into(), key)
    );
    assert!(!chat.has(kind::INGRESS, NAME)?);
    chat.ws.expect_no_changes()?;

    chat.apply("")?;
    assert!(!chat.has(kind::HTTP_ROUTE, NAME)?);
    assert_eq!(chat.state()?["url"], chat.state()?["internal_url"]);
    Ok(())
}

fn a_gateway_that_refuses_ends_the_wait_with_its_reason(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    let run =
        chat.apply_fails(&(gateway("internal") + &block("timeouts", &[r#"create = "2m""#])))?;
    assert!(run.took.as_secs() < 120, "{run}");
    run.complains(&["NotAllowedByListeners"]).map(drop)
}

fn a_route_on_a_cluster_without_routes_names_the_api(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply_fails(&(route("") + &block("timeouts", &[r#"create = "8s""#])))?
        .complains(&["route.openshift.io"])?;
    assert!(!chat.has_state()?);
    Ok(())
}

fn the_key_of_an_exposed_model_goes_only_when_told(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    chat.apply(&route(""))?;
    assert!(!key_variable(&chat)?.is_null());
    chat.apply(&(route("") + "require_api_key = false"))?;
    assert!(key_variable(&chat)?.is_null() && !chat.has(kind::SECRET, "chat-api-key")?);
    Ok(())
}
