resource "harmony_opnsense_dhcp_hosts" "prod" {
  name    = "prod"
  domain  = "prod.example.com"
  unbound = "domain"

  range {
    interface = "opt1"
    start     = "192.0.2.100"
    end       = "192.0.2.199"
  }

  host {
    name    = "cp0"
    macs    = ["52:54:00:00:00:20", "52-54-00-00-01-20"] # both ports of its bond
    address = "192.0.2.20"
  }

  # Only names: a server that has its address already.
  host {
    name    = "nas"
    address = "192.0.2.5"
    aliases = ["backup", "*.s3.prod.example.com"]
  }
}
