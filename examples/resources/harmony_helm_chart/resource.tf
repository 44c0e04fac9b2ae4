data "harmony_webapp_chart" "shop" {
  name          = "shop"
  chart_version = "1.4.0"
  image         = "registry.example.com/shop:1.4.0"
  dns           = "shop.example.com"
}

resource "harmony_helm_chart" "shop" {
  files      = data.harmony_webapp_chart.shop.files
  repository = "oci://registry.example.com/charts"
}

resource "harmony_argocd_application" "shop" {
  name                  = "shop"
  repo_url              = harmony_helm_chart.shop.repository
  chart                 = harmony_helm_chart.shop.name
  revision              = harmony_helm_chart.shop.version
  destination_namespace = "shop"
  on_destroy            = "keep"
}
