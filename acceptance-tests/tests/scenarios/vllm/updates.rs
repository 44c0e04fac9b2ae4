//! How pods drain and are replaced, and the image that suits each accelerator.

use acceptance_tests::kubectl::{kind, name_of};
use acceptance_tests::sandbox::Pods;
use acceptance_tests::{Context, Scenario, items, scenarios, text};
use anyhow::Result;
use serde_json::{Value, json};

use super::{ADDRESS, Chat, container, has_arg, named};

pub fn all() -> Vec<Scenario> {
    scenarios![
        pods_drain_as_their_release_allows,
        surge_keeps_the_old_model_until_a_new_one_is_ready,
        the_default_image_follows_the_accelerator: both,
        scaling_out_makes_only_the_cache_anew,
    ]
}

fn pod_spec(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]
}

fn pods_drain_as_their_release_allows(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    let shutdown_flags = |deployment: &Value| {
        let flags =
            items(&container(deployment)["args"]).filter(|it| text(it).starts_with("--shutdown"));
        flags.map(text).collect::<Vec<_>>().join(" ")
    };
    for (arguments, flag, hook, grace, liveness) in [
        (
            "expose {}",
            "--shutdown-timeout=300",
            "sleep",
            330,
            "/health_generate",
        ),
        (
            "image = \"vllm/vllm-openai:v0.17.1\"\ndrain_timeout = \"1m\"",
            "",
            "exec",
            90,
            "/health",
        ),
        (
            "image = \"example.test/ours:v2.0.0\"",
            "",
            "exec",
            330,
            "/health",
        ),
        (
            "image = \"example.test/ours:v2.0.0\"\nvllm_version = \"0.18.0\"",
            "--shutdown-timeout=300",
            "sleep",
            330,
            "/health",
        ),
        (
            "extra_args = [\"--shutdown_timeout=900\", \"--enable-sleep-mode\"]",
            "--shutdown_timeout=900",
            "sleep",
            930,
            "/health",
        ),
        ("drain_timeout = \"0s\"", "", "", 30, "/health_generate"),
    ] {
        chat.apply(arguments)?;
        let deployment = chat.deployment()?;
        let server = container(&deployment);
        let hooks = server["lifecycle"]["preStop"]
            .as_object()
            .into_iter()
            .flatten();
        assert_eq!(shutdown_flags(&deployment), flag, "{arguments}");
        assert_eq!(
            hooks.map(|(kind, _)| kind.as_str()).collect::<String>(),
            hook,
            "{arguments}"
        );
        assert_eq!(
            pod_spec(&deployment)["terminationGracePeriodSeconds"],
            grace,
            "{arguments}"
        );
        assert_eq!(
            server["livenessProbe"]["httpGet"]["path"], liveness,
            "{arguments}"
        );
        assert_eq!(named(&server["env"], "VLLM_NO_USAGE_STATS")["value"], "1");
        if arguments.starts_with("expose") {
            let annotations = &chat.get(kind::ROUTE)?["metadata"]["annotations"];
            assert_eq!(
                annotations["haproxy.router.openshift.io/balance"],
                "leastconn"
            );
            assert_eq!(
                annotations["haproxy.router.openshift.io/disable_cookies"],
                "true"
            );
        }
    }
    chat.ws.expect_no_changes().map(drop)
}

fn surge_keeps_the_old_model_until_a_new_one_is_ready(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    // Without draining, a pod need not be ready for 15 seconds first.
    let surge = |length: u32| {
        format!("rollout = \"surge\"\ndrain_timeout = \"0s\"\nmax_model_len = {length}")
    };
    chat.apply(&surge(1024))?;
    let old = chat.pod()?;
    let affinity =
        &old["spec"]["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    assert_eq!(
        affinity[0]["topologyKey"], "kubernetes.io/hostname",
        "the cache is on one node"
    );

    chat.write(&surge(2048))?
        .run(&["plan"])?
        .omits(&["downtime"])?;
    let renamed = chat.write(&format!("{}\nserved_model_name = \"new\"", surge(2048)))?;
    renamed
        .run(&["plan"])?
        .says(&["will no longer be called", "served_model_aliases"])?;
    chat.pods(Pods::Crash)?;
    chat.ws.fails(&["apply"])?.complains(&["crash loop"])?;
    chat.kubectl.live_uid(kind::POD, chat.ns, name_of(&old))?;
    assert_eq!(chat.deployment()?["status"]["availableReplicas"], 1);

    chat.pods(Pods::Ready)?;
    chat.apply(&surge(4096))?;
    assert!(
        items(&chat.pod()?["spec"]["containers"][0]["args"]).any(|it| it == "--max-model-len=4096")
    );
    cx.workspace_on(&chat.cluster.admin)?
        .expect_clean_import(ADDRESS, &format!("{}/chat", chat.ns))
}

