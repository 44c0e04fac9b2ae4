resource "harmony_olm_operator" "nmstate" {
  name      = "kubernetes-nmstate-operator"
  namespace = "nmstate"
  source    = "operatorhubio-catalog"
}

resource "harmony_nmstate" "this" {
  depends_on = [harmony_olm_operator.nmstate]
}
