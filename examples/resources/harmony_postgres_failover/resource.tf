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

resource "harmony_postgres_failover" "orders" {
  name         = "orders"
  namespace    = "shop"
  instances    = 2
  storage_size = "50Gi"
  primary      = "east"

  site { name = "east" }
  site { name = "west" }
}
