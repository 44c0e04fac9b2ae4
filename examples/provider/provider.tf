terraform {
  required_providers {
    harmony = { source = "terraform.local/local/harmony" }
  }
}

provider "harmony" {
  kubernetes {
    name           = "east"
    config_path    = "~/.kube/config"
    config_context = "east"
    public_domain  = "east.example.com"
  }
  kubernetes {
    name           = "west"
    config_path    = "~/.kube/config"
    config_context = "west"
  }

  opnsense {
    url                = "https://fw.example.com:8443"
    api_key            = var.opnsense_key
    api_secret         = var.opnsense_secret
    certificate_sha256 = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"
  }

  registry {
    host     = "registry.example.com"
    username = "ci"
    password = var.registry_password
  }
}

variable "registry_password" {
  type      = string
  ephemeral = true
}

variable "opnsense_key" {
  type      = string
  ephemeral = true
}

variable "opnsense_secret" {
  type      = string
  ephemeral = true
}
