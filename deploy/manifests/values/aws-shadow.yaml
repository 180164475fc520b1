# Replace IMAGE_REPOSITORY, CLUSTER_NAME, THE_REGION and ROLE_ARN.
image: {repository: IMAGE_REPOSITORY}
autoDiscovery: {clusterName: CLUSTER_NAME}
awsRegion: THE_REGION
rbac:
  serviceAccount:
    annotations: {eks.amazonaws.com/role-arn: ROLE_ARN}
dryRun: true
recording: {enabled: true}
fullnameOverride: bellows-shadow
nameOverride: bellows-shadow
