resource "harmony_okd_loadbalancer" "prod" {
  name            = "prod"
  domain          = "prod.example.com"
  private_address = "192.0.2.1"
  control_plane   = { cp0 = "192.0.2.20", cp1 = "192.0.2.21", cp2 = "192.0.2.22" }
  workers         = { wk0 = "192.0.2.30", wk1 = "192.0.2.31" }
  bootstrap       = "192.0.2.10" # remove after the installation

  public_address = "198.51.100.7"
  public_hosts   = ["*.apps.prod.example.com"] # other clusters may use the address too
  pass_on        = ["wan"]
}
