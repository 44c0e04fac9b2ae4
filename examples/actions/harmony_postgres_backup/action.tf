action "harmony_postgres_backup" "orders" {
  config {
    id = "shop/orders" # or harmony_postgres_cluster.orders.id
  }
}
