# Replace IMAGE_REPOSITORY, and put the provider's file in the Secret bellows-cloud under the key cloud-config.
image: {repository: IMAGE_REPOSITORY}
cloudProvider: externalgrpc
cloudConfigSecret: bellows-cloud
