use super::{Facts, Vllm, flags, import, render};
use harmony_engine::imported;
use harmony_kubernetes::backend::{Live, Objects, Served};
use harmony_kubernetes::fields::stated;
use harmony_workload::settings::PodDefaults;
use serde_json::{Value as Json, json};
use tfplugin::{Model, Value};

fn vllm(mut arguments: Json) -> Vllm {
    (
        arguments["name"],
        arguments["namespace"],
        arguments["model"],
    ) = ("qwen".into(), "llm".into(), "Qwen/Qwen3".into());
    imported(&arguments).unwrap()
}

fn facts() -> Facts {
    Facts {
        pod_defaults: PodDefaults::current(),
        ..Facts::default()
    }
}

fn objects(vllm: &Vllm, facts: &Facts) -> Live {
    render::stages(vllm, facts)
        .into_iter()
        .flat_map(|stage| stage.objects)
        .map(|object| (object.reference, stated(&object.body)))
        .collect()
}

fn yaml(vllm: &Vllm, facts: &Facts) -> String {
    Objects::new(render::stages(vllm, facts)).yaml()
}

fn everything() -> Json {
    json!({
        "revision": "main", "served_model_name": "qwen", "image": "example.com/vllm:1", "image_pull_secrets": ["registry"],
        "replicas": 2, "gpus": 4, "tensor_parallel_size": 2, "max_model_len": 16384, "gpu_memory_utilization": 0.9,
        "reasoning_parser": "qwen3", "tool_call_parser": "qwen3_coder", "language_model_only": true,
        "extra_args": ["-pp", "2", "--chat-template=$(HOME) $$"], "env": {"A": "$(B)", "USER": "me"},
        "node_selector": {"gpu": "big"}, "runtime_class_name": "nvidia", "service_account_name": "models",
        "shm_size": "8Gi", "startup_timeout": "90m", "hf_token_wo_version": 3, "api_key_generation": 2,
        "resources": {"cpu_request": "2", "memory_limit": "30Gi"}, "cache": {"ephemeral": true, "size": "80Gi"},
        "toleration": [{"key": "gpu", "operator": "Exists", "effect": "NoExecute", "toleration_seconds": 0}],
        "config_files": {"/etc/chat.jinja": "{{ a }}"}, "derived_env": {"C": "$(A)/c"}, "restart_on": ["1"],
        "secret_env": [{"name": "S3_KEY", "secret": "s3", "key": "key"}], "allow_from": {"namespaces": ["chat"]},
        "volume": [{"path": "/adapters", "claim_name": "adapters", "access_mode": "ReadWriteMany"}],
        "pod_patch": "priorityClassName: models",
        "expose": {"host": "qwen.example.com", "timeout": "90s"},
    })
}

/// The arguments of a large model on a platform, beside those of [`everything`].
fn platform() -> Json {
    json!({
        "served_model_aliases": ["qwen-old"], "adapters": {"support": "example/support", "legal": "oci://example.com/legal:1//lora"},
        "max_lora_rank": 32, "runner": "generate", "prefetch": true, "vllm_version": "0.36.0", "nodes": 2, "gpus": 4, "rollout": "surge",
        "drain_timeout": "10m", "max_model_len": -1, "cache": {"claim_name": "models"}, "allow_from": {"namespaces": ["chat"]},
        "autoscale": {"min": 0, "max": 4, "requests": 8, "idle_timeout": "1h"}, "extra_args": ["--max-loras=1"],
    })
}

#[test]
fn a_platforms_model_on_okd() {
    let okd = Facts {
        okd: Some(Served::Yes),
        ..facts()
    };
    insta::assert_snapshot!(yaml(&vllm(platform()), &okd));
}

#[test]
fn a_released_model_without_gpus_keeps_its_image_until_its_accelerator_changes() {
    let image = |config: Json, prior: Json| {
        let [mut config, prior] = [config, prior].map(|it| Model::encode(&vllm(it)));
        config.set("image", Value::Null);
        super::image::set_default(&mut config, &prior);
        config.get("image").clone()
    };
    let (none, amd) = (json!({"gpus": 0}), json!({"gpu_resource": "amd.com/gpu"}));
    assert_eq!(
        image(none.clone(), none.clone()),
        "vllm/vllm-openai:v0.35.0".into()
    );
    let shared_gpu = json!({"gpus": 0, "runtime_class_name": "nvidia"});
    assert_eq!(
        image(shared_gpu, amd.clone()),
        "vllm/vllm-openai:v0.35.0".into()
    );
    assert_eq!(image(amd, none), "vllm/vllm-openai-rocm:v0.35.0".into());
}

