//! Where weights come from: S3, OCI images, adapters and the prefetch.

use acceptance_tests::kubectl::{kind, path, uid_of};
use acceptance_tests::sandbox::Pods;
use acceptance_tests::{Context, Scenario, items, scenarios, text};
use anyhow::Result;
use serde_json::{Value, json};

use super::{ADDRESS, Chat, MODEL, NAME, container, named, resource};

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_site_without_internet_serves_from_s3_and_images,
        a_prefetch_comes_before_the_pods_change_and_holds_no_gpu,
        each_wrong_source_or_size_is_named,
    ]
}

fn words(container: &Value) -> String {
    items(&container["args"])
        .map(text)
        .collect::<Vec<_>>()
        .join(" ")
}

fn a_site_without_internet_serves_from_s3_and_images(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    let apply = |model: &str, arguments: &str| {
        chat.ws
            .write(resource(NAME, chat.ns, arguments).replace(MODEL, model))?
            .apply()?;
        chat.ws.expect_no_changes()?;
        cx.workspace_on(&chat.cluster.admin)?
            .expect_clean_import(ADDRESS, &format!("{}/chat", chat.ns))?;
        chat.deployment()
    };
    chat.kubectl.namespace(chat.ns)?;
    let keys = json!({"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"});
    chat.kubectl.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": chat.ns, "name": "s3"}, "stringData": keys}))?;

    let deployment = apply(
        "s3://models/qwen3",
        "runner = \"pooling\"\ns3 {\nendpoint_url = \"https://s3.example.test\"\nsecret = \"s3\"\n}",
    )?;
    let server = container(&deployment);
    assert_eq!(
        words(server),
        "s3://models/qwen3 --port=8000 --runner=pooling --shutdown-timeout=300"
    );
    assert_eq!(
        named(&server["env"], "AWS_ENDPOINT_URL")["value"],
        "https://s3.example.test"
    );
    assert_eq!(
        named(&server["env"], "AWS_SECRET_ACCESS_KEY")["valueFrom"]["secretKeyRef"]["name"],
        "s3"
    );

    let (model, adapter) = (
        "registry.example.test/models/qwen:3",
        "registry.example.test:5000/support:1",
    );
    let adapters = format!(
        "adapters = {{ support = \"oci://{adapter}\", legal = \"/adapters/legal\" }}\nmax_lora_rank = 64"
    );
    let deployment = apply(&format!("oci://{model}//models"), &adapters)?;
    let server = container(&deployment);
    let mounted_at = |image: &str| {
        let mut volumes = items(&deployment["spec"]["template"]["spec"]["volumes"]);
        let volume = volumes
            .find(|it| it["image"]["reference"] == image)
            .unwrap_or(&Value::Null);
        text(&named(&server["volumeMounts"], text(&volume["name"]))["mountPath"])
    };
    let expected = format!(
        "{}/models --port=8000 --served-model-name=oci://{model}//models --enable-lora --max-loras=2 --max-lora-rank=64 \
         --lora-modules legal=/adapters/legal support={} --shutdown-timeout=300",
        mounted_at(model),
        mounted_at(adapter)
    );
    assert_eq!(words(server), expected);
    assert!(named(&server["env"], "AWS_ENDPOINT_URL").is_null());
    Ok(())
}

fn a_prefetch_comes_before_the_pods_change_and_holds_no_gpu(cx: &Context) -> Result<()> {
    let chat = Chat::on(cx, cx.east()?)?;
    let arguments = |revision: &str, token: u32| {
        format!(
            "prefetch = true\nrevision = {revision:?}\nadapters = {{ support = \"example/support\" }}\n\
             node_selector = {{ \"kubernetes.io/os\" = \"linux\" }}\nhf_token_wo = \"hf_{token}\"\nhf_token_wo_version = {token}"
        )
    };
    let job = || chat.kubectl.get(kind::JOB, chat.ns, "chat-prefetch");
    chat.apply(&arguments("v1", 1))?;
    let first = job()?;
    let pod = &first["spec"]["template"]["spec"];
    let downloads: Vec<_> = items(&pod["containers"]).map(words).collect();
    assert_eq!(
        downloads,
        [
            format!("download {MODEL} --exclude=*/* --revision=v1"),
            "download example/support --exclude=*/*".to_owned()
        ]
    );
    assert_eq!(pod["containers"][0]["resources"], json!({}));
    assert_eq!(
        named(&pod["containers"][0]["env"], "HF_TOKEN")["valueFrom"]["secretKeyRef"]["name"],
        "chat-hf-token"
    );
    assert_eq!(
        named(&pod["volumes"], "cache")["persistentVolumeClaim"]["claimName"],
        "chat-cache"
    );
    chat.ws.expect_no_changes()?;
    cx.workspace_on(&chat.cluster.admin)?
        .expect_clean_import(ADDRESS, &format!("{}/chat", chat.ns))?;

    chat.apply(&format!("{}\nmax_model_len = 512", arguments("v1", 2)))?;
    assert_eq!(
        uid_of(&job()?),
        uid_of(&first),
        "there is nothing new to download"
    );

    let serving = chat.deployment()?["spec"]["template"].clone();
    chat.pods(Pods::Crash)?;
    chat.apply_fails(&arguments("typo", 2))?
        .complains(&["chat-prefetch", "The pods are as they were"])?;
    assert_eq!(chat.deployment()?["spec"]["template"], serving);
    let on_two_nodes = format!(
        "{}\nnodes = 2\ncache {{ access_mode = \"ReadWriteMany\" }}",
        arguments("typo", 2)
    );
    chat.apply_fails(&on_two_nodes)?
        .complains(&["chat-prefetch"])?;
    assert_eq!(chat.deployment()?["status"]["availableReplicas"], 1);
    let with_key = chat.write(&format!("{}\nexpose {{}}", arguments("v2", 2)))?;
    with_key
        .fails(&["plan"])?
        .complains(&["needs an apply of its own"])?;
    chat.pods(Pods::Ready)?;
    chat.apply(&arguments("v2", 2))?;

    // As kubectl does it. The API's default would leave the pod, which keeps the claim.
    let with_pods = json!({"propagationPolicy": "Background"});
    chat.kubectl.request(
        "DELETE",
        &path(kind::JOB, chat.ns, "chat-prefetch"),
        "application/json",
        &with_pods,
    )?;
    chat.kubectl
        .await_gone(kind::JOB, chat.ns, "chat-prefetch")?;
    chat.ws.expect_no_changes()?;
    chat.ws.destroy().map(drop)
}

