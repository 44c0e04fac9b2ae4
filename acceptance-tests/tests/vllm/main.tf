# Three models on the CPU behind one gateway. The harness gives the variables.

variable "hub_url" {
  type = string
}

variable "s3_url" {
  type = string
}

variable "chat_model" {
  type    = string
  default = "HuggingFaceTB/SmolLM2-135M-Instruct"
}

variable "chat_image" {
  type    = string
  default = null
}

locals {
  env     = { HF_ENDPOINT = var.hub_url }
  from_s3 = startswith(var.chat_model, "s3://")
  # The kernels that scripts/vllm.sh builds need the first two, and the third keeps a pod from taking all memory.
  cpu_args = ["--enforce-eager", "--dtype=float32", "--kv-cache-memory-bytes=300000000"]
}

resource "harmony_vllm_deployment" "chat" {
  name      = "chat"
  namespace = "llm"
  model     = var.chat_model
  image     = var.chat_image
  gpus      = 0

  served_model_name    = "chat"
  served_model_aliases = ["assistant"]
  adapters             = { random = "test/random-lora" }
  max_model_len        = 2048
  require_api_key      = true
  prefetch             = !local.from_s3
  rollout              = "surge"
  drain_timeout        = "15m"
  extra_args           = local.cpu_args
  env                  = local.env

  cache {
    storage_class = "shared"
    access_mode   = "ReadWriteMany"
  }
  dynamic "s3" {
    for_each = local.from_s3 ? [var.s3_url] : []
    content {
      endpoint_url = s3.value
      secret       = "s3"
    }
  }
}

resource "harmony_vllm_deployment" "embed" {
  name              = "embed"
  namespace         = "llm"
  model             = "sentence-transformers/all-MiniLM-L6-v2"
  served_model_name = "embed"
  runner            = "pooling"
  gpus              = 0
  extra_args        = local.cpu_args
  env               = local.env
}

resource "harmony_vllm_deployment" "rerank" {
  name              = "rerank"
  namespace         = "llm"
  model             = "cross-encoder/ms-marco-MiniLM-L6-v2"
  served_model_name = "rerank"
  gpus              = 0
  extra_args        = local.cpu_args
  env               = local.env
}

resource "harmony_llm_gateway" "this" {
  name             = "gateway"
  namespace        = "llm"
  max_request_size = "256Ki"

  model { deployment = harmony_vllm_deployment.chat.id }
  model { deployment = harmony_vllm_deployment.embed.id }
  model { deployment = harmony_vllm_deployment.rerank.id }

  key { name = "all" }
  key {
    name   = "search"
    models = ["embed", "rerank"]
  }
  key {
    name                = "slow"
    requests_per_minute = 2
  }
}
