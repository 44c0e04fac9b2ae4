terraform {
  required_providers {
    harmony = { source = "terraform.local/local/harmony" }
  }
}

resource "harmony_manifest" "long" {
  path = "long.yaml"
}
