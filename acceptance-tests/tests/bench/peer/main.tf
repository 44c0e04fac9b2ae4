terraform {
  required_providers {
    kubernetes = { source = "registry.terraform.io/hashicorp/kubernetes", version = "3.1.0" }
  }
}

variable "n" { type = number }
variable "kubeconfig" { type = string }

provider "kubernetes" {
  config_path        = var.kubeconfig
  ignore_annotations = ["^openshift\\.io/"]
}

module "vllm" {
  source    = "./vllm"
  count     = var.n
  name      = "qwen"
  namespace = "peer-${var.n}-${count.index}"
  model     = "Qwen/Qwen3.5-27B-FP8"
  domain    = "apps.example.test"
  hf_token  = "hf_not_a_real_token"
  wait      = false

  node_selector = { "nvidia.com/gpu.product" = "NVIDIA-GeForce-RTX-5090" }
  extra_args    = ["--reasoning-parser=qwen3", "--enable-auto-tool-choice", "--tool-call-parser=qwen3_coder", "--language-model-only"]
}
