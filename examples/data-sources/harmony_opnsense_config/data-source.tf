# The provider's firewall.
data "harmony_opnsense_config" "live" {}

# A backup, with no connection.
data "harmony_opnsense_config" "backup" {
  path = "${path.module}/config.xml"
}

output "lan_address" {
  value = one([for i in data.harmony_opnsense_config.live.interfaces : i.ipv4_address if i.name == "lan"])
}

output "macs_reserved_since_the_backup" {
  value = setsubtract(
    data.harmony_opnsense_config.live.static_mappings[*].mac,
    data.harmony_opnsense_config.backup.static_mappings[*].mac,
  )
}
