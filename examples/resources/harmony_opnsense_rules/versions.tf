terraform {
  required_providers {
    harmony = { source = "terraform.local/local/harmony" }
  }
}
