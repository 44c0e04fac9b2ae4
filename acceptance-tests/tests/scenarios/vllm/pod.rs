//! The pod and the volume that the arguments become.

use acceptance_tests::quoted;
use acceptance_tests::sandbox::Node;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        three_arguments_give_a_pod_that_the_restricted_standard_admits,
        on_okd_the_pod_leaves_its_user_to_the_cluster,
        typed_arguments_reach_the_container,
        an_update_fits_on_the_only_gpu_and_warns_of_downtime,
        text_stays_text: both,
        a_cache_grows_in_place_and_never_shrinks,
        an_existing_claim_is_used_and_left_alone,
    ]
}

/// Arguments that put the pod on the reserved node `name`.
pub fn on_reserved_node(name: &str) -> String {
    let toleration = block(
        "toleration",
        &[
            r#"key = "reserved""#,
            &format!("value = {name:?}"),
            r#"effect = "NoSchedule""#,
        ],
    );
    format!("{toleration}node_selector = {{ \"kubernetes.io/hostname\" = {name:?} }}\n")
}

/// The volume that holds `path` in the container.
fn volume_at<'a>(pod: &'a Value, path: &str) -> &'a Value {
    let mut mounts = items(&pod["containers"][0]["volumeMounts"]);
    let mount = mounts.find(|mount| {
        std::path::Path::new(path).starts_with(text(&mount["mountPath"]))
            && mount["readOnly"] != true
    });
    named(
        &pod["volumes"],
        mount.map_or("", |mount| text(&mount["name"])),
    )
}

/// Seconds for which the startup probe may fail, and the Deployment's progress deadline.
fn startup_deadlines(deployment: &Value) -> (u64, u64) {
    let probe = &container(deployment)["startupProbe"];
    let number = |value: &Value| value.as_u64().unwrap_or_default();
    (
        number(&probe["failureThreshold"]) * number(&probe["periodSeconds"]),
        number(&deployment["spec"]["progressDeadlineSeconds"]),
    )
}

fn three_arguments_give_a_pod_that_the_restricted_standard_admits(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
    chat.kubectl.create(
        &json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": chat.ns, "labels": labels } }),
    )?;
    chat.ws.write(resource("vllm", chat.ns, ""))?.apply()?;

    let (deployment, pod) = (
        chat.kubectl.get(kind::DEPLOYMENT, chat.ns, "vllm")?,
        chat.pod()?["spec"].take(),
    );
    let vllm = container(&deployment);
    assert_eq!(pod["enableServiceLinks"], false);
    assert!(
        vllm["command"].is_null()
            && vllm["args"][0] == MODEL
            && has_arg(&deployment, "--port=8000"),
        "{vllm}"
    );
    assert!(
        !vllm["args"].to_string().contains("gpu-memory-utilization"),
        "{vllm}"
    );
    assert!(
        text(&vllm["image"]).starts_with("vllm/vllm-openai:v0."),
        "{vllm}"
    );
    assert_eq!(vllm["resources"]["limits"]["nvidia.com/gpu"], "1");
    assert_eq!(
        [
            &pod["securityContext"]["runAsUser"],
            &pod["securityContext"]["runAsGroup"]
        ],
        [2000, 0]
    );
    assert!(pod["securityContext"]["fsGroup"].is_number(), "{pod}");
    let shm = &volume_at(&pod, "/dev/shm")["emptyDir"];
    assert!(
        shm["medium"] == "Memory" && shm["sizeLimit"].is_string(),
        "{pod}"
    );
    for probe in ["startupProbe", "readinessProbe"] {
        assert_eq!(vllm[probe]["httpGet"]["path"], "/health", "{probe}");
    }
    let (startup, progress) = startup_deadlines(&deployment);
    assert!(
        startup >= 1800 && progress > startup,
        "{startup} s to start, {progress} s to progress"
    );

    let service = chat.kubectl.get(kind::SERVICE, chat.ns, "vllm")?;
    let selector = service["spec"]["selector"]
        .as_object()
        .context("no selector")?;
    assert!(
        selector.iter().all(
            |(key, value)| deployment["spec"]["template"]["metadata"]["labels"][key] == *value
        )
    );
    let state = chat.ws.resource("harmony_vllm_deployment.vllm")?;
    let url = text(&state["internal_url"]);
    assert!(
        url.starts_with(&format!("http://vllm.{}.svc", chat.ns))
            && url.ends_with(":8000/v1")
            && state["url"] == url,
        "{state}"
    );
    Ok(())
}

