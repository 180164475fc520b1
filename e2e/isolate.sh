#!/usr/bin/env bash
# Runs a command with no way out to the network, and with its own interfaces, firewall rules and mounts, so that
# whatever Podman or a kubelet sets up leaves the host as it was.
# Usage: unshare --net --mount isolate.sh SCRATCH_FOLDER COMMAND [ARGUMENT]...
set -euo pipefail

readonly scratch=$1
shift
parents_mounts=$(readlink --verbose "/proc/$PPID/ns/mnt")
[[ $(readlink /proc/self/ns/mnt) != "$parents_mounts" ]] || { echo "this changes mounts, so run it under unshare" >&2; exit 1; }

ip link set lo up
mkdir -p "$scratch"
mount -t tmpfs tmpfs "$scratch"

# kind mounts this folder, and Podman refuses one that does not exist. A kernel with no modules has none.
if [[ ! -e /lib/modules ]]; then
  mkdir -p "$scratch/lib/modules"
  lib=$(realpath /lib)
  mount -t overlay overlay -o "lowerdir=$scratch/lib:$lib" "$lib"
fi

# Podman's default limits are above those of many hosts, and raising one takes CAP_SYS_RESOURCE, which some withhold.
# Podman also lowers its own limit on processes to pid_max.
files=$(ulimit -Hn)
processes=$(</proc/sys/kernel/pid_max)
if [[ $(ulimit -Hu) != unlimited ]] && (($(ulimit -Hu) < processes)); then
  processes=$(ulimit -Hu)
fi
export CONTAINERS_CONF=$scratch/containers.conf
cat >"$CONTAINERS_CONF" <<END
[containers]
default_ulimits = ["nofile=$files:$files", "nproc=$processes:$processes"]

[engine]
# crun refuses a host that has controllers in both versions of cgroups.
runtime = "runc"

[network]
network_config_dir = "$scratch/networks"
END

exec "$@"
