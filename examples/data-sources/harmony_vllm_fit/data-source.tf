data "harmony_vllm_fit" "qwen" {
  model         = "Qwen/Qwen3.5-27B-FP8"
  gpu_memory    = "32Gi"
  max_model_len = 16384
}

output "verdict" {
  value = data.harmony_vllm_fit.qwen.summary
}