fn the_default_image_follows_the_accelerator(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    for (arguments, image, groups) in [
        (
            "gpus = 0",
            "vllm/vllm-openai-cpu:v0.35.0-x86_64",
            Value::Null,
        ),
        (
            "gpu_resource = \"amd.com/gpu\"",
            "vllm/vllm-openai-rocm:v0.35.0",
            json!([44]),
        ),
        ("", "vllm/vllm-openai:v0.35.0", Value::Null),
    ] {
        let plan = chat.write(&format!("wait = false\n{arguments}"))?.plan()?;
        assert_eq!(plan.change(ADDRESS)["after"]["image"], image);
        chat.ws.apply()?;
        let deployment = chat.deployment()?;
        assert_eq!(container(&deployment)["image"], image);
        assert_eq!(
            pod_spec(&deployment)["securityContext"]["supplementalGroups"],
            groups
        );
        chat.ws.expect_no_changes()?;
    }

    chat.ws.file(
        "count.tf",
        "resource \"terraform_data\" \"gpus\" { input = 0 }",
    )?;
    chat.apply("wait = false\ngpus = terraform_data.gpus.output")?;
    assert_eq!(
        chat.state()?["image"],
        "vllm/vllm-openai-cpu:v0.35.0-x86_64"
    );
    let wrong = "gpus = 0\nimage = \"vllm/vllm-openai:v0.35.0\"\nenv = { AWS_SECRET_ACCESS_KEY = \"0123456789\" }";
    let plan = chat.write(wrong)?.run(&["plan"])?;
    plan.says(&["does not suit the accelerator", "vllm-openai-cpu"])?;
    plan.says(&["looks like a secret", "secret_env"]).map(drop)
}

fn scaling_out_makes_only_the_cache_anew(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    chat.apply("expose {}")?;
    let (key, service) = (chat.api_key()?, chat.get(kind::SERVICE)?);
    let two = "expose {}\nreplicas = 2\ncache { access_mode = \"ReadWriteMany\" }";
    chat.write(two)?.plan()?.expect(ADDRESS, &["update"])?;
    chat.ws
        .apply()?
        .says(&["chat gets a new cache"])?
        .omits(&["downtime"])?;

    let claims = chat.kubectl.list(kind::CLAIM, chat.ns)?;
    assert_eq!(claims.len(), 1, "{claims:?}");
    assert_eq!(claims[0]["spec"]["accessModes"], json!(["ReadWriteMany"]));
    let deployment = chat.deployment()?;
    assert_eq!(
        named(&pod_spec(&deployment)["volumes"], "cache")["persistentVolumeClaim"]["claimName"],
        name_of(&claims[0])
    );
    assert_eq!(deployment["status"]["readyReplicas"], 2);
    assert_eq!(chat.api_key()?, key);
    assert_eq!(
        chat.get(kind::SERVICE)?["metadata"]["uid"],
        service["metadata"]["uid"]
    );
    chat.ws.expect_no_changes()?;
    cx.workspace_on(&chat.cluster.admin)?
        .expect_clean_import(ADDRESS, &format!("{}/chat", chat.ns))?;

    // The new claim stays through other changes.
    chat.apply(&format!("{two}\nmax_model_len = -1"))?
        .omits(&["new cache"])?;
    assert!(has_arg(&chat.deployment()?, "--max-model-len=-1"));
    assert!(chat.has(kind::CLAIM, name_of(&claims[0]))?);
    chat.ws.destroy()?;
    assert!(chat.kubectl.list(kind::CLAIM, chat.ns)?.is_empty());
    Ok(())
}
