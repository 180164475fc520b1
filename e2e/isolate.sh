#!/usr/bin/env bash
# Runs a command with no way out to the network, and with its own interfaces, firewall rules, mounts and processes. Whatever
# Podman or a kubelet sets up leaves the host as it was, and ends with the command even if that is killed.
# Usage, as the first process of new network, mount and PID namespaces:
#   isolate.sh SCRATCH_FOLDER [--own-containers] COMMAND [ARGUMENT]...
set -euo pipefail

readonly scratch=$1
shift
[[ $$ == 1 ]] || { echo "this changes mounts, so run it under unshare" >&2; exit 1; }

if [[ $1 == --own-containers ]]; then
  hosts_images=$(podman info --format '{{.Store.GraphRoot}}')
fi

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
log_driver = "k8s-file"

[engine]
# crun refuses a host that has controllers in both versions of cgroups.
runtime = "runc"
# The host's systemd knows these processes by other ids.
cgroup_manager = "cgroupfs"
events_logger = "file"
END

# Podman sees the host's images, and keeps its containers, volumes and networks in memory.
if [[ $1 == --own-containers ]]; then
  shift
  cat >>"$CONTAINERS_CONF" <<END
tmp_dir = "$scratch/libpod"
lock_type = "file"

[network]
network_config_dir = "$scratch/networks"
END
  export CONTAINERS_STORAGE_CONF=$scratch/storage.conf
  cat >"$CONTAINERS_STORAGE_CONF" <<END
[storage]
driver = "overlay"
graphroot = "$scratch/storage"
runroot = "$scratch/run"

[storage.options]
additionalimagestores = ["$hosts_images"]
END
  for folder in /run/netns /run/runc /var/lib/cni; do
    mkdir -p "$folder"
    mount -t tmpfs tmpfs "$folder"
  done
fi

# Not through exec, since the first process must reap orphans. Ctrl-C is for the command, which cleans up.
trap : INT
"$@"
