# Replace IMAGE_REPOSITORY and GROUP_NAME, and put the provider's file in the Secret bellows-cloud under the key cloud-config.
image: {repository: IMAGE_REPOSITORY}
cloudProvider: grpc
cloudConfigSecret: bellows-cloud
autoscalingGroups:
  - {name: true/GROUP_NAME, minSize: 0, maxSize: 10}
# Without this, a server that has no saved state creates no group.
extraArgs: {node-autoprovisioning-enabled: true}
