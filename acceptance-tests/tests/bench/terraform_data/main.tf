variable "n" { type = number }

resource "terraform_data" "this" {
  count = var.n
  input = "stack-${count.index}"
}
