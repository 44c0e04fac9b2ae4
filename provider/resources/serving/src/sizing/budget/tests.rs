use super::*;
use crate::sizing::shape::Unsized;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value as Json, json};

fn model(architecture: &str, layers: u32, heads: [u32; 2], more: Json) -> Result<Shape, Unsized> {
    let mut config = json!({
        "model_type": architecture, "num_hidden_layers": layers, "num_attention_heads": heads[0], "num_key_value_heads": heads[1],
        "hidden_size": heads[0] * 128, "max_position_embeddings": 131_072,
    });
    more.as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| config[key] = value.clone());
    Shape::parse(&json!({"model_type": "wrapper", "text_config": config}).to_string())
}

fn hybrid() -> Shape {
    let linear = json!({
        "head_dim": 256, "linear_num_key_heads": 16, "linear_num_value_heads": 48, "linear_key_head_dim": 128,
        "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "mamba_ssm_dtype": "float32",
    });
    model("qwen3_5_text", 64, [24, 4], linear).unwrap()
}

fn serving(memory_gib: f64, gpus: u32, tokens: u32, share: f64) -> Serving {
    let gpu_memory = ((memory_gib * GIB) as u64).to_string().parse().unwrap();
    Serving {
        gpu_memory,
        gpus,
        max_model_len: Some(tokens),
        kv_cache_dtype: CacheType::Auto,
        gpu_memory_utilization: share,
    }
}

/// On one GPU that has `cache_gib` left for the cache.
fn with_cache(shape: &Shape, weights_gib: f64, cache_gib: f64, tokens: u32) -> Fit {
    estimate(
        shape,
        (weights_gib * GIB) as u64,
        &serving(weights_gib + 2.4 + cache_gib, 1, tokens, 1.0),
    )
}

#[track_caller]
fn assert_near(found: f64, published: f64) {
    assert!(
        (found / published - 1.0).abs() < 0.02,
        "{found} is not within 2% of {published}"
    );
}

#[test]
fn qwen2_5_14b_holds_the_published_775_280_tokens() {
    let fit = with_cache(
        &model("qwen2", 48, [40, 8], json!({"sliding_window": 131_072})).unwrap(),
        27.51,
        141.96,
        4096,
    );
    assert_eq!(fit.kv_bytes_per_token, 196_608);
    assert_near(fit.concurrent_requests * 4096.0, 775_280.0);
}

#[test]
fn deepseek_v2_lite_needs_the_published_0_95_gib_on_any_number_of_gpus() {
    let shape = model(
        "deepseek_v2",
        27,
        [16, 16],
        json!({"kv_lora_rank": 512, "qk_rope_head_dim": 64}),
    )
    .unwrap();
    for gpus in [1, 4] {
        let fit = estimate(&shape, 1 << 34, &serving(80.0, gpus, 32_768, 0.9));
        assert_eq!(
            (fit.kv_bytes_per_token, fit.weights_bytes),
            (31_104, (1 << 34) / u64::from(gpus))
        );
        assert_near(fit.kv_bytes_per_request as f64 / GIB, 0.95);
    }
}

#[test]
fn qwen3_5_27b_holds_the_published_71_42_requests_and_does_not_fit_one_rtx_5090() {
    let fit = with_cache(&hybrid(), 27.44, 41.03, 4096);
    assert_eq!(
        (fit.kv_bytes_per_token, fit.kv_bytes_per_request),
        (65_536, 12 * (49 << 20))
    );
    assert_near(fit.concurrent_requests, 71.42);
    for share in [0.92, 0.95] {
        let fit = estimate(
            &hybrid(),
            (27.67 * GIB) as u64,
            &serving(31.4, 1, 16_384, share),
        );
        assert_eq!(
            (fit.fits, fit.fewest_gpus),
            (false, Some(2)),
            "{}",
            fit.summary
        );
        assert_near(fit.total_bytes as f64 / GIB, 31.4);
    }
}

#[test]
fn a_sliding_layer_stops_growing_at_its_window() {
    let request = |architecture, more| {
        with_cache(
            &model(architecture, 12, [8, 4], more).unwrap(),
            1.0,
            80.0,
            100_000,
        )
        .kv_bytes_per_request
    };
    let tokens = |full: u64, sliding: u64, size: u64| {
        (full * 100_000 + sliding * (1024 + 2048)) * 2 * 4 * size * 2
    };
    assert_eq!(
        request("gemma3_text", json!({"sliding_window": 1024})),
        tokens(2, 10, 256)
    );
    assert_eq!(
        request("gpt_oss", json!({"sliding_window": 1024})),
        tokens(6, 6, 128)
    );
    assert_eq!(
        request("mistral", json!({"sliding_window": 1024})),
        tokens(0, 12, 128)
    );
    assert_eq!(
        request("mistral", json!({"sliding_window": null})),
        tokens(12, 0, 128)
    );
    assert_eq!(
        request(
            "qwen2",
            json!({"sliding_window": 1024, "use_sliding_window": true, "max_window_layers": 9})
        ),
        tokens(9, 3, 128)
    );
}

