resource "harmony_node_health" "this" {
  image = "registry.example.com/node-health:0.1.0"
}
