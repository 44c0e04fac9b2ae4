variable "chain" {
  type = string
}

variable "key" {
  type      = string
  ephemeral = true
}

resource "harmony_okd_ingress_certificate" "this" {
  certificate            = var.chain
  private_key_wo         = var.key
  private_key_wo_version = 1
}

output "renew_before" {
  value = harmony_okd_ingress_certificate.this.not_after
}
