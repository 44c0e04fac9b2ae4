resource "harmony_image" "shop" {
  context    = "${path.module}/shop"
  repository = "registry.example.com/shop"
}

resource "harmony_webapp" "shop" {
  name      = "shop"
  namespace = "shop"
  image     = harmony_image.shop.reference
}
