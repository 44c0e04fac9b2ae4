terraform {
  required_providers {
    harmony = { source = "terraform.local/local/harmony" }
  }
}

variable "n" { type = number }

# Another prefix gives stacks in new namespaces.
variable "prefix" { default = "harmony" }

# The peer's stack: a namespace, a claim, a token, a Deployment, a Service and a Route.
resource "harmony_vllm_deployment" "qwen" {
  count     = var.n
  name      = "qwen"
  namespace = "${var.prefix}-${var.n}-${count.index}"
  model     = "Qwen/Qwen3.5-27B-FP8"
  wait      = false

  hf_token_wo            = "hf_not_a_real_token"
  hf_token_wo_version    = 1
  require_api_key        = false
  max_model_len          = 16384
  gpu_memory_utilization = 0.95
  reasoning_parser       = "qwen3"
  tool_call_parser       = "qwen3_coder"
  language_model_only    = true
  node_selector          = { "nvidia.com/gpu.product" = "NVIDIA-GeForce-RTX-5090" }

  expose {
    kind = "route"
    host = "${var.prefix}-${var.n}-${count.index}.apps.example.test"
  }
}
