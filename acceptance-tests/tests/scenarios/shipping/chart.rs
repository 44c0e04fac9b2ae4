//! `data harmony_webapp_chart`, under the real Helm.

use acceptance_tests::Workspace;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        helm_lints_and_installs_it_and_text_stays_text,
        it_has_the_objects_of_the_resource
    ]
}

const TEXTS: [&str; 8] = [
    "{{ .Release.Name }}",
    "{{ fail \"x\" }} }}",
    "<no value>",
    "a\n---\nkind: Secret\n",
    "insert0z",
    "\\u007b {{",
    "0644",
    "é: 'no' # \t",
];

/// Puts the chart in the folder `shop`.
fn write_files(ws: &Workspace) -> Result<()> {
    let files = ws.resource("data.harmony_webapp_chart.shop")?["files"].take();
    let mut files = files.as_object().into_iter().flatten();
    files.try_for_each(|(path, content)| ws.file(&format!("shop/{path}"), text(content)).map(drop))
}

fn helm_lints_and_installs_it_and_text_stays_text(cx: &Context) -> Result<()> {
    let (ns, ws) = (cx.namespace.as_str(), cx.workspace()?);
    let texts = format!("[{}]", TEXTS.map(quoted).join(", "));
    let arguments = format!(
        r#"name = "shop";image = "example.test/shop:7.1";chart_version = "1.4.0";domain = "example.test";args = {texts}
           env = {{ for i, text in {texts} : "V${{i}}" => text }};health_path = "/{{{{up}}}}""#
    );
    ws.write(block("data.harmony_webapp_chart.shop", &arguments))?
        .apply()?;
    write_files(&ws)?;
    ws.set_env("KUBECONFIG", ws.dir().join("kubeconfig"));
    let helm = |arguments: &[&str]| ws.helm(arguments);
    helm(&["lint", "--strict", "shop"])?;
    assert!(
        helm(&["template", "shop", "--set", "domain="])
            .is_err_and(|error| error.to_string().contains("Set dns or domain"))
    );

    for (cluster, user, tls_hosts) in [(cx.east()?, Value::Null, 0), (cx.west()?, 65532.into(), 1)]
    {
        ws.point_at(&cluster.admin)?;
        helm(&[
            "install",
            "release",
            "shop",
            "--namespace",
            ns,
            "--create-namespace",
            "--set",
            "replicas=2",
        ])?;
        let release = helm(&["list", "--namespace", ns, "--output", "json"])?.json()?;
        assert_eq!(
            [&release[0]["chart"], &release[0]["app_version"]],
            ["shop-1.4.0", "7.1"]
        );
        let deployment = cluster.kubectl.until(kind::DEPLOYMENT, ns, "shop", |it| {
            it["status"]["availableReplicas"] == 2
        })?;
        let pod = &deployment["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        assert_eq!(container["args"], json!(TEXTS));
        assert_eq!(
            items(&container["env"])
                .map(|variable| &variable["value"])
                .collect::<Vec<_>>(),
            TEXTS
        );
        assert_eq!(
            json!([
                container["readinessProbe"]["httpGet"]["path"],
                pod["securityContext"]["runAsUser"]
            ]),
            json!(["/{{up}}", user])
        );
        let ingress = cluster.kubectl.get(kind::INGRESS, ns, "shop")?["spec"].take();
        assert_eq!(
            ingress["rules"][0]["host"],
            format!("shop-{ns}.example.test")
        );
        assert_eq!(items(&ingress["tls"][0]["hosts"]).count(), tls_hosts);
    }
    Ok(())
}

fn it_has_the_objects_of_the_resource(cx: &Context) -> Result<()> {
    let (kubectl, ns) = (&cx.east()?.kubectl, cx.namespace.as_str());
    let ws = cx.workspace_on(&cx.east()?.admin)?;
    let arguments = format!(
        r#"name = "shop";image = "example.test/shop:1";dns = "{ns}.example.test";aliases = ["www.{ns}.example.test"]
           expose_kind = "route";health_path = "/up";config_files = {{ "/etc/shop.yaml" = "a: {{{{ b }}}}\n" }}
           postgres {{;secret = "db";}};before_rollout {{;args = ["migrate"];}};allow_from {{;}}
           resources {{;cpu_request = "10m";}};autoscale {{;max = 1;}};volume {{;path = "/data";size = "1Gi";}}
           pod_patch = "terminationGracePeriodSeconds: 7""#
    );
    kubectl.namespace(ns)?;
    kubectl.apply_yaml(&format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{namespace: {ns}, name: db}},
          stringData: {{uri: u, host: h, port: p, dbname: d, username: u, password: p}}}}"
    ))?;
    let chart = format!(r#"chart_version = "1.0.0";{arguments}"#);
    ws.write(block("data.harmony_webapp_chart.shop", &chart))?
        .apply()?;
    write_files(&ws)?;
    ws.helm(&["lint", "--strict", "shop"])?;
    ws.helm(&["template", "shop", "--kube-version=1.29.0"])?
        .omits(&["sleep"])?;
    let scaled = ws.helm(&["template", "shop", "--set=replicas=2"]);
    assert!(scaled.is_err_and(|error| error.to_string().contains("allows one replica")));
    ws.helm(&["install", "shop", "shop", "--namespace", ns])?;
    assert_eq!(
        kubectl.get(kind::JOB, ns, "shop-before-rollout")?["status"]["succeeded"],
        1
    );

    let specs = || -> Result<Vec<Value>> {
        let mut specs = Vec::new();
        for kind in [
            kind::DEPLOYMENT,
            kind::AUTOSCALER,
            kind::POD_NETWORK_POLICY,
            kind::ROUTE,
        ] {
            specs.extend(
                kubectl
                    .list(kind, ns)?
                    .into_iter()
                    .map(|mut it| it["spec"].take()),
            );
        }
        // Only the resource follows its database's Secret.
        specs[0]["template"]["metadata"]["annotations"].take();
        Ok(specs)
    };
    let from_helm = specs()?;
    ws.helm(&["uninstall", "shop", "--namespace", ns, "--wait"])?;
    kubectl.live_uid(kind::CLAIM, ns, "shop-data")?;
    for (kind, name) in [
        (kind::CLAIM, "shop-data"),
        (kind::JOB, "shop-before-rollout"),
    ] {
        kubectl.delete(kind, ns, name)?;
        kubectl.await_gone(kind, ns, name)?;
    }
    ws.write(block(
        "harmony_webapp.shop",
        &format!("namespace = {ns:?};{arguments}"),
    ))?
    .apply()?;
    assert_eq!(from_helm, specs()?);
    assert_eq!(from_helm.len(), 5);
    Ok(())
}
