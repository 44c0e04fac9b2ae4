# A three-node OKD cluster, from network boot to its final load balancer.
#
#   1. Apply. The nodes can now boot, and the balancer serves the bootstrap machine.
#   2. Run OKD's installer until it reports that the installation is complete.
#   3. Point KUBECONFIG at the cluster, set `installed = true`, and apply again.
#
# First move the firewall's web GUI off ports 80 and 443, and serve the boot files. The provider finds the firewall through
# the HARMONY_OPNSENSE_* variables. Step 3 builds an image, so it needs buildah, podman or docker, and a registry login.

terraform {
  required_providers {
    harmony = { source = "terraform.local/local/harmony" }
  }
}

provider "harmony" {}

variable "firewall_network" {
  description = "The /24 of the firewall and the nodes."
  type        = string
}

variable "installed" {
  description = "Whether OKD's installer has finished."
  type        = bool
  default     = false
}

variable "node_health_repository" {
  description = "Where the node health image is pushed. The nodes must be able to pull from there."
  type        = string
  default     = "registry.example.com/node-health"
}

variable "harmony_checkout" {
  description = "The folder with harmony's source."
  type        = string
  default     = "../.."
}

locals {
  firewall = cidrhost(var.firewall_network, 1)
  boot     = cidrhost(var.firewall_network, 5)
  nodes    = { for n in range(3) : "cp${n}" => cidrhost(var.firewall_network, 20 + n) }
  macs     = { for n in range(3) : "cp${n}" => "52:54:00:00:00:2${n}" }
}

resource "harmony_opnsense_dhcp_hosts" "prod" {
  name    = "prod"
  domain  = "prod.example.com"
  unbound = "domain"

  host {
    name    = "bootstrap"
    macs    = ["52:54:00:00:00:10"]
    address = cidrhost(var.firewall_network, 10)
  }

  dynamic "host" {
    for_each = local.nodes
    content {
      name    = host.key
      macs    = [local.macs[host.key]]
      address = host.value
    }
  }
}

resource "harmony_opnsense_pxe" "prod" {
  name      = "prod"
  interface = "lan"
  server    = local.boot
  bios_file = "undionly.kpxe"
  uefi_file = "snponly.efi"
  ipxe_file = "http://${local.boot}:8080/boot.ipxe"
}

resource "harmony_okd_loadbalancer" "prod" {
  name            = "prod"
  domain          = "prod.example.com"
  private_address = local.firewall
  control_plane   = local.nodes
  bootstrap       = var.installed ? null : cidrhost(var.firewall_network, 10)

  # Checking a port that no node serves yet would take all ingress down.
  ingress_check = var.installed ? "node_health" : "router"
  depends_on    = [harmony_node_health.prod]
}

resource "harmony_olm_catalog_source" "operatorhub" {
  count = var.installed ? 1 : 0
  name  = "operatorhubio-catalog"
  image = "quay.io/operatorhubio/catalog:latest"
}

resource "harmony_olm_operator" "nmstate" {
  count     = var.installed ? 1 : 0
  name      = "kubernetes-nmstate-operator"
  namespace = "nmstate"
  source    = harmony_olm_catalog_source.operatorhub[0].name
}

resource "harmony_nmstate" "prod" {
  count      = var.installed ? 1 : 0
  depends_on = [harmony_olm_operator.nmstate]
}

# A storage network on the ports that the nodes did not boot from.
resource "harmony_nmstate_bond" "storage" {
  for_each   = var.installed ? local.nodes : {}
  name       = "${each.key}-storage"
  node       = each.key
  ports      = ["eno3", "eno4"]
  mode       = "802.3ad"
  mtu        = 9000
  addresses  = ["198.51.100.${split(".", each.value)[3]}/24"]
  on_destroy = "remove"
  depends_on = [harmony_nmstate.prod]
}

resource "harmony_image" "node_health" {
  count         = var.installed ? 1 : 0
  context       = var.harmony_checkout
  containerfile = "provider/node-health/Containerfile"
  repository    = var.node_health_repository
}

resource "harmony_node_health" "prod" {
  count = var.installed ? 1 : 0
  image = harmony_image.node_health[0].reference
}
