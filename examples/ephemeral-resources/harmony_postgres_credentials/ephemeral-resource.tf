resource "harmony_postgres_cluster" "orders" {
  name         = "orders"
  namespace    = "shop"
  storage_size = "20Gi"
}

# Pass its `uri` or `password` to another provider's block, or to a write-only argument.
ephemeral "harmony_postgres_credentials" "orders" {
  id = harmony_postgres_cluster.orders.id
}
