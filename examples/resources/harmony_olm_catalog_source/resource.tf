resource "harmony_olm_catalog_source" "operatorhub" {
  name          = "operatorhubio-catalog"
  image         = "quay.io/operatorhubio/catalog:latest"
  poll_interval = "1h"

  grpc_pod_config {
    memory_target = "512Mi"
    node_selector = { "node-role.kubernetes.io/control-plane" = "" }

    toleration {
      key      = "node-role.kubernetes.io/master"
      operator = "Exists"
    }
  }
}
