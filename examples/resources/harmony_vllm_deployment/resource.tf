# One GPU, reachable within the cluster.
resource "harmony_vllm_deployment" "small" {
  name      = "small"
  namespace = "llm"
  model     = "Qwen/Qwen3-4B"
}

variable "hf_token" {
  type      = string
  ephemeral = true
}

# A gated model on two GPUs, behind an Ingress and a generated API key.
resource "harmony_vllm_deployment" "llama" {
  name      = "llama"
  namespace = "llm"
  model     = "meta-llama/Llama-3.1-8B-Instruct"

  gpus                = 2
  max_model_len       = 32768
  hf_token_wo         = var.hf_token
  hf_token_wo_version = 1

  toleration {
    key      = "nvidia.com/gpu"
    operator = "Exists"
  }
  expose {
    kind       = "ingress"
    host       = "llama.example.com"
    tls_secret = "llama-tls"
  }
}