fn each_wrong_source_or_size_is_named(cx: &Context) -> Result<()> {
    let shared = "cache { ephemeral = true }";
    let cases = [
        (
            "oci://Not An Image",
            String::new(),
            "oci://registry.example.com/models/qwen:1",
        ),
        (
            "oci://example.test/a:1//../b",
            String::new(),
            "oci://registry.example.com/models/qwen:1",
        ),
        (
            "oci://example.test/a:1",
            "revision = \"main\"".into(),
            "An image has a tag or a digest",
        ),
        (
            MODEL,
            "s3 { secret = \"s3\" }".into(),
            "that starts with \"s3://\"",
        ),
        (
            "s3://a/b",
            "s3 { endpoint_url = \"s3.example.test\" }".into(),
            "Give a URL",
        ),
        (
            "s3://a/b",
            "s3 { secret = \"s3\" }\nenv = { AWS_ACCESS_KEY_ID = \"a\" }".into(),
            "is set twice",
        ),
        (
            "s3://a/b",
            "prefetch = true".into(),
            "It downloads from a hub",
        ),
        (MODEL, "prefetch = true".into(), "Set `node_selector`"),
        (
            MODEL,
            format!("prefetch = true\n{shared}"),
            "the download would be lost",
        ),
        (
            MODEL,
            "adapters = { a = \"s3://a/b\" }".into(),
            "streams no adapter from a bucket",
        ),
        (
            MODEL,
            "adapters = { \"a=b\" = \"a/b\" }".into(),
            "no \"=\" in an adapter's name",
        ),
        (
            MODEL,
            format!("adapters = {{ \"{MODEL}\" = \"a/b\" }}"),
            "is already one of the names",
        ),
        (
            MODEL,
            "adapters = { a = \"a/b\" }\nmax_lora_rank = 24".into(),
            "vLLM takes one of",
        ),
        (
            MODEL,
            "adapters = { a = \"a/b\" }\nextra_args = [\"--lora_modules\", \"b=c\"]".into(),
            "`adapters` sets this flag too",
        ),
        (
            MODEL,
            "served_model_name = \"a\"\nextra_args = [\"--served-model-name\", \"b\", \"c\"]"
                .into(),
            "sets this flag too",
        ),
        (
            MODEL,
            "drain_timeout = \"1m\"\nextra_args = [\"--shutdown-timeout=1\"]".into(),
            "`drain_timeout` sets this flag too",
        ),
        (
            MODEL,
            "extra_args = [\"--max-model-len=auto\"]".into(),
            "Set `max_model_len = -1`",
        ),
        (
            MODEL,
            "max_model_len = -2".into(),
            "or -1 for the longest that fits",
        ),
        (
            MODEL,
            "vllm_version = \"latest\"".into(),
            "is not a release of vLLM",
        ),
        (MODEL, "nodes = 2".into(), "ReadWriteMany"),
        (
            MODEL,
            format!("nodes = 2\ngpus = 4\ntensor_parallel_size = 3\n{shared}"),
            "vLLM must use all of them",
        ),
        (MODEL, "autoscale { max = 2 }".into(), "ReadWriteMany"),
        (
            MODEL,
            format!("replicas = 2\nautoscale {{ max = 2 }}\n{shared}"),
            "Remove `replicas`",
        ),
        (
            MODEL,
            "autoscale {\nmin = 2\nmax = 1\n}".into(),
            "below `min`",
        ),
        (
            MODEL,
            "rollout = \"surge\"\nvolume {\npath = \"/data\"\nsize = \"1Gi\"\n}".into(),
            "The volume at /data is ReadWriteOnce",
        ),
    ];
    let cases = cases.map(|(model, body, phrase)| {
        (
            format!("name = \"a\"\nnamespace = \"a\"\nmodel = {model:?}\n{body}"),
            phrase,
        )
    });
    cx.workspace()?
        .expect_invalid("harmony_vllm_deployment", &cases)
}
