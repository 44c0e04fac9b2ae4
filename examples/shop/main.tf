# From the source in ./app to a URL, with a database at two sites.

resource "harmony_image" "shop" {
  context    = "${path.module}/app"
  repository = "registry.example.com/shop"
}

resource "harmony_postgres_failover" "orders" {
  name         = "orders"
  namespace    = "shop"
  storage_size = "10Gi"
  primary      = "east"

  site { name = "east" }
  site { name = "west" }
}

resource "harmony_secret" "shop" {
  cluster   = "east"
  name      = "shop"
  namespace = "shop"
  generate  = ["SESSION_KEY"]
}

resource "harmony_webapp" "shop" {
  cluster     = "east"
  name        = "shop"
  namespace   = "shop"
  image       = harmony_image.shop.reference
  replicas    = 2
  dns         = "shop.example.com"
  health_path = "/healthz"

  config_files     = { "/etc/shop.yaml" = "currency: EUR" }
  env_from_secrets = [harmony_secret.shop.name]
  restart_on       = [harmony_secret.shop.revision]

  postgres { secret = harmony_postgres_failover.orders.connection_secret }
  before_rollout { args = ["migrate"] }
}

output "url" { value = harmony_webapp.shop.url }
