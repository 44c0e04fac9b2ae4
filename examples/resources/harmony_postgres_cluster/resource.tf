resource "harmony_postgres_cluster" "orders" {
  name         = "orders"
  namespace    = "shop"
  instances    = 3
  storage_size = "20Gi"
  parameters   = { max_connections = "200" }
  extensions   = ["vector"]

  role {
    name      = "reports"
    member_of = ["pg_read_all_data"]
  }
  pooler { mode = "transaction" }

  expose {
    host  = "orders.apps.example.com"
    allow = ["192.0.2.0/24"]
  }
}
