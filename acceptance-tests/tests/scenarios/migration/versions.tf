terraform {
  required_providers {
    harmony    = { source = "terraform.local/local/harmony" }
    kubernetes = { source = "registry.terraform.io/hashicorp/kubernetes" }
  }
}

provider "kubernetes" {
  config_path = "kubeconfig"
}
