data "harmony_argocd" "shop" {
  namespace = "shop"
}

output "can_deploy" {
  value = data.harmony_argocd.shop.serves_namespace && data.harmony_argocd.shop.ready
}
