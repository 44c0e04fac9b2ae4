//! `harmony_postgres_backup_plugin`. A cluster has only one, so each scenario has a cluster of its own.

use acceptance_tests::block;
use acceptance_tests::lifecycle::Lifecycle;
use acceptance_tests::sandbox::Flavour;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![shared_lifecycle: both, it_runs_beside_the_operator_and_outlasts_its_databases]
}

const PLUGIN: &str = "harmony_postgres_backup_plugin.this";
const OPERATORS: &str = "databases-operator";

/// A cluster that assigns users as OKD does, with the operator's Deployment in `namespace`.
fn with_operator(cx: &Context, namespace: &str) -> Result<Cluster> {
    let mut cluster = cx.private_cluster()?;
    cluster.install(Flavour::Postgres)?;
    cluster.add_kind(
        "security.openshift.io",
        "SecurityContextConstraints",
        "securitycontextconstraints",
    )?;
    let kubectl = &cluster.kubectl;
    kubectl.namespace(namespace)?;
    kubectl.apply_yaml(&format!(
        "apiVersion: apps/v1
kind: Deployment
metadata: {{name: operator, namespace: {namespace}, labels: {{app.kubernetes.io/name: cloudnative-pg}}}}
spec:
  replicas: 0
  selector: {{matchLabels: {{app: operator}}}}
  template: {{metadata: {{labels: {{app: operator}}}}, spec: {{containers: [{{name: manager, image: 'cloudnative-pg:1.30.0'}}]}}}}"
    ))?;
    Ok(cluster)
}

fn shared_lifecycle(cx: &Context) -> Result<()> {
    let ns = cx.namespace.as_str();
    let has_sidecar = |kubectl: &Kubectl, image: &str| {
        let deployment = kubectl.get(kind::DEPLOYMENT, ns, "barman-cloud")?;
        let variable = &deployment["spec"]["template"]["spec"]["containers"][0]["env"][0];
        assert!(text(&variable["value"]).ends_with(image), "{variable}");
        assert_eq!(deployment["status"]["readyReplicas"], 1);
        Ok(())
    };
    let unlabelled = json!({ "metadata": { "labels": { "cnpg.io/pluginName": null } } });
    Lifecycle {
        address: PLUGIN,
        created: block(PLUGIN, ""),
        updated: block(PLUGIN, r#"sidecar_image = "example.test/sidecar:2""#),
        drift: &|kubectl| {
            kubectl
                .patch(kind::SERVICE, ns, "barman-cloud", &unlabelled)
                .map(drop)
        },
        check_created: &|kubectl| has_sidecar(kubectl, "sidecar:v0.14.0"),
        check_updated: &|kubectl| has_sidecar(kubectl, "sidecar:2"),
    }
    .run_on(cx, &with_operator(cx, ns)?)
}

fn it_runs_beside_the_operator_and_outlasts_its_databases(cx: &Context) -> Result<()> {
    let cluster = with_operator(cx, OPERATORS)?;
    let (kubectl, ws) = (&cluster.kubectl, cx.workspace_on(&cluster.admin)?);
    let misplaced = ws
        .write(block(PLUGIN, r#"namespace = "cnpg-system""#))?
        .fails(&["apply"])?;
    misplaced.complains(&["operator's namespace", OPERATORS])?;

    // The database names no dependency, and with `wait = false` needs no keys.
    let database = resource(
        CLUSTER,
        NAME,
        &cx.namespace,
        &format!("deletion_protection = false;wait = false;{BACKUP}"),
    );
    ws.write(block(PLUGIN, "") + &database)?.apply()?;
    let pod = kubectl.get(kind::DEPLOYMENT, OPERATORS, "barman-cloud")?["spec"]["template"]["spec"]
        .take();
    assert!(
        !pod.to_string().contains("runAsUser"),
        "OKD assigns the user: {pod}"
    );
    assert!(
        text(&pod["containers"][0]["image"]).ends_with(":v0.14.0"),
        "{pod}"
    );
    assert_eq!(
        kubectl.get("postgresql.cnpg.io/v1/ScheduledBackup", &cx.namespace, NAME)?["spec"]["immediate"],
        true
    );
    ws.expect_no_changes()?;

    let key = |name| kubectl.secret(OPERATORS, name, "tls.key");
    let server_key = key("barman-cloud-server-tls")?;
    assert!(
        !ws.state()?
            .to_string()
            .contains(server_key.lines().nth(1).context("an empty key")?)
    );
    kubectl.patch(
        kind::SECRET,
        OPERATORS,
        "barman-cloud-client-tls",
        &json!({ "stringData": { "tls.crt": "damaged" } }),
    )?;
    let changed = ws
        .write(block(PLUGIN, r#"sidecar_image = "example.test/sidecar:2""#) + &database)?
        .apply()?;
    changed.says(&["will restart", "no valid certificate"])?;
    assert_eq!(key("barman-cloud-server-tls")?, server_key);
    ws.run(&["state", "rm", PLUGIN])?;
    ws.run(&["import", PLUGIN, "barman-cloud"])?;
    ws.expect_no_changes()?;

    ws.write(&database)?
        .fails(&["apply"])?
        .complains(&["still in use", "orders-backup"])?;
    ws.destroy()?;
    assert!(
        kubectl
            .find(kind::CRD, "", "objectstores.barmancloud.cnpg.io")?
            .is_none()
    );
    assert!(
        kubectl
            .find(kind::DEPLOYMENT, OPERATORS, "barman-cloud")?
            .is_none()
    );
    Ok(())
}
