resource "harmony_okd_router" "default" {
  proxy_protocol = true
}
