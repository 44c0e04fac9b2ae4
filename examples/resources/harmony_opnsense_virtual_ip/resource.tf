resource "harmony_opnsense_virtual_ip" "ingress" {
  interface = "lan"
  address   = "192.0.2.10/24"
}

variable "carp_password" {
  type      = string
  ephemeral = true
}

# An address that a pair of firewalls shares.
resource "harmony_opnsense_virtual_ip" "public" {
  interface = "wan"
  address   = "198.51.100.7/24"

  carp {
    vhid        = 7
    password_wo = var.carp_password
  }
}
