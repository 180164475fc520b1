#!/usr/bin/env bash
# Says what run-node.sh would miss on this host.
set -euo pipefail

[[ $EUID == 0 ]] || { echo "a real node needs root" >&2; exit 1; }
for program in unshare ip containerd ctr runc busybox /usr/lib/cni/bridge; do
  command -v "$program" >/dev/null && continue
  echo "$program is missing; a real node needs: apt-get install iproute2 containerd runc containernetworking-plugins busybox-static" >&2
  exit 1
done
if ldd "$(command -v busybox)" >/dev/null 2>&1; then
  echo "busybox must be static: apt-get install busybox-static" >&2
  exit 1
fi
