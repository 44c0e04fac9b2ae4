# Installs Argo CD and deploys an application through it, in one apply.

terraform {
  required_providers {
    harmony = { source = "terraform.local/local/harmony" }
  }
}

provider "harmony" {}

resource "harmony_olm_catalog_source" "operatorhub" {
  name  = "operatorhubio-catalog"
  image = "quay.io/operatorhubio/catalog:latest"
}

resource "harmony_olm_operator" "argocd" {
  name      = "argocd-operator"
  namespace = "argocd-operator"
  source    = harmony_olm_catalog_source.operatorhub.name

  # Lets the instance in this namespace deploy to any other.
  env = { ARGOCD_CLUSTER_CONFIG_NAMESPACES = "argocd" }
}

resource "harmony_manifest" "argocd" {
  namespace  = "argocd"
  depends_on = [harmony_olm_operator.argocd]
  content    = <<-YAML
    apiVersion: argoproj.io/v1beta1
    kind: ArgoCD
    metadata:
      name: argocd
    spec: {}
  YAML

  wait_for {
    kind  = "ArgoCD"
    field = "status.phase"
    value = "Available"
  }
}

resource "harmony_argocd_application" "shop" {
  name                  = "shop"
  repo_url              = "oci://registry.example.com/charts"
  chart                 = "shop"
  revision              = "1.4.0"
  values                = yamlencode({ replicas = 2 })
  destination_namespace = "shop"
  on_destroy            = "remove"
  depends_on            = [harmony_manifest.argocd]
}
