#!/usr/bin/env bash
# Lays out the image's files. The Dockerfile and `cargo xtask image` both run this.
# Usage: rootfs.sh BINARY FOLDER
set -euo pipefail
umask 022

readonly binary=$1 root=$2 repository=$(dirname "$0")/../..

fail() {
  echo "rootfs.sh: $1" >&2
  exit 1
}

[[ -f $binary ]] || fail "there is no file $binary"
[[ $(head -c4 "$binary") == $'\x7fELF' ]] || fail "$binary is not a Linux program"
install -D --strip "$binary" "$root/usr/local/bin/bellows"
# Upstream's chart and manifests run this path.
ln -s usr/local/bin/bellows "$root/cluster-autoscaler"

# ldd fails on a static binary, which needs no library.
libraries=$(ldd "$binary" 2>/dev/null || true)
[[ $libraries != *"not found"* ]] || fail "$binary needs a library that is not installed: $libraries"
for library in $(grep -o '/[^ ]*' <<<"$libraries"); do
  install -D "$library" "$root$library"
done

for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt ""; do
  [[ ! -s $bundle ]] || break
done
[[ -n $bundle ]] || fail "this system has no CA certificates; install ca-certificates"
install -D -m 644 "$bundle" "$root/etc/ssl/certs/ca-certificates.crt"

echo 'bellows:x:65532:65532::/:/sbin/nologin' >"$root/etc/passwd"
echo 'bellows:x:65532:' >"$root/etc/group"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
install -D -m 644 "$repository/LICENSE" "$root/usr/share/doc/bellows/LICENSE"
