resource "harmony_olm_operator" "postgres" {
  name      = "cloudnative-pg"
  namespace = "cnpg-system"
  source    = "operatorhubio-catalog"
  channel   = "stable-v1"
  version   = "1.30.0"
}
