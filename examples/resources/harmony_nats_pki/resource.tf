locals {
  sites = toset(["east", "west"])
}

resource "harmony_nats_pki" "site" {
  for_each      = local.sites
  cluster       = each.key
  name          = "nats"
  namespace     = "messaging"
  gateway_names = ["nats.${each.key}.example.com"]
}

# The `ca_file` of each site's gateway.
resource "harmony_manifest" "trust" {
  for_each  = local.sites
  cluster   = each.key
  namespace = "messaging"
  content = yamlencode({
    apiVersion = "v1"
    kind       = "ConfigMap"
    metadata   = { name = "nats-sites" }
    data       = { "ca.crt" = join("", [for site in harmony_nats_pki.site : site.ca_certificate]) }
  })
}
