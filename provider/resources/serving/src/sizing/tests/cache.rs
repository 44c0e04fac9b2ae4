use super::models::*;
use super::*;
use crate::sizing::layers::Layer;

/// On a GPU with steps of 2,048 tokens.
fn request(config: &Json, tokens: u32) -> u64 {
    fit(config, 1.0, &serving(48.0, tokens)).kv_bytes_per_request
}

fn token(config: &Json, kv_cache_dtype: CacheType, product: &str) -> u64 {
    let serving = Serving {
        kv_cache_dtype,
        gpu_product: Some(product.to_owned()),
        ..serving(48.0, 4096)
    };
    fit(config, 1.0, &serving).kv_bytes_per_token
}

#[test]
fn qwen2_5_14b_holds_the_published_775_280_tokens() {
    let model = config("qwen2", 48, [40, 8], json!({"sliding_window": 1024}));
    assert_eq!(token(&model, CacheType::Auto, ""), 196_608);
    assert_near(
        141.96 * GIB / request(&model, 16_384) as f64 * 16_384.0,
        775_280.0,
    );
}

#[test]
fn deepseek_v2_lite_needs_the_published_0_95_gib_on_any_number_of_gpus() {
    for gpus in [1, 4] {
        let fit = fit(
            &deepseek_v2_lite(),
            16.0,
            &Serving {
                gpus,
                ..serving(80.0, 32_768)
            },
        );
        assert_eq!(
            (fit.kv_bytes_per_token, fit.weights_bytes),
            (31_104, (1 << 34) / u64::from(gpus))
        );
        assert_near(fit.kv_bytes_per_request as f64 / GIB, 0.95);
    }
}

#[test]
fn qwen3_5_27b_has_blocks_of_832_tokens_and_nine_for_its_states() {
    assert_eq!(token(&qwen3_5_27b(), CacheType::Auto, ""), 65_536);
    assert_eq!(request(&qwen3_5_27b(), 4096), (5 + 9) * 832 * 65_536);
}

#[test]
fn with_the_blocks_of_vllm_0_27_it_holds_the_published_71_42_requests() {
    let mut shape = parse(&qwen3_5_27b()).unwrap();
    for layer in &mut shape.layers {
        if let Layer::Recurrent(state) = layer {
            (state.alignment, state.copies) = (16, 2);
        }
    }
    let fit = estimate(&shape, 1 << 30, &serving(80.0, 4096)).unwrap();
    assert_near(41.03 * GIB / fit.kv_bytes_per_request as f64, 71.42);
}

#[test]
fn nemotron_3_nano_has_the_published_blocks_of_4176_tokens() {
    let fp8 = |tokens| Serving {
        kv_cache_dtype: CacheType::Fp8,
        ..serving(48.0, tokens)
    };
    let blocks = |config: &Json, tokens| {
        fit(config, 1.0, &fp8(tokens)).kv_bytes_per_request as f64 / f64::from(6 * 512 * 4176)
    };
    // Its 23 Mamba layers are four groups of at most six, with three states each.
    let nano = nemotron_3_nano();
    assert_eq!((blocks(&nano, 4176), blocks(&nano, 4177)), (13.0, 14.0));
    let types = [["mamba"; 23].as_slice(), &["moe"; 23], &["attention"; 6]].concat();
    let listed = with(
        nano,
        json!({"hybrid_override_pattern": null, "layers_block_type": types}),
    );
    assert_eq!(blocks(&listed, 4176), 13.0);
}

#[test]
fn gemma_4_26b_needs_the_published_5_98_gib() {
    assert_near(request(&gemma4_26b(), 262_144) as f64 / GIB, 5.98);
    let full = json!({"head_dim": 512, "num_key_value_heads": 2});
    let each = json!({"per_layer_config": {"05": full, "11": full, "17": full, "23": full, "29": full}, "attention_k_eq_v": false});
    assert_eq!(
        request(&with(gemma4_26b(), each), 262_144),
        request(&gemma4_26b(), 262_144)
    );
}

#[test]
fn gemma_4_layers_that_reuse_a_cache_have_none() {
    let model = config(
        "gemma4_text",
        42,
        [8, 2],
        json!({"num_kv_shared_layers": 18, "num_global_key_value_heads": 1}),
    );
    assert_eq!(
        token(&model, CacheType::Auto, ""),
        2 * 2 * 2 * (20 * 256 + 4 * 512)
    );
}

