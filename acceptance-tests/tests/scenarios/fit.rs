//! `data harmony_vllm_fit`, the function `vllm_fit`, and the fit check of `harmony_vllm_deployment`.

use acceptance_tests::hub::Hub;
use acceptance_tests::proxy::{Fault, Proxy};
use acceptance_tests::{Context, Run, Scenario, block, quoted, scenarios};
use anyhow::Result;
use serde_json::json;

pub fn all() -> Vec<Scenario> {
    scenarios![
        the_hub_a_mirror_a_text_and_the_function_agree: both,
        what_the_hub_refuses_is_explained,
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
        "max_position_embeddings": 131_072,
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
    // 0.92 of 24 GiB, less 16 GB and 2.4 GiB, holds 2,446 blocks of 16 tokens at 128 KiB each.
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
        json!([false, 131_072, 16_000_000_000u64, 39_136, 2])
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
        ("e", "", "33.3 GiB: 14.9 GiB of weights, 16.0 GiB of cache"),
        (
            "e2",
            r#"model = "acme/hybrid";max_model_len = 4096"#,
            "vLLM starts only with `--max-num-seqs=",
        ),
    ];
    let fitting = [
        ("f", r#"extra_args = ["--kv_cache_dtype", "fp8"]"#),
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
        found[4].contains("`max_model_len = 98256`, or with an fp8 cache, or with `gpus = 2`"),
        "{}",
        found[4]
    );
    assert_eq!(hub.take().len(), 6, "three models, with two requests each");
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
