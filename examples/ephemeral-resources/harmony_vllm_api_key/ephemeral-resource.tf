resource "harmony_vllm_deployment" "chat" {
  name      = "chat"
  namespace = "llm"
  model     = "Qwen/Qwen3-4B"
  expose {}
}

ephemeral "harmony_vllm_api_key" "chat" {
  id = harmony_vllm_deployment.chat.id
}

# The key can go into any write-only argument or provider block. Here a second model accepts the same one.
resource "harmony_vllm_deployment" "embeddings" {
  name      = "embeddings"
  namespace = "llm"
  model     = "Qwen/Qwen3-Embedding-0.6B"

  api_key_wo         = ephemeral.harmony_vllm_api_key.chat.api_key
  api_key_wo_version = 1
  expose {}
}
