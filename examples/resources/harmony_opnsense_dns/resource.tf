resource "harmony_opnsense_dns" "lab" {
  name = "lab"

  host {
    name      = "nas.lab.example.com"
    addresses = ["192.0.2.5", "2001:db8::5"]
  }

  host {
    name      = "*.apps.lab.example.com"
    addresses = ["192.0.2.1"]
  }

  forward {
    domain  = "corp.example.com"
    servers = ["192.0.2.53"]
  }
}