#[test]
fn glm_5_2_has_the_published_bytes_for_a_token_and_less_on_a_b200() {
    // Eight H200s stored 59,763,793,920 bytes for 2,164 blocks of 64 tokens.
    assert_eq!(
        token(&glm_5_2(), CacheType::Fp8, "NVIDIA-H200") * 8 * 2164 * 64,
        59_763_793_920
    );
    let auto = |product| token(&glm_5_2(), CacheType::Auto, product) - 21 * 132;
    assert_eq!(
        [
            "NVIDIA-H200",
            "NVIDIA-B200",
            "NVIDIA RTX PRO 6000 Blackwell"
        ]
        .map(auto),
        [78 * 1152, 78 * 576, 78 * 656]
    );
}

#[test]
fn a_sparse_layer_has_an_indexer_unless_it_shares_one() {
    let indexers = |more| {
        let model = with(with(glm_5_2(), json!({"num_hidden_layers": 4})), more);
        (token(&model, CacheType::Auto, "") - 4 * 1152) / 132
    };
    assert_eq!(
        indexers(json!({"model_type": "deepseek_v32", "index_topk_freq": null})),
        4
    );
    assert_eq!(indexers(json!({"index_topk_pattern": "FSSS"})), 1);
    assert_eq!(
        indexers(json!({"indexer_types": ["full", "shared", "full", "shared"]})),
        2
    );
}

#[test]
fn deepseek_v4_flash_takes_the_6800_blocks_of_a_published_log() {
    let serving = Serving {
        gpus: 2,
        ..serving(96.0, 30_000)
    };
    let fit = fit(&deepseek_v4_flash(), 149.0, &serving);
    assert_eq!(
        fit.kv_bytes_per_request,
        6800 * (21 * (37_440 + 8640) + 20 * 1728)
    );
    // The log is of a release whose blocks had 22 pages of each size.
    assert_near(6800.0 * 22.0 * (37_440.0 + 8640.0 + 1728.0) / GIB, 6.66);
    let wide = Serving {
        kv_cache_dtype: CacheType::Bfloat16,
        ..serving
    };
    let refused = super::fit(&deepseek_v4_flash(), 1.0, &wide);
    assert!(!refused.fits && refused.summary.contains("only an fp8 cache"));
}

#[test]
fn minimax_m2_has_grouped_attention_with_heads_of_128() {
    let model = config("minimax_m2", 62, [48, 8], json!({"hidden_size": 3072}));
    assert_eq!(token(&model, CacheType::Auto, ""), 62 * 2 * 8 * 128 * 2);
}

#[test]
fn a_sliding_layer_holds_its_window_and_two_steps() {
    let window = json!({"sliding_window": 1024, "head_dim": 128});
    let switched = |on| {
        with(
            window.clone(),
            json!({"use_sliding_window": on, "max_window_layers": 9}),
        )
    };
    let cases = [
        ("gemma3_text", window.clone(), 2, 10),
        ("gpt_oss", window.clone(), 6, 6),
        ("olmo3", window.clone(), 3, 9),
        ("mistral", window.clone(), 0, 12),
        ("mistral", json!({"sliding_window": null}), 12, 0),
        ("qwen2", switched(true), 9, 3),
        ("qwen2", switched(false), 12, 0),
    ];
    for (architecture, more, full, sliding) in cases {
        assert_eq!(
            request(&config(architecture, 12, [8, 4], more), 100_000),
            (full * 100_000 + sliding * (1024 + 2 * 2048 + 16)) * 2048,
            "{architecture}"
        );
    }
}

#[test]
fn a_group_with_too_few_layers_is_padded() {
    // Gemma 3 27B has 10 full layers, so its 52 sliding ones take the room of 60.
    let model = config(
        "gemma3_text",
        62,
        [32, 16],
        json!({"sliding_window": 1024, "head_dim": 128}),
    );
    assert_eq!(request(&model, 100_000), (10 * 100_000 + 60 * 5136) * 8192);
}

#[test]
fn llama_4_keeps_a_chunk_in_three_layers_of_four() {
    let model = config("llama4_text", 48, [40, 8], json!({}));
    assert_eq!(
        request(&model, 100_000),
        (12 * 100_000 + 36 * (8192 + 4096)) * 4096
    );
}

