//! Generates the gRPC servers from `proto/`, without a system protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = "../../proto";
    println!("cargo::rerun-if-changed={folder}");
    let descriptors = protox::compile(["tfplugin6.proto", "controller.proto"], [folder])?;
    tonic_prost_build::configure()
        .build_client(false)
        .compile_fds(descriptors)?;
    Ok(())
}
