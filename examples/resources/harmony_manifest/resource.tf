resource "harmony_manifest" "issuer" {
  namespace = "shop"
  content   = <<-YAML
    apiVersion: cert-manager.io/v1
    kind: Issuer
    metadata:
      name: self-signed
    spec:
      selfSigned: {}
  YAML

  wait_for {
    kind      = "Issuer"
    condition = "Ready"
  }
}
