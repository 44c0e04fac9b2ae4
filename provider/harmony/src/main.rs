//! The plugin that OpenTofu and Terraform start.

fn main() -> std::process::ExitCode {
    tfplugin::serve::<harmony::Harmony>()
}
