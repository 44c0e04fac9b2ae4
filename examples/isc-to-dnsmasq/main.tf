# Moves ISC dhcpd's static mappings to dnsmasq. The firewall comes from the HARMONY_OPNSENSE_* variables. Its key
# needs the privileges for dnsmasq and, unless `backup` is set, for the configuration history.
#
# 1. Export a backup under System: Configuration: Backups, without encryption.
# 2. Apply. ISC keeps serving, and its settings are not changed. Look at the output `not_moved`.
# 3. Ranges, DHCP options and boot files are not moved. Note ISC's; harmony_opnsense_pxe sets boot files.
# 4. Switch over in one sitting, since both servers need port 67: disable ISC on every interface, then under
#    Services: Dnsmasq DNS & DHCP add the ranges and options, select the interfaces, enable it and apply.
#    Clients move as they renew. dnsmasq does not know ISC's dynamic leases, so those addresses may change.
#    To go back, remove dnsmasq's ranges and enable ISC again.
# 5. The hosts follow ISC's mappings for as long as this reads the firewall. Before deleting those mappings, set
#    `backup` to the file of step 1, or replace `local.hosts` with what the output `hosts` shows.

terraform {
  required_providers {
    harmony = { source = "terraform.local/local/harmony" }
  }
}

variable "backup" {
  description = "The path of a config.xml to read in place of the firewall's."
  type        = string
  default     = null
}

variable "interfaces" {
  description = "The interfaces whose mappings move, such as [\"lan\"]. By default all, even where ISC is off."
  type        = set(string)
  default     = null
}

data "harmony_opnsense_config" "old" {
  path = var.backup
}

locals {
  all_isc = [for m in data.harmony_opnsense_config.old.static_mappings : m if m.source == "isc"]
  isc     = [for m in local.all_isc : m if var.interfaces == null ? true : contains(var.interfaces, m.interface)]

  # ISC allows a MAC once on each interface, and harmony_opnsense_dhcp_hosts once in all: the first moves.
  # A mapping without an address reserves nothing.
  by_mac = { for m in local.isc : m.mac => m... if m.ip != null }
  moved  = [for mappings in local.by_mac : mappings[0]]

  # Mappings that share an address, such as a bonded server's ports, become one host.
  by_address = {
    for ip, mappings in { for m in local.moved : m.ip => m... } : ip => {
      name        = try(compact(mappings[*].hostname)[0], null)
      macs        = mappings[*].mac
      domain      = try(compact(mappings[*].domain)[0], null)
      description = try(compact(mappings[*].description)[0], null)
    }
  }

  # ISC allows a name on several addresses, and harmony_opnsense_dhcp_hosts on one: the others move without it.
  full_names = {
    for ip, h in local.by_address :
    ip => lower("${h.name}.${coalesce(h.domain, data.harmony_opnsense_config.old.domain, "-")}") if h.name != null
  }
  name_holders = { for ip, name in local.full_names : name => ip... }
  unnamed      = [for ip, name in local.full_names : ip if local.name_holders[name][0] != ip]
  hosts        = { for ip, h in local.by_address : ip => merge(h, { name = contains(local.unnamed, ip) ? null : h.name }) }
}

resource "harmony_opnsense_dhcp_hosts" "from_isc" {
  name   = "from-isc"
  domain = data.harmony_opnsense_config.old.domain

  dynamic "host" {
    for_each = local.hosts
    content {
      name        = host.value.name
      macs        = host.value.macs
      address     = host.key
      domain      = host.value.domain
      description = host.value.description
    }
  }

  lifecycle {
    precondition {
      condition     = length(local.hosts) > 0
      error_message = "There are no ISC mappings to move. If they were deleted after the move, set `backup`."
    }
  }
}

output "hosts" {
  value = local.hosts
}

output "not_moved" {
  description = "Mappings without an address, a MAC's mappings after its first, and repeated names."
  value = concat(
    [for m in local.isc : "${m.mac} on ${m.interface}" if !contains(local.moved, m)],
    [for ip in local.unnamed : "the name ${local.by_address[ip].name} of ${ip}"],
  )
}
