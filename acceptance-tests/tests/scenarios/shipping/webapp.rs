//! `harmony_webapp`. `make test-node` sends it a request.

use acceptance_tests::https::Authority;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![okd_admits_root_without_a_seccomp_profile_and_a_long_host_is_refused, shared_lifecycle: both, what_keeps_it_from_serving_is_named, plain_kubernetes_needs_a_domain_and_gets_a_user, unseen_routes_end_the_wait]
}

const ADDRESS: &str = "harmony_webapp.shop";

fn config(cx: &Context, arguments: &str) -> String {
    block(
        ADDRESS,
        &format!(
            r#"name = "shop";namespace = "{}";image = "example.test/shop:1";{arguments}"#,
            cx.namespace
        ),
    )
}

fn shared_lifecycle(cx: &Context) -> Result<()> {
    let (ns, kubectl) = (cx.namespace.as_str(), &cx.east()?.kubectl);
    kubectl.namespace(ns)?;
    kubectl.apply_yaml(&format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{namespace: {ns}, name: db}}, stringData: {{uri: x}}}}"
    ))?;
    let updated = format!(
        r#"dns = "{ns}.example.test";tls_cluster_issuer = "sandbox";replicas = 2;port = 3000;health_path = "/up";liveness_path = "/alive"
           env = {{ PRICE = "$(5)", ODD = "a\u0085b \u2028 c\u007f" }};args = ["serve"];env_from_secrets = ["db"];secret_env {{;name = "DB";secret = "db";key = "uri";}}
           resources {{;memory_limit = "1024Mi";}}"#
    );
    let serves = |kubectl: &Kubectl, host: String, replicas: u32| -> Result<Value> {
        let ingress = kubectl.list(kind::ROUTE, ns)?[0]["status"]["ingress"][0].take();
        assert_eq!(
            [&ingress["host"], &ingress["conditions"][0]["status"]],
            [&host, "True"]
        );
        let status = kubectl.get(kind::DEPLOYMENT, ns, "shop")?["status"].take();
        assert_eq!(
            [&status["updatedReplicas"], &status["availableReplicas"]],
            [replicas; 2]
        );
        Ok(kubectl.get(kind::INGRESS, ns, "shop")?["spec"]["tls"].take())
    };
    Lifecycle {
        address: ADDRESS,
        created: config(cx, ""),
        updated: config(cx, &updated),
        drift: &|kubectl| {
            kubectl
                .patch(
                    kind::INGRESS,
                    ns,
                    "shop",
                    &json!({ "spec": { "tls": null } }),
                )
                .map(drop)
        },
        check_created: &|kubectl| {
            serves(kubectl, format!("shop-{ns}.{APPS_DOMAIN}"), 1)
                .map(|tls| assert_eq!(tls, json!([{}])))
        },
        check_updated: &|kubectl| {
            let tls = serves(kubectl, format!("{ns}.example.test"), 2)?;
            assert!(
                kubectl
                    .secret(ns, text(&tls[0]["secretName"]), "tls.crt")?
                    .contains("CERTIFICATE")
            );
            Ok(())
        },
    }
    .run(cx)
}

