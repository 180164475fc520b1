#!/usr/bin/env bash
# Assembles a base image for the Dockerfile's build stage, for hosts that can pull no image. It has Debian, a C compiler,
# this host's Rust toolchain and the crates of Cargo.lock, so the stage needs no network.
# Usage, from the repository's root: build-rust-image.sh TAG CACHE_FOLDER
set -euo pipefail
source "$(dirname "$0")/common.sh"

readonly debian=$cache/rust-image/debian
require cargo rustc
install_debian "$debian" gcc,libc6-dev,ca-certificates

readonly work=$(mktemp -d -p "$cache")
trap 'rm -rf "$work"' EXIT

cp -al "$debian" "$work/root"
mkdir -p "$work"/root/opt/{rust,cargo}
cp -a "$(rustc --print sysroot)"/{bin,lib} "$work/root/opt/rust"
cargo vendor --quiet --locked "$work/root/opt/cargo/vendor"
cat >"$work/root/opt/cargo/config.toml" <<END
[source]
crates-io = { replace-with = "vendored" }
vendored = { directory = "/opt/cargo/vendor" }
END

import_image "$work/root" --change 'ENV PATH=/opt/rust/bin:/usr/bin' --change 'ENV CARGO_HOME=/opt/cargo'
