resource "harmony_vllm_deployment" "chat" {
  name      = "chat"
  namespace = "llm"
  model     = "Qwen/Qwen3-4B"
  rollout   = "surge"
}

resource "harmony_vllm_deployment" "embed" {
  name      = "embed"
  namespace = "llm"
  model     = "sentence-transformers/all-MiniLM-L6-v2"
  gpus      = 0
}

resource "harmony_llm_gateway" "this" {
  name      = "llm"
  namespace = "llm"
  model { deployment = harmony_vllm_deployment.chat.id }
  model { deployment = harmony_vllm_deployment.embed.id }

  key { name = "shop" }
  key {
    name                = "search"
    models              = [harmony_vllm_deployment.embed.model]
    requests_per_minute = 600
  }
  expose {}
}
