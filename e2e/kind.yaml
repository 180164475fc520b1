# The cluster for kind's published node image.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    scheduler:
      # The 1.34 scheduler can miss a new PersistentVolume, and by default retries the pod only after five minutes.
      extraArgs: {pod-max-in-unschedulable-pods-duration: 1s}
