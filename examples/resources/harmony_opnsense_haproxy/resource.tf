resource "harmony_opnsense_haproxy" "shop" {
  name = "shop"

  service {
    name    = "https"
    bind    = ["192.0.2.10:443", "[2001:db8::10]:443"]
    servers = { web1 = "192.0.2.21:443", web2 = "192.0.2.22:443" }
    drain   = ["web2"] # until its maintenance is over

    health_check {
      type   = "http"
      path   = "/healthz?deep=1"
      status = "200"
      tls    = "sni"
      host   = "shop.example.com"
    }
  }

  service {
    name          = "sites"
    mode          = "http"
    bind          = ["198.51.100.7:443"]
    redirect_from = ["198.51.100.7:80"]
    certificates  = ["66b2c0de1a2b3"] # or harmony_opnsense_certificate.shop.refid
    pass_on       = ["wan"]

    route {
      hosts   = ["blog.example.com", "*.blog.example.com"]
      servers = { blog1 = "192.0.2.41:8080" }
    }
  }

  service {
    name           = "database"
    bind           = ["192.0.2.10:5432"]
    servers        = { db1 = "192.0.2.31:5432" }
    tunnel_timeout = "12h"
  }
}
