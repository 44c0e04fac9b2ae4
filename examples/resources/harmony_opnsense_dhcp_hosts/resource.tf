resource "harmony_opnsense_dhcp_hosts" "prod" {
  name   = "prod"
  domain = "prod.example.com"

  host {
    name    = "cp0"
    macs    = ["52:54:00:00:00:20", "52-54-00-00-01-20"] # both ports of its bond
    address = "192.0.2.20"
  }

  # Only names: the load balancer.
  host {
    name    = "api"
    address = "192.0.2.1"
    aliases = ["api-int", "*.apps.prod.example.com"]
  }
}
