//! `data harmony_vllm_fit`, the function `vllm_fit`, and the fit check of `harmony_vllm_deployment`.

use acceptance_tests::hub::Hub;
use acceptance_tests::proxy::{Fault, Proxy};
use acceptance_tests::{Context, Run, Scenario, block, quoted, scenarios};
use anyhow::Result;
use serde_json::{Value as Json, json};

pub fn all() -> Vec<Scenario> {
    scenarios![
        the_hub_a_mirror_a_text_and_the_function_agree: both,
        what_the_hub_refuses_is_explained,
        yarn_does_not_lengthen_the_context,
        a_checkpoint_can_make_the_cache_fp8,
        gpt_oss_120b_on_one_h100_gets_no_confident_yes,
        nodes_and_adapters_change_the_budget,
        pooling_models_and_models_off_the_hub_get_no_false_warning,
        the_plan_warns_of_what_the_nodes_cannot_hold,
        the_check_asks_little_and_never_fails_a_plan,
    ]
}

fn fit(name: &str, arguments: &str) -> String {
    block(
        &format!("data.harmony_vllm_fit.{name}"),
        &format!(r#"gpu_memory = "24Gi";{arguments}"#),
    )
}

fn the_hub_a_mirror_a_text_and_the_function_agree(cx: &Context) -> Result<()> {
    let hub = Hub::start()?;
    let ws = hub
        .serve(cx.workspace()?)?
        .env("HF_ENDPOINT", "https://127.0.0.1:1")
        .env("HF_TOKEN", "another");
    let config = json!({
        "model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8,
        "max_position_embeddings": 131_072, "intermediate_size": 14_336, "vocab_size": 128_256,
    });
    let config = quoted(&format!("\u{feff}{config:#}").replace('\n', "\r\n"));
    let call = |settings: &str| {
        format!(
            "output \"call\" {{\nvalue = provider::harmony::vllm_fit({config}, \"16G\", {{ {settings} }})\n}}\n"
        )
    };
    let provider = format!(
        "provider \"harmony\" {{\nhuggingface {{\nendpoint = \"{}/\"\ntoken = \"{}\"\n}}\n}}\n",
        hub.url(),
        Hub::TOKEN
    );
    let sources = [
        fit("hub", r#"model = "acme/gated";revision = "refs/pr/1""#),
        fit("mirror", r#"model = "acme/mirrored""#),
        fit(
            "text",
            &format!(r#"config_json = {config};weights_size = "16G""#),
        ),
    ];
    ws.write(provider + &sources.concat() + &call(r#"gpu_memory = "24Gi", gpus = 1"#))?
        .apply()?;

    let called = ws.output("call")?;
    // 0.92 of 24 GiB, less 16 GB and an overhead of up to 2.99 GiB, holds 2,144 blocks of 16 tokens at 128 KiB each.
    let figures = [
        "fits",
        "kv_bytes_per_token",
        "weights_bytes",
        "longest_context",
        "fewest_gpus",
    ]
    .map(|name| &called[name]);
    assert_eq!(
        json!(figures),
        json!([false, 131_072, 16_000_000_000u64, 34_304, 2])
    );
    for source in ["hub", "mirror", "text"] {
        let found = ws.resource(&format!("data.harmony_vllm_fit.{source}"))?;
        called
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(name, value)| assert_eq!(found[name], *value, "{name} from the {source}"));
    }
    let requests = hub.take();
    assert!(
        !requests
            .iter()
            .any(|request| request.starts_with("GET") && request.ends_with(".safetensors")),
        "{requests:?}"
    );
    ws.write(call(r#"gpu_memory = "24Gi", gpu = 2"#))?
        .fails(&["plan"])?
        .complains(&["Unknown setting \"gpu\"", "gpus"])
        .map(drop)
}

fn what_the_hub_refuses_is_explained(cx: &Context) -> Result<()> {
    let hub = Hub::start()?;
    let ws = hub.serve(cx.workspace()?)?;
    let cases = [
        (r#"model = "acme/gated""#, "Accept its terms"),
        (r#"model = "acme/missing""#, "no such model"),
        (
            r#"model = "acme/plain";revision = "v9""#,
            "no such revision",
        ),
        (r#"model = "acme/exotic""#, "\"jamba\", and does not guess"),
        (r#"model = "/models/../acme""#, "not a model's id"),
        (r#"model = "s3://models/qwen3""#, "a bucket or an image"),
        (r#"config_json = "{\n,";weights_size = "1Gi""#, "line 2"),
    ];
    ws.write(
        cases
            .iter()
            .enumerate()
            .map(|(index, (arguments, _))| fit(&format!("case{index}"), arguments))
            .collect::<String>(),
    )?;
    ws.fails(&["plan"])?
        .complains(&cases.map(|(_, phrase)| phrase))?;
    let ws = ws.env("HF_TOKEN", Hub::TOKEN).traced();
    ws.write(fit("gated", cases[0].0))?.apply()?;
    assert!(!ws.log()?.contains(Hub::TOKEN));
    drop(hub);
    ws.fails(&["plan"])?
        .complains(&["cannot be reached", "config_json"])
        .map(drop)
}

/// A data source for a model with these dimensions.
fn described(name: &str, config: &Json, arguments: &str) -> String {
    let config = quoted(&config.to_string());
    block(
        &format!("data.harmony_vllm_fit.{name}"),
        &format!("config_json = {config};{arguments}"),
    )
}

fn summary(fit: &Json) -> &str {
    fit["summary"].as_str().unwrap_or_default()
}

fn yarn_does_not_lengthen_the_context(cx: &Context) -> Result<()> {
    let config = json!({
        "model_type": "qwen2", "hidden_size": 3584, "num_hidden_layers": 28, "num_attention_heads": 28, "num_key_value_heads": 4,
        "max_position_embeddings": 32_768, "rope_scaling": { "type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32_768 },
    });
    let ws = cx.workspace()?;
    ws.write(
        described(
            "asked",
            &config,
            r#"weights_size = "14.2Gi";gpu_memory = "48Gi";max_model_len = 131072"#,
        ) + &described(
            "default",
            &config,
            r#"weights_size = "14.2Gi";gpu_memory = "24Gi""#,
        ),
    )?
    .apply()?;
    let asked = ws.resource("data.harmony_vllm_fit.asked")?;
    assert!(
        asked["fits"] == false && summary(&asked).contains("more than the model's 32768 tokens"),
        "{asked}"
    );
    let default = ws.resource("data.harmony_vllm_fit.default")?;
    assert!(
        default["fits"] == true && default["context"] == 32_768,
        "{default}"
    );
    Ok(())
}

fn a_checkpoint_can_make_the_cache_fp8(cx: &Context) -> Result<()> {
    let config = json!({
        "model_type": "qwen3_5",
        "text_config": {
            "model_type": "qwen3_5_text", "hidden_size": 5120, "head_dim": 256, "num_hidden_layers": 64, "num_attention_heads": 24,
            "num_key_value_heads": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_num_key_heads": 16,
            "linear_num_value_heads": 48, "linear_value_head_dim": 128, "mamba_ssm_dtype": "float32", "max_position_embeddings": 262_144,
        },
        "quantization_config": { "quant_method": "modelopt", "kv_cache_scheme": { "dynamic": false, "num_bits": 8, "type": "float" } },
    });
    let hub = Hub::start()?;
    let ws = hub.serve(cx.workspace()?)?;
    let sources = [
        described(
            "text",
            &config,
            r#"weights_size = "20.5Gi";gpu_memory = "32607Mi";max_model_len = 131072"#,
        ),
        fit("hub", r#"model = "acme/modelopt""#),
        fit(
            "mirror",
            r#"model = "acme/mirrored-modelopt";weights_size = "9Gi""#,
        ),
        fit(
            "wide",
            r#"model = "acme/modelopt";kv_cache_dtype = "bfloat16""#,
        ),
    ];
    ws.write(sources.concat())?.apply()?;
    for (name, bytes) in [
        ("text", 32_768),
        ("hub", 65_536),
        ("mirror", 65_536),
        ("wide", 131_072),
    ] {
        let found = ws.resource(&format!("data.harmony_vllm_fit.{name}"))?;
        assert_eq!(found["kv_bytes_per_token"], bytes, "{name}");
        assert!(name != "text" || found["fits"] == true, "{found}");
    }
    Ok(())
}

fn gpt_oss_120b_on_one_h100_gets_no_confident_yes(cx: &Context) -> Result<()> {
    let types = ["sliding_attention", "full_attention"].repeat(18);
    let config = json!({
        "model_type": "gpt_oss", "hidden_size": 2880, "head_dim": 64, "num_hidden_layers": 36, "num_attention_heads": 64,
        "num_key_value_heads": 8, "sliding_window": 128, "layer_types": types, "max_position_embeddings": 131_072,
        "quantization_config": { "quant_method": "mxfp4" },
    });
    let ws = cx.workspace()?;
    // The GiB that were left for the cache in the logs of two failed starts.
    for (share, logged) in [(0.9, -2.14), (0.95, 1.71)] {
        let arguments = format!(
            r#"weights_size = "65248815744";gpu_memory = "81559Mi";gpu_memory_utilization = {share}"#
        );
        ws.write(described("h100", &config, &arguments))?.apply()?;
        let found = ws.resource("data.harmony_vllm_fit.h100")?;
        let gib = |name: &str| found[name].as_f64().unwrap_or_default() / f64::from(1 << 30);
        let cache = gib("available_bytes") - gib("weights_bytes") - gib("overhead_bytes");
        assert!((cache - logged).abs() <= gib("error_bytes"), "{found}");
        assert!(
            found["fits"] == false && found["uncertain"] == true,
            "{found}"
        );
        assert!(summary(&found).contains("uncertain"), "{found}");
    }
    Ok(())
}

fn nodes_and_adapters_change_the_budget(cx: &Context) -> Result<()> {
    let config = json!({
        "model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8,
        "max_position_embeddings": 131_072, "intermediate_size": 14_336, "vocab_size": 128_256,
    });
    let call = |rank: u32| {
        format!(
            "output \"call\" {{\nvalue = provider::harmony::vllm_fit({}, \"16G\", {{ gpu_memory = \"24Gi\", gpu_product = \"4090\", \
             nodes = 2, max_loras = 4, max_lora_rank = {rank}, max_num_seqs = 64 }})\n}}\n",
            quoted(&config.to_string())
        )
    };
    let arguments =
        r#"weights_size = "16G";gpu_memory = "24Gi";nodes = 2;max_loras = 4;max_num_seqs = 64"#;
    let ws = cx.workspace()?;
    ws.write(described("two", &config, arguments) + &call(16))?
        .apply()?;
    // A node has half of the layers, with 41,943,040 parameters in an adapter of them all, and one of the two tables.
    let slot = 41_943_040 + 2 * 16 * (128_256 + 4096);
    for found in [
        ws.resource("data.harmony_vllm_fit.two")?,
        ws.output("call")?,
    ] {
        let figures = [
            "fits",
            "weights_bytes",
            "kv_bytes_per_token",
            "adapters_bytes",
        ]
        .map(|name| &found[name]);
        assert_eq!(
            json!(figures),
            json!([true, 8_000_000_000u64, 65_536, 4 * slot])
        );
    }
    ws.write(call(24))?
        .fails(&["plan"])?
        .complains(&["Round up"])
        .map(drop)
}

/// On the sandbox's RTX 5090s, unless `arguments` say otherwise.
fn deployment(cx: &Context, name: &str, arguments: &str) -> String {
    let usual = [
        ("model", r#""acme/plain""#),
        ("node_selector", r#"{ "kubernetes.io/hostname" = "gpu-1" }"#),
    ];
    let usual = usual
        .iter()
        .filter(|(name, _)| !arguments.contains(&format!("{name} =")))
        .map(|(name, value)| format!("{name} = {value};"));
    let arguments = format!(
        r#"name = "{name}";namespace = "{}";wait = false;{}{arguments}"#,
        cx.namespace,
        usual.collect::<String>()
    );
    block(&format!("harmony_vllm_deployment.{name}"), &arguments)
}

/// Each warning's resource and text, sorted.
fn warnings(run: &Run) -> Vec<String> {
    let mut all: Vec<_> = run
        .diagnostics()
        .iter()
        .map(|it| {
            format!(
                "{} {} {}",
                it.block.rsplit(' ').next().unwrap_or_default(),
                it.summary,
                it.detail
            )
        })
        .collect();
    all.sort();
    all
}

fn the_plan_warns_of_what_the_nodes_cannot_hold(cx: &Context) -> Result<()> {
    let hub = Hub::start()?;
    let ws = hub.serve(cx.workspace_on(&cx.west()?.admin)?)?;
    let cases = [
        ("a", "gpus = 16", "the largest matching node has 8"),
        (
            "b",
            r#"gpus = 4;replicas = 3;cache {;ephemeral = true;}"#,
            "GPUs for 2 replicas of 4",
        ),
        (
            "c",
            "gpus = 3",
            "32 attention heads cannot be split across 3 GPUs",
        ),
        (
            "d",
            r#"max_model_len = 4096;cache {;size = "10Gi";}"#,
            "Its weights are 14.9 GiB",
        ),
        ("e", "", "14.9 GiB of weights, 16.0 GiB of cache"),
        (
            "e2",
            r#"model = "acme/hybrid";max_model_len = 4096"#,
            "Set `--max-num-seqs=",
        ),
        (
            "e3",
            "max_model_len = 100000",
            "It is uncertain whether acme/plain fits",
        ),
        (
            "e4",
            r#"max_model_len = 4096;extra_args = ["--enable-lora", "--max-loras=8", "--max-lora-rank", "512"]"#,
            "22.0 GiB for adapters",
        ),
    ];
    let fitting = [
        ("f", r#"extra_args = ["--kv_cache_dtype", "fp8"]"#),
        (
            "f2",
            r#"gpus = 2;tensor_parallel_size = 1;extra_args = ["-pp", "2"]"#,
        ),
        (
            "f3",
            r#"max_model_len = 4096;extra_args = ["--max-loras=8", "--max-lora-rank=512"]"#,
        ),
        ("g", "node_selector = {}"),
        ("h", "fit_check = false"),
        ("i", r#"model = "acme/exotic""#),
        (
            "j",
            r#"model = "acme/hybrid";max_model_len = 4096;extra_args = ["--max-num-seqs=16"]"#,
        ),
        (
            "k",
            r#"model = "acme/elsewhere";env = { HF_ENDPOINT = "https://mirror.example.test" }"#,
        ),
    ];
    let all = cases
        .iter()
        .map(|(name, arguments, _)| (*name, *arguments))
        .chain(fitting);
    let found = warnings(
        &ws.write(
            all.map(|(name, arguments)| deployment(cx, name, arguments))
                .collect::<String>(),
        )?
        .run(&["plan", "-json"])?,
    );
    assert_eq!(found.len(), cases.len(), "{found:#?}");
    for ((name, _, phrase), warning) in cases.iter().zip(&found) {
        assert!(
            warning.starts_with(&quoted(name)) && warning.contains(phrase),
            "{warning}"
        );
    }
    assert!(
        found[4].contains("`max_model_len = 93408`, or with an fp8 cache, or with `gpus = 2`"),
        "{}",
        found[4]
    );
    assert_eq!(hub.take().len(), 6, "three models, with two requests each");
    Ok(())
}

fn pooling_models_and_models_off_the_hub_get_no_false_warning(cx: &Context) -> Result<()> {
    let hub = Hub::start()?;
    let ws = hub.serve(cx.workspace_on(&cx.west()?.admin)?)?;
    let plan = |cases: &[&str]| {
        let each = cases
            .iter()
            .enumerate()
            .map(|(index, arguments)| deployment(cx, &format!("m{index}"), arguments));
        let run = ws
            .write(each.collect::<String>())?
            .run(&["plan", "-json"])?;
        anyhow::Ok(warnings(&run))
    };
    let elsewhere = plan(&[
        r#"model = "s3://models/qwen3""#,
        r#"model = "oci://registry.example.test/qwen3:1""#,
        r#"model = "/models/qwen3""#,
        r#"model = "./qwen3""#,
    ])?;
    assert_eq!((elsewhere, hub.take()), (Vec::new(), Vec::new()));
    // To generate text, the Llama among these would not fit.
    let pooling = plan(&[
        r#"model = "acme/embedding""#,
        r#"model = "acme/encoder""#,
        r#"extra_args = ["--runner", "pooling"]"#,
    ])?;
    assert!(pooling.is_empty(), "{pooling:#?}");
    let large = plan(&[r#"model = "acme/embedding";gpu_memory_utilization = 0.4"#])?;
    assert!(
        large.len() == 1 && large[0].contains("for 14.9 GiB of weights"),
        "{large:#?}"
    );
    Ok(())
}

fn the_check_asks_little_and_never_fails_a_plan(cx: &Context) -> Result<()> {
    let (hub, proxy) = (Hub::start()?, Proxy::start(&cx.west()?.admin)?);
    let ws = hub.serve(cx.workspace_on(&proxy.access)?)?;
    let plan = |arguments: &str| {
        anyhow::Ok(warnings(
            &ws.write(deployment(cx, "a", arguments) + &deployment(cx, "b", arguments))?
                .run(&["plan", "-json"])?,
        ))
    };
    let node_lists = || {
        proxy
            .take()
            .iter()
            .filter(|seen| seen.path == "/api/v1/nodes")
            .count()
    };
    assert!(
        plan(r#"node_selector = { "kubernetes.io/hostname" = "cpu-1" }"#)?[0]
            .contains("None of the 1 matching nodes")
    );
    assert_eq!((node_lists(), hub.take().len()), (1, 0));
    // Without the allowance these would wait for the client's own timeouts, or for ever.
    for model in ["slow", "missing", "gated"] {
        let started = std::time::Instant::now();
        assert!(plan(&format!("model = \"acme/{model}\""))?.is_empty());
        assert!(
            started.elapsed().as_secs() < 20,
            "the plan sat out the hub client's own timeout"
        );
    }
    for fault in [Fault::Hang, Fault::Status(403, "Forbidden")] {
        proxy.inject(move |_| Some(fault));
        assert!(plan("")?.is_empty());
    }
    proxy.heal();

    ws.write(deployment(cx, "a", "max_model_len = 4096"))?
        .apply()?;
    hub.take();
    proxy.take();
    ws.expect_no_changes()?;
    ws.write(deployment(
        cx,
        "a",
        r#"max_model_len = 4096;labels = { team = "a" }"#,
    ))?
    .plan()?;
    assert_eq!((node_lists(), hub.take().len()), (0, 0));
    ws.write(deployment(cx, "a", ""))?
        .plan()?
        .run
        .says(&["does not fit"])?;
    ws.env("HARMONY_FIT_CHECK", "off")
        .plan()?
        .run
        .omits(&["does not fit"])
        .map(drop)
}