#[test]
fn auto_is_what_the_checkpoint_asks_for() {
    let fp8 = json!({"dynamic": false, "num_bits": 8, "type": "float"});
    let cases = [
        (json!({"quant_method": "fp8"}), 131_072),
        (
            json!({"quant_method": "modelopt", "kv_cache_scheme": fp8}),
            65_536,
        ),
        (
            json!({"quant_method": "modelopt_fp4", "kv_cache_quant_algo": "FP8"}),
            65_536,
        ),
        (
            json!({"quant_method": "modelopt", "kv_cache_quant_algo": "NVFP4"}),
            36_864,
        ),
        (
            json!({"quant_method": "modelopt", "kv_cache_quant_algo": "INT8"}),
            131_072,
        ),
        (
            json!({"quant_method": "modelopt", "kv_cache_scheme": with(fp8.clone(), json!({"dynamic": true}))}),
            131_072,
        ),
        (
            json!({"quant_method": "compressed-tensors", "kv_cache_scheme": fp8}),
            65_536,
        ),
        (
            json!({"quant_method": "compressed-tensors", "kv_cache_scheme": null}),
            131_072,
        ),
    ];
    for (settings, bytes) in cases {
        let model = with(llama3_8b(), json!({"quantization_config": settings}));
        assert_eq!(token(&model, CacheType::Auto, ""), bytes, "{settings}");
        assert_eq!(token(&model, CacheType::Bfloat16, ""), 131_072);
    }
    let scheme = json!({"quantization_config": {"quant_method": "compressed-tensors", "kv_cache_scheme": fp8}});
    assert_eq!(
        token(&with(deepseek_v2_lite(), scheme), CacheType::Auto, ""),
        31_104
    );
}

#[test]
fn hf_quant_config_counts_where_config_json_has_no_quantization() {
    let file = json!({"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}});
    let bytes = |config: Json| {
        let shape = Shape::parse(&config.to_string(), Some(&file.to_string())).unwrap();
        estimate(&shape, 1 << 30, &serving(48.0, 4096))
            .unwrap()
            .kv_bytes_per_token
    };
    assert_eq!(bytes(llama3_8b()), 65_536);
    assert_eq!(
        bytes(with(
            llama3_8b(),
            json!({"quantization_config": {"quant_method": "fp8"}})
        )),
        131_072
    );
}

#[test]
fn a_bidirectional_model_caches_nothing() {
    let model = config(
        "gemma3_text",
        24,
        [3, 1],
        json!({"use_bidirectional_attention": true}),
    );
    let fit = fit(&model, 1.0, &serving(8.0, 2048));
    assert_eq!(
        (fit.fits, fit.kv_bytes_per_request, fit.concurrent_requests),
        (true, 0, 256.0)
    );
}

#[test]
fn what_is_not_known_is_not_guessed() {
    let plain = |architecture, more| config(architecture, 12, [8, 4], more);
    let cases = [
        (plain("jamba", json!({})), "\"jamba\", and does not guess"),
        (plain("bert", json!({})), "\"bert\""),
        (
            plain("llama", json!({"layer_types": ["mamba"]})),
            "\"mamba\"",
        ),
        (
            plain("llama", json!({"per_layer_config": {}})),
            "per_layer_config",
        ),
        (
            plain("llama", json!({"num_key_value_heads": 0})),
            "num_key_value_heads",
        ),
        (plain("deepseek_v3", json!({})), "kv_lora_rank"),
        (
            with(nemotron_3_nano(), json!({"hybrid_override_pattern": "M*W"})),
            "\"W\"",
        ),
        (
            with(deepseek_v4_flash(), json!({"compress_ratios": vec![2; 43]})),
            "compression ratios",
        ),
        (
            with(glm_5_2(), json!({"indexer_types": ["full"]})),
            "indexer_types",
        ),
        (
            with(
                gemma4_26b(),
                json!({"per_layer_config": {"0": {"skip": ["attention"]}}}),
            ),
            "per_layer_config",
        ),
    ];
    for (config, phrase) in cases {
        let refusal = parse(&config).unwrap_err().to_string();
        assert!(refusal.contains(phrase), "{refusal}");
    }
}