#[test]
fn three_arguments_on_plain_kubernetes() {
    insta::assert_snapshot!(yaml(&vllm(json!({})), &facts()));
}

#[test]
fn every_argument_on_okd() {
    let okd = Facts {
        okd: Some(Served::Yes),
        ..facts()
    };
    insta::assert_snapshot!(yaml(&vllm(everything()), &okd));
}

#[test]
fn import_gives_back_the_arguments_that_were_rendered() {
    let existing = json!({"claim_name": "models"});
    let secret = json!({"name": "keys", "key": "a"});
    let gateway = json!({"kind": "gateway", "host": "a.test", "gateway_name": "g", "gateway_listener": "https"});
    for arguments in [
        everything(),
        platform(),
        json!({"cache": existing, "autoscale": {"max": 3, "prometheus_url": "https://p.test", "prometheus_secret": "p"}, "disruption_budget": false}),
        json!({"cache": existing, "extra_args": ["--enable-lora", "--lora-modules", "a=b", "--shutdown-timeout=9"]}),
        json!({"cache": existing, "nodes": 2, "gpus": 8, "tensor_parallel_size": 16, "startup_timeout": "2h"}),
        json!({"cache": existing, "gpus": 0, "require_api_key": true, "hf_token_secret": secret}),
        json!({"cache": existing, "gpus": 2, "gpu_resource": "amd.com/gpu", "api_key_wo_version": 0, "expose": gateway}),
        json!({"cache": existing, "require_api_key": false, "expose": {"kind": "ingress", "host": "a.test", "tls": false}}),
        json!({"cache": existing, "api_key_secret": secret, "expose": {"kind": "ingress", "host": "a.test", "tls_secret": "t"}}),
    ] {
        let original = vllm(arguments);
        let found = import::arguments(&original.address(), &objects(&original, &facts())).unwrap();
        assert_eq!(Model::encode(&found), Model::encode(&original));
    }
}

#[test]
fn import_leaves_alone_what_a_hand_made_pod_has_and_no_argument_can_say() {
    let original = vllm(json!({"cache": {"claim_name": "models"}}));
    let mut live = objects(&original, &Facts::default());
    let mut all = live.objects.values_mut();
    let deployment = all.find(|it| it["kind"] == "Deployment").unwrap();
    let pod = &mut deployment["spec"]["template"]["spec"];
    pod["volumes"][0]["name"] = "volume-x7k2p".into();
    let container = &mut pod["containers"][0];
    container["volumeMounts"][0]["name"] = "volume-x7k2p".into();
    container["envFrom"] = json!([{"configMapRef": {"name": "a"}}, {"secretRef": {"name": "b"}}]);
    container["env"][0] = json!({"name": "C", "valueFrom": {"secretKeyRef": {"name": "c", "key": "c", "optional": true}}});
    let found = import::arguments(&original.address(), &live).unwrap();
    assert_eq!(Model::encode(&found), Model::encode(&original));
}

#[test]
fn typed_flags_are_recognised_in_every_spelling_and_longer_flags_are_not() {
    let refused = |words: &[&str]| {
        flags::untyped_flags_only(&words.iter().map(|w| w.to_string()).collect::<Vec<_>>()).is_err()
    };
    for words in [
        &["--max-model-len=1"][..],
        &["--max_model_len", "1"],
        &["--max-model=1"],
        &["-tp", "2"],
        &["-tp=2"],
        &["--tensor-par=2"],
        &["--device-m=0.5"],
        &["--no-lang"],
        &["--no_enable_auto_tool_choice"],
        &["--api-key=k"],
        &["--port", "1"],
        &["--host=127.0.0.1"],
        &["--structured-outputs-config.reasoning_parser=x"],
        &["--dtype half"],
        &["other/model"],
        &["--dtype=half", "stray"],
    ] {
        assert!(refused(words), "{words:?}");
    }
    for words in [
        &[
            "--model-impl=vllm",
            "--config-format",
            "hf",
            "--reasoning-parser-plugin=p",
            "--grpc-port=1",
        ][..],
        &[
            "--max-num-seqs",
            "-1",
            "-pp=2",
            "-O3",
            "--host",
            "::",
            "--no-enable-prefix-caching",
        ],
        &[
            "--structured-outputs-config.backend=xgrammar",
            "--structured-outputs-config",
            "{\"a\": 1}",
        ],
        &[
            "--lora-modules",
            "a=b",
            "c=d",
            "--chat-template",
            "--- two words",
        ],
    ] {
        assert!(!refused(words), "{words:?}");
    }
}
