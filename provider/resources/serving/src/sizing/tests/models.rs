//! The dimensions of public models.

use super::*;

pub fn llama3_8b() -> Json {
    config(
        "llama",
        32,
        [32, 8],
        json!({"intermediate_size": 14_336, "vocab_size": 128_256}),
    )
}

pub fn qwen3_8b() -> Json {
    config(
        "qwen3",
        36,
        [32, 8],
        json!({"intermediate_size": 12_288, "vocab_size": 151_936}),
    )
}

pub fn qwen3_30b() -> Json {
    let more = json!({
        "hidden_size": 2048, "head_dim": 128, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
        "intermediate_size": 6144, "vocab_size": 151_936,
    });
    config("qwen3_moe", 48, [32, 4], more)
}

pub fn qwen3_5_27b() -> Json {
    let more = json!({
        "hidden_size": 5120, "head_dim": 256, "linear_num_key_heads": 16, "linear_num_value_heads": 48, "linear_key_head_dim": 128,
        "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "mamba_ssm_dtype": "float32", "intermediate_size": 17_408,
    });
    config("qwen3_5_text", 64, [24, 4], more)
}

pub fn gpt_oss_120b() -> Json {
    let more = json!({
        "hidden_size": 2880, "intermediate_size": 2880, "num_local_experts": 128, "num_experts_per_tok": 4,
        "quantization_config": {"quant_method": "mxfp4"},
    });
    config("gpt_oss", 36, [64, 8], more)
}

pub fn deepseek_v2_lite() -> Json {
    config(
        "deepseek_v2",
        27,
        [16, 16],
        json!({"kv_lora_rank": 512, "qk_rope_head_dim": 64}),
    )
}

pub fn glm_5_2() -> Json {
    let more = json!({
        "kv_lora_rank": 512, "qk_rope_head_dim": 64, "index_head_dim": 128, "index_topk_freq": 4, "index_skip_topk_offset": 3,
        "max_position_embeddings": 1_048_576,
    });
    config("glm_moe_dsa", 78, [64, 64], more)
}

pub fn deepseek_v4_flash() -> Json {
    let ratios = [vec![0, 0], [4, 128].repeat(20), vec![4, 0]].concat();
    let more =
        json!({"head_dim": 512, "index_head_dim": 128, "o_groups": 8, "compress_ratios": ratios});
    config("deepseek_v4", 43, [64, 1], more)
}

pub fn gemma4_26b() -> Json {
    let more = json!({
        "sliding_window": 1024, "attention_k_eq_v": true, "num_global_key_value_heads": 2, "max_position_embeddings": 262_144,
    });
    config("gemma4_text", 30, [16, 8], more)
}

pub fn nemotron_3_nano() -> Json {
    let more = json!({
        "hybrid_override_pattern": "MEMEM*E".repeat(5) + "MEMEMEM*EMEMEMEME", "mamba_num_heads": 64, "mamba_head_dim": 64,
        "ssm_state_size": 128, "n_groups": 8, "conv_kernel": 4,
    });
    config("nemotron_h", 52, [32, 2], more)
}
