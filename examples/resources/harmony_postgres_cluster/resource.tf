resource "harmony_postgres_cluster" "orders" {
  name         = "orders"
  namespace    = "shop"
  instances    = 3
  storage_size = "20Gi"
  parameters   = { max_connections = "200" }

  expose {
    host  = "orders.apps.example.com"
    allow = ["192.0.2.0/24"]
  }
}
