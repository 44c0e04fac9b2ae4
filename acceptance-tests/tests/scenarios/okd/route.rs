//! `harmony_okd_route`.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![shared_lifecycle: both, a_claimed_host_and_a_wrong_port_are_named, what_okd_forbids_is_refused_at_validate, only_the_first_port_gets_requests, an_allow_list_has_both_names_and_imports_by_either]
}

const ADDRESS: &str = "harmony_okd_route.web";

fn config(cx: &Context, arguments: &str) -> String {
    block(
        ADDRESS,
        &format!(
            r#"name = "web";namespace = "{}";service = "web";{arguments}"#,
            cx.namespace
        ),
    )
}

fn shared_lifecycle(cx: &Context) -> Result<()> {
    let ns = cx.namespace.as_str();
    let certificates = acceptance_tests::https::Authority::new()?.issue(&["*.example.test"])?;
    cx.east()?.kubectl.namespace(ns)?;
    cx.east()?
        .kubectl
        .create(&certificates.secret(ns, "web-tls"))?;
    let authority = certificates.authority;
    let updated = format!(
        r#"host = "{ns}.example.test";termination = "reencrypt";destination_ca_certificate = {};tls_secret = "web-tls"
           target_port = 8443;path = "/api";timeout = "5m";allow = ["192.0.2.0/24"];insecure = "refuse""#,
        quoted(&authority)
    );
    let admitted = |kubectl: &Kubectl, host: String| -> Result<Value> {
        let mut route = kubectl.get(kind::ROUTE, ns, "web")?;
        let ingress = &route["status"]["ingress"][0];
        assert_eq!(
            [&ingress["host"], &ingress["conditions"][0]["status"]],
            [&host, "True"]
        );
        Ok(route["spec"].take())
    };
    Lifecycle {
        address: ADDRESS,
        created: config(cx, ""),
        updated: config(cx, &updated),
        drift: &|kubectl| {
            kubectl
                .patch(kind::ROUTE, ns, "web", &json!({ "spec": { "tls": null } }))
                .map(drop)
        },
        check_created: &|kubectl| {
            let spec = admitted(kubectl, format!("web-{ns}.{APPS_DOMAIN}"))?;
            assert_eq!(
                spec["tls"],
                json!({ "termination": "edge", "insecureEdgeTerminationPolicy": "Redirect" })
            );
            Ok(())
        },
        check_updated: &|kubectl| {
            let spec = admitted(kubectl, format!("{ns}.example.test"))?;
            assert_eq!(
                json!([
                    spec["port"]["targetPort"],
                    spec["tls"]["destinationCACertificate"]
                ]),
                json!([8443, authority])
            );
            let role = kubectl.get("rbac.authorization.k8s.io/v1/Role", ns, "web-router")?;
            assert_eq!(
                role["rules"][0]["resourceNames"],
                json!([spec["tls"]["externalCertificate"]["name"]])
            );
            Ok(())
        },
    }
    .run(cx)
}

