resource "harmony_nmstate_bond" "storage" {
  name      = "wk0-storage"
  node      = "wk0"
  ports     = ["eno3", "eno4"]
  mode      = "802.3ad"
  options   = { lacp_rate = "fast", xmit_hash_policy = "layer3+4" }
  mtu       = 9000
  addresses = ["198.51.100.30/24"]

  on_destroy = "remove"
}
