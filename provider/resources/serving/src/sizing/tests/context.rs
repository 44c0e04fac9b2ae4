use super::*;

/// The default and the limit of a model with 32,768 positions.
fn lengths(architecture: &str, more: Json) -> (u64, u64) {
    let more = with(json!({"max_position_embeddings": 32_768}), more);
    let context = parse(&config(architecture, 12, [8, 4], more))
        .unwrap()
        .context;
    (context.default, context.limit)
}

#[test]
fn only_some_kinds_of_scaling_multiply_the_length() {
    let kinds = [
        ("linear", 131_072),
        ("dynamic", 131_072),
        ("default", 131_072),
        ("yarn", 32_768),
        ("deepseek_yarn", 32_768),
        ("deepseek_llama_scaling", 32_768),
        ("llama3", 32_768),
        ("longrope", 32_768),
        ("su", 32_768),
    ];
    for (kind, length) in kinds {
        for (key, name) in [("rope_scaling", "type"), ("rope_parameters", "rope_type")] {
            let rope =
                json!({key: {name: kind, "factor": 4.0, "original_max_position_embeddings": 4096}});
            assert_eq!(lengths("llama", rope), (length, length), "{kind} in {key}");
        }
    }
}

#[test]
fn a_null_is_passed_over() {
    let linear =
        json!({"rope_scaling": null, "rope_parameters": {"rope_type": "linear", "factor": 1.5}});
    assert_eq!(lengths("llama", linear).0, 49_152);
    let null = json!({"rope_scaling": {"type": "linear", "factor": null}});
    assert_eq!(lengths("llama", null).0, 32_768);
}

#[test]
fn a_factor_for_one_type_of_layer_counts_except_in_gemma_3() {
    let rope = json!({"rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0}, "sliding_attention": {"rope_type": "default"},
    }});
    assert_eq!(lengths("olmo3", rope.clone()).0, 262_144);
    assert_eq!(lengths("gemma3_text", rope).0, 32_768);
}

#[test]
fn longrope_starts_at_its_original_length() {
    for kind in ["longrope", "su", "yarn"] {
        let rope = json!({"rope_scaling": {"type": kind}});
        assert_eq!(lengths("phi3", rope), (4096, 32_768), "{kind}");
    }
}

#[test]
fn the_shortest_length_counts_unless_model_max_length_is_set() {
    assert_eq!(
        lengths("llama", json!({"seq_length": 8192, "n_positions": 16_384})).0,
        8192
    );
    let declared = json!({"seq_length": 8192, "model_max_length": 131_072});
    assert_eq!(lengths("cohere", declared), (131_072, 131_072));
}

#[test]
fn a_context_beyond_the_limit_fits_no_gpu() {
    let on = |tokens| fit(&models::llama3_8b(), 15.0, &serving(80.0, tokens));
    let beyond = on(131_073);
    assert!(on(131_072).fits && !beyond.fits && !beyond.uncertain);
    assert!(
        beyond
            .summary
            .contains("refuses more than the model's 131072 tokens")
    );
}
