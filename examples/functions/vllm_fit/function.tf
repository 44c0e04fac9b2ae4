variable "config_json" {
  type = string
}

output "longest_context" {
  value = provider::harmony::vllm_fit(var.config_json, "27.5Gi", { gpu_memory = "24Gi", gpus = 2 }).longest_context
}
