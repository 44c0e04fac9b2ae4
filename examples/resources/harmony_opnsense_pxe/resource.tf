resource "harmony_opnsense_pxe" "lan" {
  name      = "lan"
  interface = "lan"
  server    = "192.0.2.5"
  bios_file = "undionly.kpxe"
  uefi_file = "snponly.efi"
  ipxe_file = "http://192.0.2.5:8080/boot.ipxe"
}
