# Replace IMAGE_REPOSITORY. For a test cluster only: pods that land on the fake nodes do not run.
image: {repository: IMAGE_REPOSITORY}
cloudProvider: fake
