variable "model_id" { type = string }

resource "harmony_llm_gateway" "this" {
  name      = "llm"
  namespace = "llm"
  model { deployment = var.model_id }
  key { name = "shop" }
}

ephemeral "harmony_llm_gateway_key" "shop" {
  id   = harmony_llm_gateway.this.id
  name = "shop"
}

# A copy in the team's own namespace, which follows each new value.
resource "harmony_secret" "llm" {
  name            = "llm"
  namespace       = "shop"
  data_wo         = { OPENAI_API_KEY = ephemeral.harmony_llm_gateway_key.shop.api_key }
  data_wo_version = harmony_llm_gateway.this.key_versions["shop"]
}
