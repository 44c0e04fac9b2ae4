resource "harmony_opnsense_rules" "lab" {
  name = "lab"

  alias {
    name      = "office"
    addresses = ["203.0.113.0/24", "2001:db8:1::/48"]
  }

  rule {
    action      = "pass"
    interface   = "wan"
    protocol    = "tcp"
    source      = ["office"]
    destination = ["198.51.100.7"]
    ports       = ["443", "6443"]
    description = "The cluster, for the office"
  }

  port_forward {
    interface   = "wan"
    protocol    = "tcp"
    source      = ["office"]
    destination = "wanip"
    port        = "2222"
    target      = "192.0.2.5"
    target_port = 22
  }
}
