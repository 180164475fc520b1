fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["bridge.proto", "external.proto"], ["proto"])?;
    let mut config = prost_build::Config::new();
    // Requests hold the secret, so nothing may print one.
    Ok(config.btree_map(["."]).skip_debug([".grpccloudprovider"]).include_file("messages.rs").compile_fds(files)?)
}
