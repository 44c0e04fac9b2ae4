//! Growing volumes, hibernating, and draining a node.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_volume_that_cannot_grow_is_refused_before_the_change,
        a_full_volume_grows,
        a_wal_volume_can_be_added_and_not_removed,
        hibernation_ends_the_wait,
        a_single_instance_has_no_disruption_budget,
    ]
}

/// Makes the bound claim that the operator would have made for the first instance, in a class of its own.
fn add_claim(site: &Site, can_expand: bool) -> Result<()> {
    let ns = site.ns;
    site.kubectl.apply_yaml(&format!(
        "apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {{name: {ns}}}
provisioner: kubernetes.io/no-provisioner
allowVolumeExpansion: {can_expand}
---
apiVersion: v1
kind: PersistentVolume
metadata: {{name: {ns}}}
spec: {{storageClassName: {ns}, capacity: {{storage: 1Gi}}, accessModes: [ReadWriteOnce], hostPath: {{path: /nonexistent}}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{name: orders-1, namespace: {ns}, labels: {{cnpg.io/cluster: orders, cnpg.io/pvcRole: PG_DATA}}}}
spec: {{storageClassName: {ns}, volumeName: {ns}, accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}"
    ))?;
    site.kubectl
        .until(kind::CLAIM, ns, "orders-1", |claim| {
            claim["status"]["phase"] == "Bound"
        })
        .map(drop)
}

fn a_volume_that_cannot_grow_is_refused_before_the_change(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    // West would be changed first.
    add_claim(&orders.east, false)?;
    let refused = orders
        .write(&format!("storage_size = \"2Gi\";{}", led_by("east")))?
        .fails(&["apply"])?;
    refused.complains(&["orders-1", "cannot grow", "allowVolumeExpansion"])?;
    orders.write(&led_by("east"))?.expect_no_changes().map(drop)
}

fn a_full_volume_grows(cx: &Context) -> Result<()> {
    let single = Single::new(cx)?;
    let site = &single.site;
    single.write("")?.apply()?;
    add_claim(site, true)?;
    site.operator(Operator::DiskFull)?;
    site.until(|cluster| cluster["status"]["phase"] == "Not enough disk space")?;
    single.write("storage_size = \"2Gi\"")?.apply()?;
    let claim = site.kubectl.get(kind::CLAIM, site.ns, "orders-1")?;
    assert_eq!(claim["spec"]["resources"]["requests"]["storage"], "2Gi");
    Ok(())
}

fn a_wal_volume_can_be_added_and_not_removed(cx: &Context) -> Result<()> {
    let single = Single::new(cx)?;
    let write = |more: &str| single.write(&format!("storage_class = \"standard\";{more}"));
    write("")?.apply()?;
    write("wal_storage_size = \"2Gi\"")?.apply()?;
    let volume = single.site.get()?["spec"]["walStorage"].take();
    assert_eq!(
        [&volume["size"], &volume["storageClass"]],
        ["2Gi", "standard"]
    );
    for (more, refusal) in [
        ("", "cannot be removed"),
        ("wal_storage_size = \"1Gi\"", "cannot shrink"),
        (
            "wal_storage_size = \"2Gi\";wal_storage_class = \"fast\"",
            "cannot change",
        ),
    ] {
        write(more)?.fails(&["plan"])?.complains(&[refusal])?;
    }
    Ok(())
}

fn hibernation_ends_the_wait(cx: &Context) -> Result<()> {
    let orders = Orders::new(cx)?;
    let ws = &orders.ws;
    let write = |state: &str, primary: &str| {
        let annotation = format!(r#"annotations = {{ "cnpg.io/hibernation" = "{state}" }};"#);
        ws.file(
            "single.tf",
            resource(
                CLUSTER,
                "single",
                &cx.namespace,
                &format!("{annotation}cluster = \"east\""),
            ),
        )?;
        orders.write(&format!("{annotation}{}", led_by(primary)))
    };
    write("off", "east")?.apply()?;
    for (state, is_ready) in [("on", false), ("off", true)] {
        write(state, "east")?.apply()?;
        assert_eq!(
            ws.resource("harmony_postgres_cluster.single")?["ready"],
            is_ready
        );
        assert_eq!(ws.resource(ORDERS)?["sites"]["east"]["healthy"], is_ready);
        ws.expect_no_changes()?;
    }
    write("on", "west")?
        .fails(&["apply"])?
        .complains(&["is hibernated"])?;
    assert_eq!(orders.writers()?, ["east"]);
    write("on", "east")?.apply()?;
    write("off", "west")?.apply()?;
    assert_eq!(orders.writers()?, ["west"]);
    Ok(())
}

fn a_single_instance_has_no_disruption_budget(cx: &Context) -> Result<()> {
    let single = Single::new(cx)?;
    for (instances, is_off) in [(1, true), (2, false), (1, true)] {
        single.write(&format!("instances = {instances}"))?.apply()?;
        assert_eq!(
            single.site.get()?["spec"]["enablePDB"] == false,
            is_off,
            "with {instances}"
        );
    }
    Ok(())
}
