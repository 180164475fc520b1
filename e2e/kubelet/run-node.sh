#!/usr/bin/env bash
# Runs containerd, a kubelet and CoreDNS, as the first process of new mount and PID namespaces.
# Usage: run-node.sh CONTROL_PLANE_FOLDER BRIDGE GATEWAY KUBELET COREDNS
set -euo pipefail

readonly folder=$1 bridge=$2 gateway=$3 kubelet=$4 coredns=$5
readonly prefix=${gateway%.*} socket=$folder/containerd.sock
[[ $$ == 1 ]] || { echo "this changes mounts, so run it under unshare" >&2; exit 1; }
cd "$folder"

# Both programs have fixed paths here, which must not be the host's.
for path in /run /var/lib /var/log; do
  mount -t tmpfs tmpfs "$path"
done
# The kubelet insists on these settings, which belong to the host. It gets copies.
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes}; do
  [[ -e /proc/sys/$setting ]] || continue
  cat "/proc/sys/$setting" >"/run/${setting##*/}"
  mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
done
mount --make-rshared /

mkdir cni pause
cat >cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "$bridge",
  "ipam": {"type": "host-local", "subnet": "$prefix.0/24", "rangeStart": "$prefix.10"}}]}
END

cat >containerd.toml <<END
version = 2
root = "$folder/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc = { address = "$socket" }

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:local"
# Lowering the score takes CAP_SYS_RESOURCE, which some hosts withhold.
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$folder/cni" }
END

cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$socket
podLogsDir: $folder/pods
volumePluginDir: $folder/volume-plugins
clusterDomain: cluster.local
clusterDNS: [$gateway]
resolvConf: ""
# It opens no port, and leaves the host's firewall, cgroups and disk alone.
enableServer: false
healthzPort: 0
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
makeIPTablesUtilChains: false
cgroupsPerQOS: false
enforceNodeAllocatable: []
oomScoreAdj: 0
failSwapOn: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 0%}
END

cat >Corefile <<END
.:53 {
    bind $gateway
    errors
    kubernetes cluster.local {
        kubeconfig $folder/kubeconfig local
        ttl 1
    }
}
END

containerd --config containerd.toml 2>containerd.log &
"$coredns" -conf Corefile >coredns.log 2>&1 &

# The image of each pod's sandbox, in the form of `docker save`.
case $(uname -m) in
  aarch64) architecture=arm64 ;;
  *) architecture=amd64 ;;
esac
busybox=$(command -v busybox)
tar -C "${busybox%/*}" -chf pause/layer.tar busybox
cat >pause/config.json <<END
{"os": "linux", "architecture": "$architecture", "config": {"Entrypoint": ["/busybox", "sleep", "2147483647"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum pause/layer.tar | cut -d' ' -f1)"]}}
END
echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:local"], "Layers": ["layer.tar"]}]' >pause/manifest.json
tar -C pause -c manifest.json config.json layer.tar |
  ctr --address "$socket" --connect-timeout 60s --namespace k8s.io images import -

"$kubelet" --config kubelet.yaml --kubeconfig kubeconfig --root-dir "$folder/kubelet" --hostname-override real --node-ip "$gateway" &
# The node is no use without all three.
wait -n
