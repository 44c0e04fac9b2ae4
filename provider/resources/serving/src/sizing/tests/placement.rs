//! Weights and adapters on several GPUs and nodes.

use super::models::*;
use super::*;
use crate::sizing::budget::indivisible;

fn slots(config: &Json, gpus: u32, max_loras: u32, max_lora_rank: u32) -> u64 {
    let serving = Serving {
        gpus,
        max_loras,
        max_lora_rank,
        ..serving(80.0, 4096)
    };
    fit(config, 16.0, &serving).adapters_bytes
}

#[test]
fn weights_are_their_files_unless_those_are_32_bit() {
    let on_eight = |more| {
        fit(
            &with(qwen3_30b(), more),
            1.0,
            &Serving {
                gpus: 8,
                ..serving(80.0, 4096)
            },
        )
    };
    let quantized =
        on_eight(json!({"torch_dtype": "float32", "quantization_config": {"quant_method": "fp8"}}));
    // Eight GPUs share four heads, so each holds a copy of one.
    assert_eq!(
        (quantized.weights_bytes, quantized.kv_bytes_per_token),
        (1 << 27, 48 * 2 * 128 * 2)
    );
    assert_eq!(on_eight(json!({"dtype": "float32"})).weights_bytes, 1 << 26);
}

#[test]
fn the_gpus_must_divide_every_kind_of_head() {
    let cases = [
        (
            config("llama", 30, [9, 3], json!({})),
            2,
            "only across [1, 3, 9]",
        ),
        (
            config("phi3", 30, [40, 10], json!({})),
            4,
            "10 key and value heads",
        ),
        (nemotron_3_nano(), 16, "8 Mamba groups"),
        (deepseek_v4_flash(), 16, "8 output groups"),
    ];
    for (config, gpus, phrase) in cases {
        let reason = indivisible(&parse(&config).unwrap(), gpus).unwrap();
        assert!(reason.contains(phrase), "{reason}");
    }
}

#[test]
fn a_slot_holds_an_adapter_of_every_matrix() {
    // A rank 16 adapter of the seven matrices in each of Llama 3 8B's layers has 41,943,040 parameters.
    let slot = 2 * (41_943_040 + 16 * 2 * (128_256 + 4096));
    assert_eq!(slots(&llama3_8b(), 1, 0, 64), 0);
    assert_eq!(slots(&llama3_8b(), 1, 1, 16), slot);
    assert_eq!(slots(&llama3_8b(), 1, 3, 64), 12 * slot);
}

#[test]
fn the_gpus_share_out_only_one_side_of_an_adapter() {
    let layer = 7 * 4096 + (2 * 4096 + 2 * 1024 + 3 * 14_336) / 2;
    assert_eq!(
        slots(&llama3_8b(), 2, 1, 16),
        2 * 16 * (32 * layer + 2 * (128_256 + 4096))
    );
}

#[test]
fn every_expert_has_its_own_adapter() {
    let layer = 4 * 2048 + 2 * 4096 + 2 * 512 + 128 * 3 * (2048 + 768);
    assert_eq!(
        slots(&qwen3_30b(), 1, 1, 16),
        2 * 16 * (48 * layer + 2 * (151_936 + 2048))
    );
    // gpt-oss has the gate and up projections as one matrix.
    let layer = 4 * 2880 + 2 * 4096 + 2 * 512 + 128 * 5 * 2880;
    assert_eq!(
        slots(&gpt_oss_120b(), 1, 1, 8),
        2 * 8 * (36 * layer + 2 * (201_088 + 2880))
    );
}

#[test]
fn adapters_are_not_sized_without_the_dimensions() {
    let shape = parse(&config("llama", 32, [32, 8], json!({}))).unwrap();
    let serving = Serving {
        max_loras: 1,
        ..serving(80.0, 4096)
    };
    let refusal = estimate(&shape, 1 << 30, &serving).err().unwrap();
    assert!(refusal.to_string().contains("intermediate_size"));
}

#[test]
fn the_last_node_has_its_layers_the_output_and_the_sampler() {
    let (layer, table) = (2.0 * 218_103_808.0, 2.0 * 128_256.0 * 4096.0);
    let serving = Serving {
        gpus: 2,
        nodes: 4,
        ..serving(24.0, 8192)
    };
    let fit = fit(&llama3_8b(), (32.0 * layer + 2.0 * table) / GIB, &serving);
    assert_eq!(fit.weights_bytes as f64, (8.0 * layer + table) / 2.0);
    assert_eq!(fit.kv_bytes_per_request, 8192 * 8 * 2 * 4 * 128 * 2);
    assert!(
        fit.summary
            .starts_with("In the largest of its 4 pipeline stages"),
        "{}",
        fit.summary
    );
}

#[test]
fn layers_that_remain_go_to_the_nodes_before_the_last() {
    let on = |nodes| {
        fit(
            &deepseek_v2_lite(),
            270.0,
            &Serving {
                nodes,
                ..serving(80.0, 4096)
            },
        )
    };
    assert_eq!(
        (on(2).weights_bytes >> 30, on(2).kv_bytes_per_token),
        (140, 14 * 1152)
    );
    assert_eq!([on(3).fits, on(4).fits, on(28).fits], [false, true, false]);
    assert!(
        on(28)
            .summary
            .contains("27 layers cannot be split across 28 nodes")
    );
}

#[test]
fn each_node_adds_a_step_to_a_sliding_layer() {
    let model = config("mistral", 12, [8, 4], json!({"sliding_window": 1024}));
    let fit = fit(
        &model,
        1.0,
        &Serving {
            nodes: 3,
            ..serving(24.0, 100_000)
        },
    );
    assert_eq!(fit.kv_bytes_per_request, 4 * (1024 + 4 * 2048 + 16) * 2048);
}
