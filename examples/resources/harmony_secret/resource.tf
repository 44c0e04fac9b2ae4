variable "s3_keys" {
  type      = map(string)
  ephemeral = true
}

resource "harmony_secret" "shop" {
  name            = "shop"
  namespace       = "shop"
  data_wo         = var.s3_keys
  data_wo_version = 1
  generate        = ["SESSION_KEY"]
}

variable "registry_password" {
  ephemeral = true
}

resource "harmony_secret" "pull" {
  name            = "pull"
  namespace       = "shop"
  data_wo_version = 1

  registry {
    host        = "registry.example.com"
    username    = "shop"
    password_wo = var.registry_password
  }
}
