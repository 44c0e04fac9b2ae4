data "harmony_cluster" "this" {}

output "has_routes" {
  value = contains(data.harmony_cluster.this.api_groups, "route.openshift.io")
}

output "gpus_by_node" {
  value = { for node, gpus in coalesce(data.harmony_cluster.this.gpus, {}) : node => gpus.count }
}
