# Qwen3.5-27B-FP8 with reasoning and tool calling on one GPU, behind an OKD Route.
#
# The weights take about 27.5 GiB, and with vLLM's overhead and one full-length request about 31.4 GiB. That
# leaves no margin on a 32 GB card, so this asks for one with 48 GB.

terraform {
  required_providers {
    harmony = { source = "terraform.local/local/harmony" }
  }
}

provider "harmony" {}

resource "harmony_vllm_deployment" "qwen" {
  name      = "qwen"
  namespace = "llm"
  model     = "Qwen/Qwen3.5-27B-FP8"

  gpus                = 1
  node_selector       = { "nvidia.com/gpu.product" = "NVIDIA-L40S" }
  served_model_name   = "qwen"
  max_model_len       = 16384
  reasoning_parser    = "qwen3"
  tool_call_parser    = "qwen3_coder"
  language_model_only = true

  # This hybrid model keeps state for each sequence, and refuses to start with more than its cache can hold.
  extra_args = ["--max-num-seqs=16"]

  resources {
    cpu_request    = "2"
    cpu_limit      = "10"
    memory_request = "10Gi"
    memory_limit   = "30Gi"
  }
  cache {
    size = "50Gi"
  }
  expose {
    kind = "route"
  }
}

output "url" {
  value = harmony_vllm_deployment.qwen.url
}

output "try_it" {
  value = <<-EOT
    key=$(kubectl -n llm get secret qwen-api-key -o jsonpath='{.data.api-key}' | base64 -d)
    curl ${harmony_vllm_deployment.qwen.url}/chat/completions -H "Authorization: Bearer $key" --json '{
      "model": "qwen",
      "messages": [{"role": "user", "content": "Is it raining in Oslo?"}],
      "tools": [{"type": "function", "function": {"name": "weather", "parameters": {
        "type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}}}]
    }'
  EOT
}
