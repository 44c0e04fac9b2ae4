# The registry's login comes from `podman login` or `docker login`.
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
    public_domain  = "west.example.com"
  }
}
