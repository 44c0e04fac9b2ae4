resource "harmony_okd_route" "shop" {
  name      = "shop"
  namespace = "shop"
  service   = "web"
  host      = "shop.example.com"
}