fn a_claimed_host_and_a_wrong_port_are_named(cx: &Context) -> Result<()> {
    let (east, ns) = (cx.east()?, cx.namespace.as_str());
    let ws = cx.workspace_on(&east.tenant(ns)?)?;
    east.kubectl.apply_yaml(&format!(
        "{{apiVersion: v1, kind: Service, metadata: {{name: web, namespace: {ns}}}, spec: {{ports: [{{name: https, port: 443, targetPort: 8443}}]}}}}
---
{{apiVersion: route.openshift.io/v1, kind: Route, metadata: {{name: older, namespace: {ns}}}, spec: {{host: {ns}.example.test, to: {{kind: Service, name: web}}}}}}"
    ))?;
    ws.write(config(cx, "target_port = 443"))?
        .fails(&["apply"])?
        .complains(&["not the Service's number", "https, 8443"])?;
    assert!(east.kubectl.find(kind::ROUTE, ns, "web")?.is_none());
    let passthrough = |host: &str| {
        config(
            cx,
            &format!(
                r#"termination = "passthrough";target_port = "https";host = "{host}.example.test""#
            ),
        )
    };
    ws.write(passthrough(ns))?
        .fails(&["apply"])?
        .complains(&["HostAlreadyClaimed", "Change `host`"])?;
    ws.write(passthrough(&format!("first-{ns}")))?.apply()?;
    ws.write(passthrough(&format!("free-{ns}")))?
        .apply()?
        .says(&["0 added, 1 changed"])?;
    let plain = config(
        cx,
        &format!(r#"termination = "none";host = "free-{ns}.example.test""#),
    );
    let other = cx.workspace_on(&east.admin)?;
    other
        .write(
            plain
                .replace("name = \"web\"", "name = \"plain\";path = \"/a\"")
                .replace(';', "\n"),
        )?
        .apply()?;
    east.kubectl.patch(
        kind::ROUTE,
        ns,
        "plain",
        &json!({ "spec": { "tls": { "termination": "edge", "key": "a-private-key" } } }),
    )?;
    other
        .run(&["apply", "-refresh-only"])?
        .says(&[r#"termination = "edge""#])?
        .omits(&["a-private-key"])?;
    let state = ws.resource(ADDRESS)?;
    assert_eq!(
        json!([state["url"], state["admitted"]]),
        json!([format!("https://free-{ns}.example.test"), true])
    );
    Ok(())
}

fn what_okd_forbids_is_refused_at_validate(cx: &Context) -> Result<()> {
    let long = format!(
        r#"name = "{}";namespace = "shop";service = "web""#,
        "a".repeat(60)
    );
    let with = |more: &str| format!(r#"name = "web";namespace = "shop";service = "web";{more}"#);
    cx.workspace()?.expect_invalid(
        "harmony_okd_route",
        &[
            (long, "too long for a generated host"),
            (
                with(r#"termination = "passthrough";path = "/a""#),
                "cannot see the path",
            ),
            (
                with(r#"termination = "passthrough";tls_secret = "a""#),
                "only for `edge` and `reencrypt`",
            ),
            (
                with(r#"termination = "passthrough";insecure = "allow""#),
                "speak only TLS",
            ),
            (
                with(r#"termination = "reencrypt";destination_ca_certificate = "ca.pem""#),
                "PEM text itself",
            ),
            (with("target_port = 70000"), "1 to 65535"),
            (with("wildcard = true"), "needs a `host`"),
            (with(r#"timeout = "0s""#), "ignores a timeout of zero"),
            (
                with(&format!(
                    r#"termination = "reencrypt";destination_ca_certificate = {}"#,
                    quoted(include_str!("../weak-certificates/sha1.crt"))
                )),
                "signed with SHA-1",
            ),
        ],
    )
}

fn only_the_first_port_gets_requests(cx: &Context) -> Result<()> {
    let (kubectl, ns, ws) = (
        &cx.east()?.kubectl,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.east()?.admin)?,
    );
    let service = |name: &str, ports: &[(&str, u16)]| {
        let ports: Value = ports
            .iter()
            .map(|(name, port)| json!({ "name": name, "port": port }))
            .collect();
        let metadata = json!({ "namespace": ns, "name": name });
        kubectl.apply(&json!({ "apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": { "ports": ports } }))
    };
    let port =
        || anyhow::Ok(kubectl.get(kind::ROUTE, ns, "web")?["spec"]["port"]["targetPort"].take());
    kubectl.namespace(ns)?;
    service("web", &[("web", 3000), ("ssh", 2222)])?;
    ws.write(config(cx, ""))?.apply()?;
    assert_eq!(port()?, "web");
    ws.expect_no_changes()?;

    service("other", &[("http", 80)])?;
    ws.write(config(cx, "").replace(r#"service = "web""#, r#"service = "other""#))?
        .apply()?;
    assert_eq!(port()?, Value::Null);
    service("other", &[("http", 80), ("metrics", 9090)])?;
    ws.apply()?.says(&["1 changed"])?;
    assert_eq!(port()?, "http");
    ws.expect_no_changes().map(drop)
}

fn an_allow_list_has_both_names_and_imports_by_either(cx: &Context) -> Result<()> {
    const NAMES: [&str; 2] = [
        "haproxy.router.openshift.io/ip_allowlist",
        "haproxy.router.openshift.io/ip_whitelist",
    ];
    let (kubectl, ns, ws) = (
        &cx.east()?.kubectl,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.east()?.admin)?,
    );
    let lists = || {
        let route = kubectl.get(kind::ROUTE, ns, "web")?;
        anyhow::Ok(json!(
            NAMES.map(|name| &route["metadata"]["annotations"][name])
        ))
    };
    ws.write(config(cx, r#"allow = ["192.0.2.0/24"]"#))?
        .apply()?;
    assert_eq!(lists()?, json!(["192.0.2.0/24", "192.0.2.0/24"]));
    ws.destroy()?;

    kubectl.create(&json!({
        "apiVersion": "route.openshift.io/v1", "kind": "Route",
        "metadata": { "namespace": ns, "name": "web", "annotations": { NAMES[1]: "198.51.100.0/24" } },
        "spec": { "host": format!("{ns}.example.test"), "to": { "kind": "Service", "name": "web" }, "wildcardPolicy": "None" },
    }))?;
    ws.write(format!(
        "provider \"harmony\" {{}}\nimport {{\nto = {ADDRESS}\nid = \"{ns}/web\"\n}}\n"
    ))?;
    ws.run(&["plan", "-generate-config-out=generated.tf"])?
        .says(&["1 to import, 0 to add, 0 to change"])?;
    ws.apply()?;
    assert_eq!(ws.resource(ADDRESS)?["allow"], json!(["198.51.100.0/24"]));
    ws.file("generated.tf", "")?;
    ws.write(config(
        cx,
        &format!(r#"host = "{ns}.example.test";termination = "none""#),
    ))?
    .apply()?;
    assert_eq!(lists()?, json!([null, null]));
    Ok(())
}
