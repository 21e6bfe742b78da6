//! Compiles `proto/` with protox, so that no `protoc` is needed.

use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    prost_build::compile_fds(protox::compile(["lakemend.proto", "session.proto"], ["proto"])?)?;
    let descriptor = protox::compile(["flight.proto"], ["proto"])?.encode_to_vec();
    Ok(std::fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("flight_descriptor.bin"), descriptor)?)
}
