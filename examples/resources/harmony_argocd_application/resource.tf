resource "harmony_argocd_application" "shop" {
  name                  = "shop"
  repo_url              = "https://git.example.com/shop.git"
  path                  = "deploy"
  revision              = "v1.4.0"
  destination_namespace = "shop"
  on_destroy            = "keep"

  sync {
    prune     = true
    self_heal = true
  }
}
