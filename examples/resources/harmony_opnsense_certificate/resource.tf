variable "certificate" {
  type = string
}

variable "private_key" {
  type      = string
  ephemeral = true
}

resource "harmony_opnsense_certificate" "shop" {
  name           = "shop"
  certificate    = var.certificate
  private_key_wo = var.private_key
}

resource "harmony_opnsense_haproxy" "shop" {
  name = "shop"

  service {
    name         = "https"
    mode         = "http"
    bind         = ["192.0.2.10:443"]
    certificates = [harmony_opnsense_certificate.shop.refid]
    servers      = { web1 = "192.0.2.21:8080" }
  }
}
