//! `data harmony_webapp_chart`, under the real Helm.

use std::process::Command;

use acceptance_tests::Running;
use acceptance_tests::process::tool;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![helm_lints_and_installs_it_and_text_stays_text]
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

fn helm_lints_and_installs_it_and_text_stays_text(cx: &Context) -> Result<()> {
    let (ns, ws) = (cx.namespace.as_str(), cx.workspace()?);
    let texts = format!("[{}]", TEXTS.map(quoted).join(", "));
    let arguments = format!(
        r#"name = "shop";image = "example.test/shop:7.1";chart_version = "1.4.0";domain = "example.test";args = {texts}
           env = {{ for i, text in {texts} : "V${{i}}" => text }};health_path = "/{{{{up}}}}""#
    );
    ws.write(block("data.harmony_webapp_chart.shop", &arguments))?
        .apply()?;
    for (path, content) in ws.resource("data.harmony_webapp_chart.shop")?["files"]
        .as_object()
        .into_iter()
        .flatten()
    {
        ws.file(&format!("shop/{path}"), text(content))?;
    }
    let helm = |arguments: &[&str]| {
        let mut helm = Command::new(tool("helm")?);
        helm.args(arguments)
            .current_dir(ws.dir())
            .env_clear()
            .env("HOME", ws.home())
            .env("KUBECONFIG", ws.dir().join("kubeconfig"));
        Running::start(format!("helm {arguments:?}"), helm)?
            .wait()?
            .succeeded()
    };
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
