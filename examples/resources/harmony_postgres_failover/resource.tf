provider "harmony" {
  kubernetes {
    name           = "east"
    config_context = "east"
    public_domain  = "apps.east.example.com"
  }
  kubernetes {
    name           = "west"
    config_context = "west"
    public_domain  = "apps.west.example.com"
  }
}

resource "harmony_postgres_backup_plugin" "this" {
  for_each = toset(["east", "west"])
  cluster  = each.key
}

resource "harmony_postgres_failover" "orders" {
  name         = "orders"
  namespace    = "shop"
  instances    = 2
  storage_size = "50Gi"
  primary      = "east"

  site { name = "east" }
  site { name = "west" }

  backup {
    destination  = "s3://backups/orders"
    endpoint_url = "https://s3.example.com"
    secret       = "s3"
    retention    = "30d"
  }

  depends_on = [harmony_postgres_backup_plugin.this]
}

resource "harmony_webapp" "shop" {
  for_each  = toset(["east", "west"])
  cluster   = each.key
  name      = "shop"
  namespace = harmony_postgres_failover.orders.namespace
  image     = "registry.example.com/shop:1.4.0"

  secret_env {
    name   = "DATABASE_URL" # it follows the primary
    secret = "${harmony_postgres_failover.orders.name}-app"
    key    = "uri"
  }
}