#[test]
fn weights_are_their_files_whatever_the_experts_or_quantisation_and_only_the_cache_type_halves_the_cache()
 {
    let fit = |more, kv_cache_dtype| {
        estimate(
            &model("qwen3_moe", 48, [32, 4], more).unwrap(),
            1 << 30,
            &Serving {
                kv_cache_dtype,
                ..serving(80.0, 8, 4096, 0.9)
            },
        )
    };
    let fp8 = json!({"num_experts": 128, "torch_dtype": "float32", "quantization_config": {"quant_method": "fp8"}});
    let (quantised, wide) = (
        fit(fp8, CacheType::Auto),
        fit(json!({"dtype": "float32"}), CacheType::Fp8),
    );
    // Eight GPUs share four heads, so each holds a copy of one.
    assert_eq!(
        (quantised.weights_bytes, quantised.kv_bytes_per_token),
        (1 << 27, 48 * 2 * 128 * 2)
    );
    assert_eq!(
        (wide.weights_bytes, wide.kv_bytes_per_token),
        (1 << 26, 48 * 2 * 128)
    );
}

#[test]
fn what_is_not_known_is_not_guessed() {
    let refusal = |architecture, more| {
        model(architecture, 12, [8, 4], more)
            .unwrap_err()
            .to_string()
    };
    assert!(refusal("jamba", json!({})).contains("\"jamba\", and does not guess"));
    assert!(refusal("llama", json!({"layer_types": ["mamba"]})).contains("\"mamba\""));
    assert!(refusal("deepseek_v3", json!({})).contains("kv_lora_rank"));
    assert!(refusal("llama", json!({"num_key_value_heads": 0})).contains("num_key_value_heads"));
    assert!(
        indivisible(&model("llama", 30, [9, 3], json!({})).unwrap(), 2)
            .unwrap()
            .contains("[1, 3, 9]")
    );
    assert!(
        indivisible(&model("phi3", 30, [40, 10], json!({})).unwrap(), 4)
            .unwrap()
            .contains("10 key and value heads")
    );
}

#[test]
fn a_hybrid_names_the_most_sequences_that_it_starts_with() {
    let fit = with_cache(&hybrid(), 27.44, 11.6, 16_384);
    assert_eq!(fit.most_sequences, Some(242));
    assert!(
        fit.summary.ends_with("`--max-num-seqs=242` or less."),
        "{}",
        fit.summary
    );
    assert!(
        with_cache(&hybrid(), 27.44, 20.0, 16_384)
            .summary
            .ends_with("It fits.")
    );
}

#[test]
fn the_context_is_bounded_by_the_model_and_longrope_starts_short() {
    let long =
        json!({"rope_scaling": {"type": "longrope"}, "original_max_position_embeddings": 4096});
    let fit = |max_model_len| {
        estimate(
            &model("phi3", 8, [8, 8], long.clone()).unwrap(),
            1 << 30,
            &Serving {
                max_model_len,
                ..serving(80.0, 1, 1, 0.9)
            },
        )
    };
    assert_eq!(
        (
            fit(None).context,
            fit(Some(131_072)).fits,
            fit(Some(131_073)).fits
        ),
        (4096, true, false)
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

    #[test]
    fn what_it_says_would_fit_does_and_no_more(memory in 4.0..100.0, gpus in 1..9u32, tokens in 1..200_000u32, files in 0..1u64 << 37) {
        let fit = |gpus, tokens| estimate(&hybrid(), files, &serving(memory, gpus, tokens, 0.92));
        let Fit { longest_context, fewest_gpus, .. } = fit(gpus, tokens);
        let longest = u32::try_from(longest_context).unwrap();
        prop_assert!(longest == 0 || fit(gpus, longest).fits);
        prop_assert!(longest == 131_072 || !fit(gpus, longest + 1).fits);
        prop_assert_eq!(fewest_gpus, (1..=24).find(|gpus| fit(*gpus, tokens).fits));
    }
}
