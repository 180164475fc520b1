autoDiscovery: {clusterName: prod}
autoscalingGroups: [{name: workers, minSize: 0, maxSize: 1000000}]
awsRegion: eu-west-1
awsAccessKeyID: not-a-key
awsSecretAccessKey: not-a-secret
cloudConfig: "[Global]\n"
config: {nodeGroups: [{name: workers, pricePerHour: 0.2}]}
extraArgs:
  logtostderr: true
  stderrthreshold: info
  v: 4
  expander: priority,least-waste
  balance-similar-node-groups: null
  balancing-ignore-label_1: first
  balancing-ignore-label_2: second
  max-nodes-total: 1000000
  scale-down-utilization-threshold: 0.6
  skip-nodes-with-local-storage: false
customArgs: [--scan-interval=20s]
expanderPriorities: {"10": [.*], "50": [spot-.*]}
priorityConfigMapAnnotations: {owner: platform}
image: {repository: registry.example/bellows, tag: "1", pullSecrets: [first, {name: second}]}
rbac:
  additionalRules: [{apiGroups: [""], resources: [endpoints], verbs: [get]}]
  serviceAccount:
    name: cluster-autoscaler
    annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/autoscaler"}
additionalLabels: {team: platform}
deployment: {annotations: {owner: platform}}
podDisruptionBudget: {minAvailable: 1}
resources: {limits: {memory: 1Gi}}
nodeSelector: {pool: system}
tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: spot, operator: DoesNotExist}]}]
podAnnotations: {owner: platform}
podLabels: {tier: system}
dnsConfig: {options: [{name: ndots, value: "2"}]}
extraEnv: {AWS_MAX_ATTEMPTS: 5}
extraEnvConfigMaps: {HTTPS_PROXY: {name: proxy, key: url}}
extraEnvSecrets: {AWS_SESSION_TOKEN: {key: token}}
envFromConfigMap: settings
envFromSecret: secrets
extraVolumes: [{name: socket, emptyDir: {}}]
extraVolumeMounts: [{name: socket, mountPath: /run/provider}]
initContainers:
  - {name: first, image: first, securityContext: &locked {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}
extraContainers: [{name: provider, image: provider, securityContext: *locked}]
extraObjects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}-extra"}}]
service: {servicePort: 80, portName: metrics, labels: {scraped: "true"}}
serviceMonitor:
  enabled: true
  selector: {release: prometheus}
  metricRelabelings: [{action: labeldrop, regex: dra_drivers}]
prometheusRule:
  enabled: true
  interval: 1m
  rules: [{alert: Standby, expr: 'bellows_leader{job="bellows"} == 0'}]
grafanaDashboard: {enabled: true}
