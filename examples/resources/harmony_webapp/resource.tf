resource "harmony_webapp" "shop" {
  name         = "shop"
  namespace    = "shop"
  image        = "registry.example.com/shop:1.4.0"
  health_path  = "/healthz"
  config_files = { "/etc/shop.yaml" = yamlencode({ currency = "EUR" }) }

  dns                = "shop.example.com"
  aliases            = ["www.shop.example.com"]
  tls_cluster_issuer = "letsencrypt"

  postgres { secret = "orders-connection" }
  before_rollout { args = ["migrate"] }
  resources { cpu_request = "250m" }

  autoscale {
    min = 2
    max = 8
  }
}
