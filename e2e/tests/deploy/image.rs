//! The image's files. `in_cluster` runs the image itself.
#![cfg(target_os = "linux")]

use anyhow::Result;
use bellows_e2e::Bellows;
use bellows_testbed::output_of;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

fn lay_out(binary: &OsStr, root: &Path) -> Result<String> {
    output_of(Command::new(crate::deploy("image/rootfs.sh")).arg(binary).arg(root))
}

#[test]
fn the_layout_has_upstreams_path_its_libraries_and_certificates() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let root = folder.path();
    let program = root.join("cluster-autoscaler");
    lay_out(Bellows::command()?.get_program(), root)?;

    assert_eq!(
        output_of(Command::new(&program).arg("--version"))?.trim(),
        concat!("bellows ", env!("CARGO_PKG_VERSION"))
    );
    let libraries = output_of(Command::new("ldd").arg(&program))?;
    let missing = |path: &&str| !root.join(path).is_file();
    let needed: Vec<_> = libraries.split_whitespace().filter_map(|word| word.strip_prefix('/')).collect();
    assert!(!needed.is_empty() && !needed.iter().any(missing), "{libraries}");
    assert!(std::fs::read_to_string(root.join("etc/ssl/certs/ca-certificates.crt"))?.contains("BEGIN CERTIFICATE"));
    Ok(())
}

#[test]
fn a_file_that_is_no_program_is_refused() -> Result<()> {
    let error = lay_out(crate::deploy("Dockerfile").as_ref(), tempfile::tempdir()?.path()).unwrap_err();
    assert!(error.to_string().contains("Dockerfile is not a Linux program"), "{error}");
    Ok(())
}
