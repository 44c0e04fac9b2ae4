//! What a plan needs, and which cluster it is about.

use acceptance_tests::proxy::{Fault, Seen};
use acceptance_tests::sandbox::Access;
use acceptance_tests::{Plan, quoted};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_create_is_planned_without_a_connection: both,
        a_connection_unknown_at_plan_fits_in_one_apply: both,
        an_argument_unknown_at_plan_updates_in_one_apply: both,
        a_no_change_plan_needs_only_read_permission,
        requests_grow_only_with_our_own_objects,
        a_tenant_manages_a_model_in_its_own_namespace,
        each_resource_goes_to_the_cluster_that_it_names,
        another_cluster_is_an_error_until_the_change_is_allowed,
        a_new_name_replaces_the_model_and_the_namespace_stays,
    ]
}

fn a_create_is_planned_without_a_connection(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    let plan = chat
        .write(&block("expose", &[r#"kind = "route""#]))?
        .plan()?;
    assert_eq!(
        plan.expect(ADDRESS, &["create"])?.change(ADDRESS)["after_unknown"]["objects"],
        true
    );
    let seen = chat.proxy.take();
    assert!(seen.is_empty(), "{seen:?}");
    // Nor does it need a kubeconfig.
    cx.workspace()?
        .write(resource(NAME, chat.ns, ""))?
        .run(&["plan"])?
        .says(&["1 to add"])?;
    Ok(())
}

fn a_connection_unknown_at_plan_fits_in_one_apply(cx: &Context) -> Result<()> {
    let (ambient, west) = (Chat::on(cx, cx.east()?)?, cx.west()?);
    let server = quoted(&west.admin.server);
    let connection = west
        .admin
        .hcl()
        .replace(&server, "terraform_data.cluster.output");
    let cluster = block(
        r#"resource "terraform_data" "cluster""#,
        &[&format!("input = {server}")],
    );
    ambient.ws.file(
        "provider.tf",
        cluster
            + &block(
                r#"provider "harmony""#,
                &[&block("kubernetes", &[&connection])],
            ),
    )?;
    ambient.apply("")?;
    assert_eq!(
        west.kubectl.get(kind::DEPLOYMENT, ambient.ns, NAME)?["status"]["readyReplicas"],
        1
    );
    ambient.ws.expect_no_changes()?;

    // Unknown again, now with state: the resource is neither forgotten nor looked for elsewhere.
    ambient
        .ws
        .run(&["plan", "-replace=terraform_data.cluster"])?
        .omits(&[&format!("{ADDRESS} will be created")])?;
    let seen = ambient.proxy.take();
    assert!(seen.is_empty(), "the ambient kubeconfig was used: {seen:?}");
    Ok(())
}

fn an_argument_unknown_at_plan_updates_in_one_apply(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply("")?;
    chat.ws.file(
        "late.tf",
        block(r#"resource "terraform_data" "late""#, &["input = 512"]),
    )?;
    let plan = chat
        .write(
            "max_model_len = terraform_data.late.output\nenv = { N = terraform_data.late.output }",
        )?
        .plan()?;
    assert_eq!(
        plan.expect(ADDRESS, &["update"])?.change(ADDRESS)["after_unknown"]["objects"],
        true
    );
    chat.ws.run(&["apply", Plan::FILE])?;
    assert!(has_arg(&chat.deployment()?, "--max-model-len=512"));
    chat.ws.expect_no_changes().map(drop)
}

fn a_no_change_plan_needs_only_read_permission(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    chat.apply(&block("expose", &[r#"kind = "route""#]))?;
    chat.ws.point_at(&Access {
        token: chat.cluster.reader(chat.ns)?.token,
        ..chat.proxy.access.clone()
    })?;
    chat.proxy.take();
    chat.ws.expect_no_changes()?;
    let seen = chat.proxy.take();
    assert!(
        !seen.is_empty() && !seen.iter().any(Seen::is_write),
        "{seen:?}"
    );

    chat.apply_fails("max_model_len = 512")?
        .complains(&["forbidden"])?;
    assert!(chat.has_state()?);
    Ok(())
}

fn requests_grow_only_with_our_own_objects(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    let is_bulky = |seen: &Seen| {
        seen.path.contains("customresourcedefinitions") || seen.path.starts_with("/openapi")
    };
    chat.proxy
        .inject(move |seen| is_bulky(seen).then_some(Fault::Status(403, "Forbidden")));
    let requests_of_a_plan = |count: usize| -> Result<usize> {
        let arguments = format!("count = {count}\nreplicas = 0\nwait = false");
        chat.ws
            .write(
                resource(NAME, chat.ns, &arguments)
                    .replace(r#"= "chat""#, r#"= "chat-${count.index}""#),
            )?
            .apply()?;
        assert!(!chat.proxy.take().iter().any(is_bulky));
        chat.ws.expect_no_changes()?;
        let seen = chat.proxy.take();
        let is_ours = |seen: &&Seen| seen.path.contains(chat.ns) || seen.query.contains("limit=");
        let others: Vec<_> = seen.iter().filter(|seen| !is_ours(seen)).collect();
        assert!(
            others.len() <= 6 && !seen.iter().any(is_bulky),
            "{count} models asked for {others:?}"
        );
        Ok(seen.iter().filter(is_ours).count())
    };
    let (one, many) = (requests_of_a_plan(1)?, requests_of_a_plan(20)?);
    assert!(
        one > 0 && many <= 12 * one,
        "{one} requests for one model, {many} for twenty"
    );

    // A list hides no drift, and who may not list finds the same.
    for index in 0..20 {
        let name = format!("chat-{index}");
        match index % 2 {
            0 => chat.cluster.kubectl.delete(kind::SERVICE, chat.ns, &name)?,
            _ => drop(chat.cluster.kubectl.patch(
                kind::DEPLOYMENT,
                chat.ns,
                &name,
                &json!({ "spec": { "progressDeadlineSeconds": 7 } }),
            )?),
        }
    }
    chat.ws.run(&["plan"])?.says(&["0 to add, 20 to change"])?;
    chat.ws.point_at(&chat.cluster.tenant(chat.ns)?)?;
    chat.ws
        .run(&["plan"])?
        .says(&["0 to add, 20 to change"])
        .map(drop)
}

fn a_tenant_manages_a_model_in_its_own_namespace(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    chat.ws.point_at(&chat.cluster.tenant(chat.ns)?)?;
    chat.apply(&block("expose", &[r#"kind = "route""#]))?;
    assert_eq!(chat.state()?["ready"], true);
    chat.ws.expect_no_changes()?;
    chat.ws.destroy()?;
    assert!(!chat.has(kind::DEPLOYMENT, NAME)? && !chat.has(kind::ROUTE, NAME)?);
    Ok(())
}

fn each_resource_goes_to_the_cluster_that_it_names(cx: &Context) -> Result<()> {
    let (east, west, ns, ws) = (
        cx.east()?,
        cx.west()?,
        cx.namespace.as_str(),
        cx.workspace()?,
    );
    let kubeconfig = ws.file("both", Access::kubeconfig(&[&east.admin, &west.admin])?)?;
    let connection = |name: &str| {
        block(
            "kubernetes",
            &[&format!(
                "name = {name:?}\nconfig_context = {name:?}\nconfig_path = {kubeconfig:?}"
            )],
        )
    };
    ws.file(
        "provider.tf",
        block(
            r#"provider "harmony""#,
            &[&connection("east"), &connection("west")],
        ),
    )?;
    ws.write(resource("a", ns, r#"cluster = "north""#))?
        .fails(&["plan"])?
        .complains(&["north", "east", "west"])?;
    ws.write(resource("a", ns, ""))?
        .fails(&["plan"])?
        .complains(&["cluster", "east", "west"])?;

    ws.write(resource("a", ns, r#"cluster = "east""#) + &resource("b", ns, r#"cluster = "west""#))?
        .apply()?;
    for (cluster, name) in [(east, "a"), (west, "b")] {
        let deployments = cluster.kubectl.list(kind::DEPLOYMENT, ns)?;
        assert_eq!(
            deployments
                .iter()
                .map(acceptance_tests::kubectl::name_of)
                .collect::<Vec<_>>(),
            [name]
        );
    }
    ws.run(&["state", "rm", "harmony_vllm_deployment.b"])?;
    ws.run(&[
        "import",
        "harmony_vllm_deployment.b",
        &format!("west/{ns}/b"),
    ])?;
    ws.expect_no_changes().map(drop)
}

fn another_cluster_is_an_error_until_the_change_is_allowed(cx: &Context) -> Result<()> {
    let (chat, west) = (Chat::on(cx, cx.east()?)?, cx.west()?);
    chat.apply("")?;
    chat.ws.point_at(&west.admin)?;
    for verb in ["apply", "destroy"] {
        chat.ws.fails(&[verb])?.complains(&[
            &chat.proxy.access.server,
            &west.admin.server,
            "allow_target_change",
        ])?;
        assert!(chat.has_state()?);
    }
    assert_eq!(west.kubectl.find(kind::NAMESPACE, "", chat.ns)?, None);

    chat.ws.file(
        "provider.tf",
        block(r#"provider "harmony""#, &["allow_target_change = true"]),
    )?;
    chat.ws.apply()?.says(&["1 added"])?;
    assert!(
        west.kubectl
            .find(kind::DEPLOYMENT, chat.ns, NAME)?
            .is_some()
            && chat.has(kind::DEPLOYMENT, NAME)?
    );
    Ok(())
}

fn a_new_name_replaces_the_model_and_the_namespace_stays(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    assert_eq!(chat.kubectl.find(kind::NAMESPACE, "", chat.ns)?, None);
    chat.apply("")?;
    chat.ws
        .write(resource(NAME, chat.ns, "").replace(r#"= "chat""#, r#"= "talk""#))?
        .apply()?
        .says(&["1 added, 0 changed, 1 destroyed"])?;
    assert!(
        chat.has(kind::DEPLOYMENT, "talk")?
            && !chat.has(kind::DEPLOYMENT, NAME)?
            && !chat.has(kind::CLAIM, CACHE)?
    );
    chat.ws.destroy()?;
    assert_eq!(
        chat.kubectl.get(kind::NAMESPACE, "", chat.ns)?["status"]["phase"],
        "Active"
    );
    Ok(())
}
