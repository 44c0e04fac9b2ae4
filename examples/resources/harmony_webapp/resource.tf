resource "harmony_webapp" "shop" {
  name        = "shop"
  namespace   = "shop"
  image       = "registry.example.com/shop:1.4.0"
  replicas    = 2
  health_path = "/healthz"

  dns                = "shop.example.com"
  tls_cluster_issuer = "letsencrypt"

  secret_env {
    name   = "DATABASE_URL"
    secret = "orders-app"
    key    = "uri"
  }
}
