# The cluster for the image of build-node-image.sh.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  # There is one real node, and its image configures the pod network.
  disableDefaultCNI: true
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    etcd:
      local:
        # kubeadm chooses etcd's flags by this tag.
        imageTag: 3.4.16-0
        extraArgs: {unsafe-no-fsync: "true"}
    scheduler:
      # The 1.34 scheduler can miss a new PersistentVolume, and by default retries the pod only after five minutes.
      extraArgs: {pod-max-in-unschedulable-pods-duration: 1s}
  - |
    kind: InitConfiguration
    patches: {directory: /kind/patches}
  - |
    kind: KubeletConfiguration
    cgroupRoot: /
