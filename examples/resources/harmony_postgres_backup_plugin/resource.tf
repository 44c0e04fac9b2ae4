resource "harmony_postgres_backup_plugin" "this" {}

resource "harmony_postgres_cluster" "orders" {
  name         = "orders"
  namespace    = "shop"
  storage_size = "20Gi"

  backup {
    destination  = "s3://backups/orders"
    endpoint_url = "https://s3.example.com"
    secret       = "s3"
    retention    = "30d"
  }

  depends_on = [harmony_postgres_backup_plugin.this]
}