fn what_keeps_it_from_serving_is_named(cx: &Context) -> Result<()> {
    let ws = cx.workspace_on(&cx.east()?.admin)?;
    let app = |name: &str, arguments: &str| {
        config(cx, arguments).replace("\"shop\"", &format!("{name:?}"))
    };
    let (kubectl, ns) = (&cx.east()?.kubectl, &cx.namespace);
    kubectl.namespace(ns)?;
    kubectl.apply_yaml(&format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{namespace: {ns}, name: e-tls}}}}"
    ))?;
    // This issuer is ready, and then cannot sign.
    let mut ca = Authority::new()?.own();
    ca.key = Authority::new()?.own().key;
    kubectl.create(&ca.secret(ns, "ca"))?;
    kubectl.apply_yaml(&format!(
        "{{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {{namespace: {ns}, name: keyless}}, spec: {{ca: {{secretName: ca}}}}}}"
    ))?;
    let apps = [
        app("a", r#"tls_secret = "nothing-issues-this""#),
        app("b", r#"tls_issuer = "misspelled""#),
        app("c", r#"tls_issuer = "keyless""#),
        app("e", r#"tls_cluster_issuer = "sandbox""#),
        app(
            "d",
            r#"secret_env {;name = "DB";secret = "absent";key = "uri";}"#,
        ),
    ];
    let causes = [
        "OKD makes no Route while Secret",
        "There is no Issuer",
        "cert-manager would write over it",
        "Failed: The certificate request has failed to complete",
        "secret \"absent\" not found",
    ];
    ws.write(apps.concat())?
        .fails(&["apply"])?
        .complains(&causes)?
        .omits(&["Timed out"])
        .map(drop)
}

fn plain_kubernetes_needs_a_domain_and_gets_a_user(cx: &Context) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let ws = cx.workspace_on(&west.tenant(ns)?)?;
    ws.write(config(cx, ""))?
        .fails(&["apply"])?
        .complains(&["No host for", "public_domain"])?;
    assert!(west.kubectl.list(kind::DEPLOYMENT, ns)?.is_empty());
    let ws = ws.env("HARMONY_PUBLIC_DOMAIN", "west.example.test");
    ws.apply()?;
    assert_eq!(
        ws.resource(ADDRESS)?["url"],
        format!("https://shop-{ns}.west.example.test")
    );
    ws.set_env("HARMONY_PUBLIC_DOMAIN", "moved.example.test");
    ws.apply()?;
    assert_eq!(
        ws.resource(ADDRESS)?["url"],
        format!("https://shop-{ns}.moved.example.test")
    );
    let pod = west.kubectl.get(kind::DEPLOYMENT, ns, "shop")?["spec"]["template"]["spec"].take();
    assert_eq!(pod["securityContext"]["runAsUser"], 65532);

    west.set_pods(ns, Pods::Crash)?;
    ws.write(config(cx, "expose = false;port = 3000"))?
        .fails(&["apply"])?
        .complains(&[Pods::CRASH_LINE, "run_as_user"])?
        .omits(&["nonroot-v2"])?;
    assert_eq!(
        west.kubectl.get(kind::DEPLOYMENT, ns, "shop")?["status"]["availableReplicas"],
        1,
        "the old pod serves on"
    );
    Ok(())
}

fn unseen_routes_end_the_wait(cx: &Context) -> Result<()> {
    let rules = json!([{ "apiGroups": ["", "apps", "networking.k8s.io"], "resources": ["*"], "verbs": ["*"] }]);
    let ws = cx.workspace_on(&cx.east()?.user(&cx.namespace, "deployer", "Role", &rules)?)?;
    ws.write(config(
        cx,
        &format!(r#"dns = "{}.example.test""#, cx.namespace),
    ))?;
    ws.fails(&["apply"])?
        .complains(&[
            "Cannot tell whether",
            "of the kind Route",
            "`list` and `watch`",
        ])
        .map(drop)
}

fn okd_admits_root_without_a_seccomp_profile_and_a_long_host_is_refused(
    cx: &Context,
) -> Result<()> {
    let (east, ws) = (cx.east()?, cx.workspace_on(&cx.east()?.admin)?);
    let long = config(cx, "").replace(r#"name = "shop""#, &format!("name = {:?}", "a".repeat(50)));
    ws.write(long)?
        .fails(&["plan"])?
        .complains(&["longer than 63 characters", "`dns`"])?;

    east.set_pods(&cx.namespace, Pods::Crash)?;
    ws.write(config(cx, ""))?
        .fails(&["apply"])?
        .complains(&["run_as_user", "nonroot-v2"])?;
    ws.write(config(cx, "run_as_user = 0"))?
        .fails(&["apply"])?
        .complains(&[Pods::CRASH_LINE])?
        .omits(&["does not run as root"])?;
    let pod =
        east.kubectl.get(kind::DEPLOYMENT, &cx.namespace, "shop")?["spec"]["template"]["spec"]
            .take();
    assert_eq!(
        pod["securityContext"],
        json!({ "runAsNonRoot": false, "runAsUser": 0 })
    );
    Ok(())
}
