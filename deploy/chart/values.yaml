# Where Cluster Autoscaler's chart has a value for the same thing, the name here is the same.

# aws, grpc, externalgrpc, or fake, which adds a Deployment that creates fake nodes.
cloudProvider: aws

# Print plans and write nothing. One replica runs, with a role that can only read.
dryRun: false

# Record what planning reads, in /recording, for `bellows backtest`.
recording:
  enabled: false
  # At this size the recording loses its older half. The volume needs half as much again.
  maxSize: 256Mi
  # A PersistentVolumeClaim, so that the recording outlasts the pod. Empty means an emptyDir.
  # With more than one replica it has to be ReadWriteMany.
  claimName: ""

image:
  # No image is published. Build one and name it here.
  repository: bellows
  # The chart's appVersion, if empty.
  tag: ""
  # sha256:..., which takes precedence over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# --- Groups

autoDiscovery:
  # Manage the Auto Scaling groups that have all of the tags below.
  clusterName: ""
  # Each is a template.
  tags:
    - k8s.io/cluster-autoscaler/enabled
    - k8s.io/cluster-autoscaler/{{ .Values.autoDiscovery.clusterName }}

# Each {name, minSize, maxSize} becomes --nodes=minSize:maxSize:name.
autoscalingGroups: []

# --- The provider

awsRegion: ""
# Static keys, kept in a Secret. Prefer a role: see rbac.serviceAccount.annotations.
awsAccessKeyID: ""
awsSecretAccessKey: ""
# A Secret of your own with the keys AwsAccessKeyId and AwsSecretAccessKey.
secretKeyRefNameOverride: ""

# The file of --cloud-config, from at most one of three places:
# its content, as text or a map, which the chart keeps in a Secret,
cloudConfig: null
# or a Secret of your own that has it under the key cloud-config,
cloudConfigSecret: ""
# or a path that you mount with extraVolumes.
cloudConfigPath: ""

# The content of --config: removalBudgets, and templates and prices that override the provider's.
config: {}

# For cloudProvider=fake.
fakeCloud:
  nodeGroups:
    - name: general
      maxSize: 10
      zones: [zone-a]
      template:
        allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
      delays: {boot: 5s}
  resources:
    requests: {cpu: 50m, memory: 64Mi}

# --- Flags

# Each becomes --key=value, or --key if it is null or empty. To repeat a flag, end the keys in _1, _2.
extraArgs: {}
# Passed as they are.
customArgs: []

# Priority to a list of group name patterns, as a map or as text. Used when --expander includes priority.
expanderPriorities: {}
priorityConfigMapAnnotations: {}

# --- Permissions

rbac:
  create: true
  # Nodes are in no namespace, so this cannot be false.
  clusterScoped: true
  # Added to the ClusterRole, except in a dry run.
  additionalRules: []
  serviceAccount:
    create: true
    name: ""
    # For IAM roles for service accounts: eks.amazonaws.com/role-arn.
    annotations: {}
    automountServiceAccountToken: true

# --- The workload

nameOverride: ""
fullnameOverride: ""
# On every object.
additionalLabels: {}

# One acts, and the others wait for the Lease.
replicaCount: 2
revisionHistoryLimit: 10
updateStrategy:
  type: RollingUpdate
deployment:
  annotations: {}

# Left out in a dry run, which should preempt nothing.
priorityClassName: system-cluster-critical

# minAvailable, if set, replaces maxUnavailable. null gives no budget.
podDisruptionBudget:
  maxUnavailable: 1

# Memory grows with the cluster, so there is no limit by default.
resources:
  requests: {cpu: 100m, memory: 256Mi}

securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# The timing of each probe.
livenessProbe: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}

nodeSelector: {}
tolerations: []
# Unless these say otherwise, replicas prefer different nodes and different zones.
affinity: {}
topologySpreadConstraints: []
podAnnotations: {}
podLabels: {}
hostNetwork: false
dnsPolicy: ClusterFirst
dnsConfig: {}

# NAME: value.
extraEnv: {}
# NAME: {name, key}. The name defaults to the release's full name.
extraEnvConfigMaps: {}
extraEnvSecrets: {}
envFromConfigMap: ""
envFromSecret: ""
extraVolumes: []
extraVolumeMounts: []
initContainers: []
# Such as a gRPC provider that listens on a shared socket.
extraContainers: []
# More objects for the release. Each is a template.
extraObjects: []

# --- Monitoring

service:
  create: true
  type: ClusterIP
  servicePort: 8085
  portName: http
  annotations: {}
  labels: {}

# This and prometheusRule need the Prometheus Operator. An empty namespace is the release's.
serviceMonitor:
  enabled: false
  namespace: ""
  interval: 30s
  path: /metrics
  # Labels by which your Prometheus selects it.
  selector: {}
  annotations: {}
  # Lists. They are null here since Helm warns where a list meets the {} that Cluster Autoscaler's values have.
  relabelings: null
  metricRelabelings: null

prometheusRule:
  enabled: false
  namespace: ""
  interval: null
  additionalLabels: {}
  # The alerts of files/alerts.yaml.
  defaultRules: true
  # Your own, besides.
  rules: []

# A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}
