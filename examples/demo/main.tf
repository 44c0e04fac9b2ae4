# What `make demo` applies. It also works by hand after `make sandbox` and `. .sandbox/env`.

terraform {
  required_providers {
    harmony = { source = "terraform.local/local/harmony" }
  }
}

provider "harmony" {}

data "harmony_cluster" "this" {}

resource "harmony_vllm_deployment" "qwen" {
  name      = "qwen"
  namespace = "llm"
  model     = "Qwen/Qwen3.5-27B-FP8"

  max_model_len       = 16384
  reasoning_parser    = "qwen3"
  tool_call_parser    = "qwen3_coder"
  language_model_only = true
  extra_args          = ["--max-num-seqs=16"]
  node_selector       = { "nvidia.com/gpu.product" = "NVIDIA-L40S" }

  expose {
    kind = "route"
  }
}

output "distribution" {
  value = data.harmony_cluster.this.distribution
}

output "url" {
  value = harmony_vllm_deployment.qwen.url
}

output "ready" {
  value = harmony_vllm_deployment.qwen.ready
}
