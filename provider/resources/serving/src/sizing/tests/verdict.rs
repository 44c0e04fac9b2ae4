//! The batch, the overhead and its error.

use super::models::*;
use super::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

#[track_caller]
fn assert_covers(fit: &Fit, overhead_gib: f64) {
    let (overhead, error) = (
        fit.overhead_bytes as f64 / GIB,
        fit.error_bytes as f64 / GIB,
    );
    assert!(
        (overhead - overhead_gib).abs() <= error,
        "{overhead_gib} is not within {error} of {overhead}"
    );
}

#[test]
fn the_batch_follows_the_gpu() {
    let cases = [
        (69.9, "", (256, 2048)),
        (70.0, "", (1024, 8192)),
        (80.0, "NVIDIA-A100-SXM4-80GB", (256, 2048)),
        (120.0, "NVIDIA-GB10", (256, 2048)),
        (159.9, "NVIDIA-H200", (1024, 8192)),
        (160.0, "NVIDIA-B200", (1024, 16_384)),
    ];
    for (memory, product, batch) in cases {
        let settings = Serving {
            gpu_product: Some(product.to_owned()),
            ..serving(memory, 4096)
        }
        .settings();
        assert_eq!(
            (settings.sequences, settings.step_tokens),
            batch,
            "{memory} {product}"
        );
    }
    let small = Serving {
        max_num_batched_tokens: Some(512),
        ..serving(80.0, 4096)
    };
    assert_eq!(small.settings().sequences, 512);
}

#[test]
fn the_error_covers_two_failed_starts_of_gpt_oss_120b_on_an_h100() {
    for (share, max_num_batched_tokens, cache_gib) in [(0.9, None, -2.14), (0.95, Some(1024), 1.71)]
    {
        let serving = Serving {
            gpu_memory_utilization: share,
            max_num_batched_tokens,
            ..serving(79.65, 131_072)
        };
        let fit = fit(&gpt_oss_120b(), 60.77, &serving);
        assert_covers(&fit, 79.65 * share - 60.77 - cache_gib);
        assert!(!fit.fits, "{}", fit.summary);
    }
}

#[test]
fn the_error_covers_the_activations_graphs_and_buffers_of_published_logs() {
    assert_covers(
        &fit(&qwen3_8b(), 15.27, &serving(47.37, 4096)),
        1.4 + 0.03 + 0.54,
    );
    // Qwen3-VL-8B on a B200.
    assert_covers(
        &fit(&qwen3_8b(), 16.97, &serving(178.35, 4096)),
        1.51 + 0.23 + 0.52,
    );
    // Qwen3-Next-80B and Qwen3-235B, whose samplers are those of the smaller model.
    let two = Serving {
        gpus: 2,
        ..serving(139.81, 4096)
    };
    assert_covers(&fit(&qwen3_30b(), 2.0 * 74.28, &two), 5.58 + 1.38 + 2.37);
    let eight = Serving {
        gpus: 8,
        ..serving(44.42, 4096)
    };
    assert_covers(&fit(&qwen3_30b(), 8.0 * 27.72, &eight), 1.4 + 0.21 + 3.45);
    assert_covers(
        &fit(
            &qwen3_5_27b(),
            27.67,
            &Serving {
                gpus: 2,
                ..serving(24.0, 4096)
            },
        ),
        2.4,
    );
}

#[test]
fn within_the_error_on_either_side_it_is_uncertain() {
    let on = |memory| fit(&llama3_8b(), 15.0, &serving(memory, 32_768));
    let (total, error) = (
        on(24.0).total_bytes as f64 / GIB,
        on(24.0).error_bytes as f64 / GIB,
    );
    let verdicts = [-1.01, -0.99, 0.99, 1.01].map(|errors| {
        let fit = on(total + errors * error);
        assert_eq!(
            fit.summary.contains("uncertain"),
            fit.uncertain,
            "{}",
            fit.summary
        );
        (fit.fits, fit.uncertain)
    });
    assert_eq!(
        verdicts,
        [(false, false), (false, true), (false, true), (true, false)]
    );
}

#[test]
fn qwen3_5_27b_does_not_fit_one_rtx_5090() {
    let serving = Serving {
        gpu_memory_utilization: 0.92,
        ..serving(31.4, 16_384)
    };
    let fit = fit(&qwen3_5_27b(), 27.67, &serving);
    assert_eq!(
        (fit.fits, fit.uncertain, fit.fewest_gpus),
        (false, false, Some(2))
    );
}

#[test]
fn a_hybrid_names_the_most_sequences_that_it_starts_with() {
    let on = |memory, max_num_seqs| {
        fit(
            &qwen3_5_27b(),
            27.44,
            &Serving {
                max_num_seqs,
                ..serving(memory, 16_384)
            },
        )
    };
    // Beside the weights, 2% more and 1.5 GiB, a sequence takes a block of 52 MiB and up to 39 × 248,320 bytes.
    assert_eq!(on(40.0, None).most_sequences, Some(175));
    assert!(
        on(40.0, None)
            .summary
            .ends_with("`--max-num-seqs=175` or less.")
    );
    assert!(on(40.0, Some(175)).summary.ends_with("It fits."));
    assert!(on(48.0, None).summary.ends_with("It fits."));
}

#[test]
fn a_pooling_model_is_told_by_its_class() {
    let is_pooling = |class| {
        parse(&with(qwen3_8b(), json!({"architectures": [class]})))
            .unwrap()
            .is_pooling
    };
    assert!(
        ["Qwen3Model", "Qwen3ForSequenceClassification"]
            .into_iter()
            .all(is_pooling)
    );
    assert!(
        !["Qwen3ForCausalLM", "QWenLMHeadModel"]
            .into_iter()
            .any(is_pooling)
    );
}

fn any_model() -> impl Strategy<Value = Json> {
    prop::sample::select(vec![
        llama3_8b(),
        qwen3_5_27b(),
        gpt_oss_120b(),
        glm_5_2(),
        deepseek_v4_flash(),
        gemma4_26b(),
        nemotron_3_nano(),
    ])
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

    #[test]
    fn what_it_says_would_fit_does_and_no_more(
        model in any_model(), memory in 4.0..200.0, gpus in 1..9u32, nodes in 1..4u32, tokens in 1..200_000u32, files in 0.0..200.0,
    ) {
        let on = |gpus, tokens| fit(&model, files, &Serving { gpus, nodes, ..serving(memory, tokens) });
        let Fit { longest_context, fewest_gpus, .. } = on(gpus, tokens);
        let longest = u32::try_from(longest_context).unwrap();
        prop_assert!(longest == 0 || on(gpus, longest).fits);
        prop_assert!(!on(gpus, longest + 1).fits);
        prop_assert!(fewest_gpus.is_none_or(|fewest| on(fewest, tokens).fits));
        prop_assert!(!on(gpus, tokens).fits || fewest_gpus.is_some_and(|fewest| fewest <= gpus));
    }

    #[test]
    fn no_dimensions_make_it_overflow(
        mut model in any_model(), values in prop::collection::vec(prop::sample::select(vec![1u64, 1024, 65_536]), 16), nodes in 1..65u32,
    ) {
        let numbers = model.as_object_mut().unwrap().values_mut().filter(|value| value.is_number());
        numbers.zip(values).for_each(|(number, value)| *number = value.into());
        let most = Serving { nodes, max_num_batched_tokens: Some(100_000_000), ..serving(1e9, 100_000_000) };
        if let Ok(shape) = parse(&model) {
            prop_assert!(!estimate(&shape, u64::MAX, &most).unwrap().fits);
        }
    }
}
