# The cluster's load balancer on OPNsense. The provider finds the firewall through the HARMONY_OPNSENSE_* variables.

variable "firewall_network" {
  description = "The /24 of the firewall and the nodes. The sandbox sets it."
  type        = string
}

resource "harmony_okd_loadbalancer" "east" {
  name            = "east"
  private_address = cidrhost(var.firewall_network, 1)
  control_plane   = { for n in range(3) : "cp${n}" => cidrhost(var.firewall_network, 11 + n) }
  workers         = { for n in range(3) : "wk${n}" => cidrhost(var.firewall_network, 21 + n) }
}
