data "harmony_webapp_chart" "shop" {
  name          = "shop"
  chart_version = "1.4.0"
  image         = "registry.example.com/shop:1.4.0"
  dns           = "shop.example.com"
}

# Write these to a Git repository or a folder, for example with hashicorp/local's local_file.
output "files" {
  value = data.harmony_webapp_chart.shop.files
}
