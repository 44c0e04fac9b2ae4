resource "harmony_okd_user_workload_monitoring" "this" {}
