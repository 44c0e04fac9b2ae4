//! `harmony_okd_route`.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![shared_lifecycle: both, a_claimed_host_and_a_wrong_port_are_named, what_okd_forbids_is_refused_at_validate]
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
    let authority = acceptance_tests::https::Certificates::new()?.authority;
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
        ],
    )
}
