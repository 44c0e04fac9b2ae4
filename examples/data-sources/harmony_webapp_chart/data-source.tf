data "harmony_webapp_chart" "shop" {
  name          = "shop"
  chart_version = "1.4.0"
  image         = "registry.example.com/shop:1.4.0"
  dns           = "shop.example.com"
}

# Push these with harmony_helm_chart, or write them to a folder with hashicorp/local's local_file.
output "files" {
  value = data.harmony_webapp_chart.shop.files
}