fn on_okd_the_pod_leaves_its_user_to_the_cluster(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    chat.apply("")?;
    let pod = chat.pod()?["spec"].take();
    let vllm = &pod["containers"][0];
    for field in ["runAsUser", "fsGroup"] {
        assert!(
            pod["securityContext"][field].is_null() && vllm["securityContext"][field].is_null(),
            "{field} in {pod}"
        );
    }
    assert_eq!(pod["securityContext"]["runAsNonRoot"], true);
    assert!(named(&vllm["env"], "USER")["value"].is_string(), "{vllm}");
    for variable in ["HOME", "HF_HOME"] {
        let volume = volume_at(&pod, text(&named(&vllm["env"], variable)["value"]));
        assert_eq!(
            volume["persistentVolumeClaim"]["claimName"], CACHE,
            "{variable} in {pod}"
        );
    }
    Ok(())
}

fn typed_arguments_reach_the_container(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.apply(
        r#"gpus                   = 2
           revision               = "abc123"
           served_model_name      = "assistant"
           gpu_memory_utilization = 0.9
           tool_call_parser       = "qwen3_coder"
           language_model_only    = true
           extra_args             = ["--kv-cache-dtype", "fp8"]
           shm_size               = "3Gi"
           startup_timeout        = "15m"
           image_pull_secrets     = ["registry"]
           node_selector          = { "nvidia.com/gpu.product" = "NVIDIA-H100-80GB-HBM3" }"#,
    )?;
    let (deployment, pod) = (chat.deployment()?, chat.pod()?["spec"].take());
    for arg in [
        "--tensor-parallel-size=2",
        "--revision=abc123",
        "--served-model-name=assistant",
        "--gpu-memory-utilization=0.9",
        "--enable-auto-tool-choice",
        "--tool-call-parser=qwen3_coder",
        "--language-model-only",
    ] {
        assert!(
            has_arg(&deployment, arg),
            "{arg} in {}",
            container(&deployment)
        );
    }
    assert!(
        container(&deployment)["args"]
            .to_string()
            .contains(r#""--kv-cache-dtype","fp8""#)
    );
    assert_eq!(
        container(&deployment)["resources"]["limits"]["nvidia.com/gpu"],
        "2"
    );
    assert_eq!(
        volume_at(&pod, "/dev/shm")["emptyDir"],
        json!({ "medium": "Memory", "sizeLimit": "3Gi" })
    );
    assert_eq!(
        [&pod["nodeName"], &pod["imagePullSecrets"][0]["name"]],
        ["gpu-3", "registry"]
    );
    let (startup, progress) = startup_deadlines(&deployment);
    assert!(
        (900..960).contains(&startup) && progress > startup,
        "R28: {startup} s to start, {progress} s to progress"
    );
    chat.ws.expect_no_changes()?;

    // Removing an argument restores its default.
    chat.apply("")?;
    let deployment = chat.deployment()?;
    assert!(
        !container(&deployment)["args"].to_string().contains("tool"),
        "{deployment}"
    );
    assert_eq!(
        container(&deployment)["resources"]["limits"]["nvidia.com/gpu"],
        "1"
    );
    assert_eq!(
        deployment["spec"]["template"]["spec"]["nodeSelector"],
        Value::Null
    );
    Ok(())
}

fn an_update_fits_on_the_only_gpu_and_warns_of_downtime(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.cluster.add_node(&Node {
        name: chat.ns,
        gpus: 1,
        product: None,
        reserved: true,
    })?;
    let placed = on_reserved_node(chat.ns);
    chat.apply(&placed)?;
    let quiet = chat
        .write(&format!("{placed}wait = false"))?
        .run(&["plan", "-json"])?
        .diagnostics();
    assert!(
        quiet.is_empty(),
        "a change that restarts nothing warned: {quiet:?}"
    );

    let warnings = chat
        .write(&format!("{placed}image = \"example.test/vllm:2\""))?
        .run(&["plan", "-json"])?
        .diagnostics();
    assert!(
        warnings.len() == 1
            && warnings[0].block.contains(NAME)
            && warnings[0].summary.contains("downtime"),
        "{warnings:?}"
    );
    chat.pods(Pods::Slow(2))?;
    chat.ws.apply()?;
    let pod = chat.pod()?;
    assert_eq!(pod["spec"]["containers"][0]["image"], "example.test/vllm:2");
    assert_eq!(pod["status"]["containerStatuses"][0]["ready"], true);
    Ok(())
}

fn text_stays_text(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    let awkward = "a \"b\" 'c' `d`; ${e} | f: #g\n---\n- {h: [i]}\t\\ é ☃ ";
    let hcl = quoted(awkward);
    chat.apply(&format!(
        r#"env                 = {{ AWKWARD = {hcl}, NUMBER = "010", EMPTY = "", REFERENCE = "$(HOME) costs $$5" }}
           extra_args          = ["--chat-template", {hcl}]
           annotations         = {{ note = {hcl} }}
           labels              = {{ a = "no", b = "1e3", c = "null" }}
           hf_token_wo         = "a\"b'c:#d"
           hf_token_wo_version = 1"#
    ))?;
    let deployment = chat.deployment()?;
    // The kubelet expands $(NAME) and turns $$ into $.
    let received = |value: &Value| {
        text(value)
            .replace("$$", "\0")
            .replace("$(HOME)", "/cache")
            .replace('\0', "$")
    };
    let variable = |name| received(&named(&container(&deployment)["env"], name)["value"]);
    assert_eq!(
        ["AWKWARD", "NUMBER", "EMPTY", "REFERENCE"].map(variable),
        [awkward, "010", "", "$(HOME) costs $$5"]
    );
    assert!(
        items(&container(&deployment)["args"]).any(|arg| received(arg) == awkward),
        "{deployment}"
    );
    assert_eq!(deployment["metadata"]["annotations"]["note"], awkward);
    assert_eq!(
        ["a", "b", "c"].map(|key| text(&deployment["metadata"]["labels"][key])),
        ["no", "1e3", "null"]
    );
    assert_eq!(
        chat.kubectl.secret(chat.ns, "chat-hf-token", "token")?,
        "a\"b'c:#d"
    );

    let shown = chat.state()?["objects"][format!("apps/v1/Deployment/{}/{NAME}", chat.ns)].take();
    let shown: Value = serde_saphyr::from_str(text(&shown))?;
    assert_eq!(
        [
            &shown["metadata"]["annotations"]["note"],
            &shown["metadata"]["labels"]["b"]
        ],
        [awkward, "1e3"]
    );
    chat.ws.expect_no_changes().map(drop)
}

fn a_cache_grows_in_place_and_never_shrinks(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    let sized = |size: &str| block("cache", &[&format!("size = {size:?}")]);
    chat.apply(&sized("60Gi"))?;
    let cache = chat.cache_uid()?;
    chat.write(&sized("59Gi"))?
        .fails(&["plan"])?
        .complains(&[r#": size = "59Gi""#, "60Gi"])?;
    // The default is smaller too.
    chat.write("")?.fails(&["plan"])?.complains(&["60Gi"])?;
    chat.write(&sized("61440Mi"))?
        .run(&["plan"])?
        .omits(&["must be replaced"])?;
    chat.apply(&sized("70Gi"))?
        .says(&["0 added, 1 changed, 0 destroyed"])?;
    chat.kubectl.until(kind::CLAIM, chat.ns, CACHE, |claim| {
        claim["status"]["capacity"]["storage"] == "70Gi"
    })?;
    assert_eq!(chat.cache_uid()?, cache);
    Ok(())
}

fn an_existing_claim_is_used_and_left_alone(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.west()?)?;
    chat.kubectl.namespace(chat.ns)?;
    chat.kubectl.create(&json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": "models", "namespace": chat.ns },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } },
    }))?;
    chat.apply(&block("cache", &[r#"claim_name = "models""#]))?;
    assert_eq!(
        volume_at(&chat.pod()?["spec"], "/cache")["persistentVolumeClaim"]["claimName"],
        "models"
    );
    chat.apply(&block("cache", &["ephemeral = true"]))?;
    assert!(volume_at(&chat.pod()?["spec"], "/cache")["emptyDir"].is_object());
    assert!(!chat.has(kind::CLAIM, CACHE)?);
    chat.ws.destroy()?;
    assert!(chat.has(kind::CLAIM, "models")?);
    Ok(())
}
