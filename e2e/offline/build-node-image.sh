#!/usr/bin/env bash
# Assembles a kind node image from Debian's and conda-forge's packages, for hosts that can pull no image.
# Usage: build-node-image.sh TAG CACHE_FOLDER
set -euo pipefail
source "$(dirname "$0")/common.sh"

readonly here=$(dirname "$0") debian=$cache/node-image/debian conda=$cache/node-image/conda
readonly kubernetes=1.34.3

require micromamba
install_debian "$debian" systemd,dbus,containerd,runc,containernetworking-plugins,iptables,iproute2,conntrack,procps,busybox-static
if [[ ! -e $conda.done ]]; then
  rm -rf "$conda"
  micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$conda" \
    kubernetes-{server,node,client}=$kubernetes etcd=3.4.16 coredns=1.8.4
  touch "$conda.done"
fi

readonly work=$(mktemp -d -p "$cache")
trap 'rm -rf "$work"' EXIT

# Packs a folder as an image in the form of `docker save`. Usage: pack NAME FOLDER ENTRYPOINT_JSON
pack() {
  local -r name=$1 folder=$2 entrypoint=$3 archive=$work/archive-$1
  mkdir "$archive"
  tar -C "$folder" -cf "$archive/layer.tar" .
  local -r digest=$(sha256sum "$archive/layer.tar" | cut -d' ' -f1)
  printf '{"os":"linux","architecture":"%s","config":{"Entrypoint":%s,"Env":["PATH=/usr/local/bin:/usr/sbin"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(chroot "$debian" dpkg --print-architecture)" "$entrypoint" "$digest" >"$archive/config.json"
  printf '[{"Config":"config.json","RepoTags":["localhost/%s:offline"],"Layers":["layer.tar"]}]' "$name" >"$archive/manifest.json"
  tar -C "$archive" -cf "$work/node/kind/images/$name.tar" manifest.json config.json layer.tar
}

cp -al "$debian" "$work/node"
cp -r --remove-destination "$here/node/." "$work/node"
cp "$conda"/bin/{kubeadm,kubelet,kubectl} "$work/node/usr/local/bin"
mkdir -p "$work/node/kind/images"
echo "v$kubernetes" >"$work/node/kind/version"
systemd=$work/node/etc/systemd/system
ln -s ../kubelet.service "$systemd/multi-user.target.wants/kubelet.service"
# A privileged container shares the host's kernel, whose settings these would change.
# It sees the host's disks and terminals too.
for unit in systemd-{binfmt,sysctl,modules-load,pstore,logind}.service e2scrub_reap.service {getty,timers}.target; do
  ln -sf /dev/null "$systemd/$unit"
done

mkdir "$work/pause"
cp "$debian/bin/busybox" "$work/pause"
pack pause "$work/pause" '["/busybox","sleep","2147483647"]'

# One image stands in for all that kubeadm runs. Only CoreDNS' pod relies on the entrypoint.
system=$work/system
mkdir -p "$system"/usr/{local/bin,sbin,lib}
cp "$conda"/bin/{kube-apiserver,kube-controller-manager,kube-scheduler,kube-proxy,etcd,coredns} "$system/usr/local/bin"
cp "$debian/bin/busybox" "$here/Corefile" "$system"
find "$debian/usr/lib" -maxdepth 1 \( -name "*-linux-gnu" -o -name "ld-*" \) -exec cp -al {} "$system/usr/lib" \;
ln -s usr/lib "$system/lib"
[[ ! -d $debian/usr/lib64 ]] || cp -a "$debian/usr/lib64" "$system/lib64"
cp "$debian/usr/sbin/xtables-nft-multi" "$system/usr/sbin"
for name in ip{,6}tables{,-save,-restore}; do
  ln -s xtables-nft-multi "$system/usr/sbin/$name"
done
pack system "$system" '["/busybox","sh","-c","exec coredns -conf /Corefile"]'

# An internal network publishes no port. With this label kind asks Docker for none, and `use_the_nodes_address`
# in kind.rs then rewrites the kubeconfig.
import_image "$work/node" \
  --change 'ENTRYPOINT ["/usr/local/bin/boot"]' \
  --change 'ENV container=docker' \
  --change 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin' \
  --change 'LABEL desktop.docker.io/ports/6443/tcp=127.0.0.1:1'
