# The pods that kinds make, besides Kubernetes' own workloads. Each entry has the form of `workloadKinds` in --config,
# which docs/workload-kinds.md describes.

# --- Jobs on a schedule, autoscalers and rollouts

# One run, besides any that is under way.
- kinds: [CronJob.batch]
  pods:
    - replicas:
        $min: ["${spec.jobTemplate.spec.parallelism | 1}", "${spec.jobTemplate.spec.completions}"]
      suspended: ${spec.suspend}
      template: ${spec.jobTemplate.spec.template}

- kinds: [HorizontalPodAutoscaler.autoscaling]
  pods: []
  scales:
    kind: ${spec.scaleTargetRef.kind}
    name: ${spec.scaleTargetRef.name}
    min: ${spec.minReplicas | 1}
    max: ${spec.maxReplicas}
    pausesAtZero: true

- kinds: [ScaledObject.keda.sh]
  pods: []
  scales:
    kind: ${spec.scaleTargetRef.kind | 'Deployment'}
    name: ${spec.scaleTargetRef.name}
    min: ${metadata.annotations[autoscaling.keda.sh/paused-replicas] | spec.minReplicaCount}
    max: ${metadata.annotations[autoscaling.keda.sh/paused-replicas] | spec.maxReplicaCount | 100}

- kinds: [ScaledJob.keda.sh]
  pods:
    - replicas: ${spec.minReplicaCount | 0}
      podsPerReplica:
        $min: ["${spec.jobTargetRef.parallelism | 1}", "${spec.jobTargetRef.completions}"]
      template: ${spec.jobTargetRef.template}

- kinds: [Rollout.argoproj.io]
  related: {kind: "${spec.workloadRef.kind}", name: "${spec.workloadRef.name}"}
  pods:
    - when: ${related | spec.template}
      selector:
        - ${spec.selector.matchLabels | related.spec.selector.matchLabels | spec.template.metadata.labels}
        - {rollouts-pod-template-hash: "*"}
      replicas: ${spec.replicas | running | 1}
      template: ${related.spec.template | spec.template}
  scales:
    when: {$if: "${spec.workloadRef.scaleDown}", in: [onsuccess, progressively]}
    kind: ${spec.workloadRef.kind}
    name: ${spec.workloadRef.name}
    max: 0
  leavesOut:
    - $if: ${related | spec.template}
      then: null
      else: it has no template, and the workload that its workloadRef names is not among the manifests

# --- Training and batch

- kinds:
    - PyTorchJob.kubeflow.org
    - TFJob.kubeflow.org
    - MPIJob.kubeflow.org
    - XGBoostJob.kubeflow.org
    - PaddleJob.kubeflow.org
    - JAXJob.kubeflow.org
  pods:
    - forEach:
        $first:
          - ${spec.pytorchReplicaSpecs | spec.tfReplicaSpecs | spec.mpiReplicaSpecs}
          - ${spec.xgbReplicaSpecs | spec.paddleReplicaSpecs | spec.jaxReplicaSpecs}
      name: {$lowercase: "${metadata.name}-${key}"}
      selector:
        training.kubeflow.org/job-name: ${metadata.name}
        training.kubeflow.org/replica-type: {$lowercase: "${key}"}
      replicas: ${item.replicas | 1}
      suspended: ${spec.runPolicy.suspend}
      template: ${item.template}

- kinds: [RayCluster.ray.io]
  pods:
    - &ray-head
      forEach: ["${spec.rayClusterSpec | spec.rayClusterConfig | spec}"]
      # A job with a selector runs on a cluster that exists.
      when: {$if: "${spec.clusterSelector[ray.io/cluster]}", then: false, else: true}
      name: ${metadata.name}-head
      selector: {ray.io/cluster: "${metadata.name}", ray.io/node-type: head}
      suspended: ${spec.suspend}
      template:
        - ${item.headGroupSpec.template}
        - $if: ${item.enableInTreeAutoscaling}
          then:
            spec:
              containers:
                - name: autoscaler
                  resources: {$first: ["${item.autoscalerOptions.resources}", {requests: {cpu: 500m, memory: 512Mi}}]}
    - &ray-workers
      forEach: ${spec.rayClusterSpec.workerGroupSpecs | spec.rayClusterConfig.workerGroupSpecs | spec.workerGroupSpecs}
      name: ${metadata.name}-${item.groupName}-worker
      selector: {ray.io/cluster: "${metadata.name}", ray.io/group: "${item.groupName}"}
      replicas:
        $min: [{$max: ["${item.replicas | 0}", "${item.minReplicas}"]}, "${item.maxReplicas}"]
      podsPerReplica: ${item.numOfHosts | 1}
      suspended: {$if: ["${spec.suspend}", "${item.suspend}"], in: [true]}
      template: ${item.template}

# The clusters of these two have generated names, so each counts as a new one beside any that runs, as in an upgrade.
- kinds: [RayService.ray.io]
  pods:
    - {<<: *ray-head, selector: null}
    - {<<: *ray-workers, selector: null}

- kinds: [RayJob.ray.io]
  pods:
    - {<<: *ray-head, selector: null}
    - {<<: *ray-workers, selector: null}
    - when: {$if: "${spec.submissionMode | 'K8sJobMode'}", in: [K8sJobMode]}
      name: ${metadata.name}-submitter
      suspended: ${spec.suspend}
      template:
        $first:
          - ${spec.submitterPodTemplate}
          - spec: {containers: [{name: submitter, resources: {requests: {cpu: 500m, memory: 200Mi}}}]}

- kinds: [JobSet.jobset.x-k8s.io]
  pods:
    - forEach: ${spec.replicatedJobs}
      name: ${metadata.name}-${item.name}
      selector:
        jobset.sigs.k8s.io/jobset-name: ${metadata.name}
        jobset.sigs.k8s.io/replicatedjob-name: ${item.name}
      replicas: ${item.replicas | 1}
      podsPerReplica:
        $min: ["${item.template.spec.parallelism | 1}", "${item.template.spec.completions}"]
      suspended: ${spec.suspend}
      template: ${item.template.spec.template}
  leavesOut:
    - {$if: "${spec.volumeClaimPolicies.0}", then: its volumeClaimPolicies are not simulated}
    - $if: ${metadata.annotations[alpha.jobset.sigs.k8s.io/exclusive-topology]}
      then: its exclusive topology is not simulated

- kinds: [LeaderWorkerSet.leaderworkerset.x-k8s.io]
  pods:
    - name: ${metadata.name}-leader
      selector: {leaderworkerset.sigs.k8s.io/name: "${metadata.name}", leaderworkerset.sigs.k8s.io/worker-index: "0"}
      replicas: ${spec.replicas | 1}
      template: ${spec.leaderWorkerTemplate.leaderTemplate | spec.leaderWorkerTemplate.workerTemplate}
      claims:
        - &group-claims
          forEach: ${spec.leaderWorkerTemplate.volumeClaimTemplates}
          name: ${item.metadata.name}-${pod}
          spec: ${item.spec}
    # The leaders are taken already, so this selector finds only the workers.
    - name: ${metadata.name}-worker
      selector: {leaderworkerset.sigs.k8s.io/name: "${metadata.name}"}
      replicas: ${spec.replicas | 1}
      podsPerReplica: {$sum: ["${spec.leaderWorkerTemplate.size | 1}", -1]}
      template: ${spec.leaderWorkerTemplate.workerTemplate}
      claims: [*group-claims]
  leavesOut:
    - $if: ${metadata.annotations[leaderworkerset.sigs.k8s.io/exclusive-topology]}
      then: its exclusive topology is not simulated

- kinds: [Job.batch.volcano.sh]
  gang: ${spec.minAvailable | 'all'}
  pods:
    - forEach: ${spec.tasks}
      name: ${metadata.name}-${item.name | key}
      selector: {volcano.sh/job-name: "${metadata.name}", volcano.sh/task-spec: "${item.name | key}"}
      replicas: ${item.replicas | 0}
      template:
        - spec: {schedulerName: "${spec.schedulerName | 'volcano'}", priorityClassName: "${spec.priorityClassName}"}
        - ${item.template}
      claims:
        - forEach: ${spec.volumes}
          when: ${item.volumeClaimName | item.volumeClaim}
          name: {$first: ["${item.volumeClaimName}", "${metadata.name}-volume-${key}"]}
          spec: ${item.volumeClaim}

- kinds: [SparkApplication.sparkoperator.k8s.io]
  pods:
    - forEach:
        - role: driver
          spec: ${spec.driver}
          count: 1
          cpu:
            $first:
              - ${spec.driver.coreRequest | spec.sparkConf[spark.kubernetes.driver.request.cores]}
              - ${spec.driver.cores | spec.sparkConf[spark.driver.cores] | 1}
          heap: {$jvmBytes: "${spec.driver.memory | spec.sparkConf[spark.driver.memory] | '1g'}"}
          overhead: {$jvmBytes: "${spec.driver.memoryOverhead | spec.sparkConf[spark.driver.memoryOverhead]}"}
          factor: ${spec.sparkConf[spark.driver.memoryOverheadFactor]}
        - role: executor
          spec: ${spec.executor}
          count:
            $if: ${spec.dynamicAllocation.enabled | spec.sparkConf[spark.dynamicAllocation.enabled]}
            then:
              $max:
                - ${spec.executor.instances | spec.sparkConf[spark.executor.instances] | 0}
                - ${spec.dynamicAllocation.initialExecutors | spec.sparkConf[spark.dynamicAllocation.initialExecutors]}
                - ${spec.dynamicAllocation.minExecutors | spec.sparkConf[spark.dynamicAllocation.minExecutors]}
            else: ${spec.executor.instances | spec.sparkConf[spark.executor.instances] | 2}
          cpu:
            $first:
              - ${spec.executor.coreRequest | spec.sparkConf[spark.kubernetes.executor.request.cores]}
              - ${spec.executor.cores | spec.sparkConf[spark.executor.cores] | 1}
          heap: {$jvmBytes: "${spec.executor.memory | spec.sparkConf[spark.executor.memory] | '1g'}"}
          overhead: {$jvmBytes: "${spec.executor.memoryOverhead | spec.sparkConf[spark.executor.memoryOverhead]}"}
          factor: ${spec.sparkConf[spark.executor.memoryOverheadFactor]}
          offHeap:
            - $if: ${spec.type}
              in: [Python]
              then: {$jvmBytes: "${spec.sparkConf[spark.executor.pyspark.memory]}"}
            # Unlike the others, this size is in bytes if it has no unit.
            - $if: ${spec.sparkConf[spark.memory.offHeap.enabled]}
              then: {$jvmBytes: "${spec.sparkConf[spark.memory.offHeap.size]}b"}
      name: ${metadata.name}-${item.role}
      selector: {sparkoperator.k8s.io/app-name: "${metadata.name}", spark-role: "${item.role}"}
      replicas: ${item.count}
      suspended: ${spec.suspend}
      template:
        - ${item.spec.template}
        - spec: {nodeSelector: "${spec.nodeSelector}"}
        - metadata: {labels: "${item.spec.labels}", annotations: "${item.spec.annotations}"}
          spec:
            nodeSelector: ${item.spec.nodeSelector}
            affinity: ${item.spec.affinity}
            tolerations: ${item.spec.tolerations}
            priorityClassName: ${item.spec.priorityClassName}
            schedulerName: ${item.spec.schedulerName | spec.batchScheduler}
            volumes: ${spec.volumes}
            initContainers: ${item.spec.initContainers}
            containers:
              - name: spark-kubernetes-${item.role}
                resources:
                  limits: {"${item.spec.gpu.name}": "${item.spec.gpu.quantity}"}
                  requests:
                    cpu: ${item.cpu}
                    memory:
                      $sum:
                        - ${item.heap}
                        - ${item.offHeap}
                        - $first:
                            - ${item.overhead}
                            - $max:
                                - {$jvmBytes: 384m}
                                - $product:
                                    - ${item.heap}
                                    - $first:
                                        - ${item.factor | spec.memoryOverheadFactor}
                                        - ${spec.sparkConf[spark.kubernetes.memoryOverheadFactor]}
                                        - {$if: "${spec.type}", in: [Python, R], then: 0.4, else: 0.1}
              - ${item.spec.sidecars}

# --- Strimzi

- kinds: [Kafka.kafka.strimzi.io]
  pods:
    - forEach:
        # With node pools, the brokers are those of the KafkaNodePools.
        - $if: ${metadata.annotations[strimzi.io/node-pools]}
          in: [enabled]
          then: null
          else: {name: kafka, spec: "${spec.kafka}", replicas: "${spec.kafka.replicas}"}
        - {name: zookeeper, spec: "${spec.zookeeper}", replicas: "${spec.zookeeper.replicas}"}
        - {name: cruise-control, spec: "${spec.cruiseControl}", replicas: {$if: "${spec.cruiseControl}", then: 1}}
        - {name: kafka-exporter, spec: "${spec.kafkaExporter}", replicas: {$if: "${spec.kafkaExporter}", then: 1}}
        - name: entity-operator
          spec: ${spec.entityOperator}
          replicas: {$if: "${spec.entityOperator.topicOperator | spec.entityOperator.userOperator}", then: 1}
      when: ${item.replicas}
      name: ${metadata.name}-${item.name}
      selector: {strimzi.io/cluster: "${metadata.name}", strimzi.io/name: "${metadata.name}-${item.name}"}
      replicas: ${item.replicas}
      template:
        - {metadata: "${item.spec.template.pod.metadata}", spec: "${item.spec.template.pod}"}
        - metadata: {labels: {strimzi.io/kind: Kafka}}
          spec:
            containers:
              - {name: "${item.name}", resources: "${item.spec.resources | item.spec.topicOperator.resources}"}
              - $if: ${item.spec.userOperator}
                then: {name: user-operator, resources: "${item.spec.userOperator.resources}"}
      claims:
        - &kafka-claims
          forEach: ["${item.spec.storage | spec.storage}", "${item.spec.storage.volumes | spec.storage.volumes}"]
          when: {$if: "${item.type}", in: [persistent-claim]}
          # The first item is the storage itself, and the others are the volumes of a JBOD.
          name: {$if: "${key}", in: [0], then: "data-${pod}", else: "data-${item.id}-${pod}"}
          spec:
            storageClassName: ${item.class}
            accessModes: [ReadWriteOnce]
            selector: {$if: "${item.selector}", then: {matchLabels: "${item.selector}"}}
            resources: {requests: {storage: "${item.size}"}}

- kinds: [KafkaNodePool.kafka.strimzi.io]
  related: {kind: Kafka, name: "${metadata.labels[strimzi.io/cluster]}"}
  pods:
    - name: ${metadata.labels[strimzi.io/cluster]}-${metadata.name}
      selector:
        strimzi.io/cluster: ${metadata.labels[strimzi.io/cluster]}
        strimzi.io/pool-name: ${metadata.name}
      replicas: ${spec.replicas}
      template:
        - metadata: ${spec.template.pod.metadata | related.spec.kafka.template.pod.metadata}
          spec: ${spec.template.pod | related.spec.kafka.template.pod}
        - metadata:
            labels:
              strimzi.io/kind: Kafka
              strimzi.io/name: ${metadata.labels[strimzi.io/cluster]}-kafka
              strimzi.io/broker-role: {$if: "${spec.roles}", in: [broker], then: "true", else: "false"}
              strimzi.io/controller-role: {$if: "${spec.roles}", in: [controller], then: "true", else: "false"}
          spec: {containers: [{name: kafka, resources: "${spec.resources | related.spec.kafka.resources}"}]}
      claims: [*kafka-claims]
  leavesOut:
    - $if: ${spec.template.pod | related}
      then: null
      else: it takes its placement rules from its Kafka, which is not among the manifests

- kinds: [KafkaConnect.kafka.strimzi.io]
  pods:
    - &kafka-client
      forEach: [{name: connect, replicas: 3}]
      name: ${metadata.name}-${item.name}
      selector: {strimzi.io/cluster: "${metadata.name}", strimzi.io/name: "${metadata.name}-${item.name}"}
      replicas: ${spec.replicas | item.replicas}
      template:
        - {metadata: "${spec.template.pod.metadata}", spec: "${spec.template.pod}"}
        - spec: {containers: [{name: "${item.name}", resources: "${spec.resources}"}]}

- kinds: [KafkaMirrorMaker2.kafka.strimzi.io]
  pods: [{<<: *kafka-client, forEach: [{name: mirrormaker2, replicas: 3}]}]

- kinds: [KafkaBridge.kafka.strimzi.io]
  pods: [{<<: *kafka-client, forEach: [{name: bridge, replicas: 1}]}]

# --- CloudNativePG

- kinds: [Cluster.postgresql.cnpg.io]
  pods:
    - firstOrdinal: 1
      selector: &postgres-instances {cnpg.io/cluster: "${metadata.name}", cnpg.io/podRole: instance}
      replicas: ${spec.instances | 1}
      template:
        - metadata: ${spec.inheritedMetadata}
          spec:
            containers: [{name: postgres, resources: "${spec.resources}"}]
            nodeSelector: ${spec.affinity.nodeSelector}
            tolerations: ${spec.affinity.tolerations}
            topologySpreadConstraints: ${spec.topologySpreadConstraints}
            priorityClassName: ${spec.priorityClassName}
            schedulerName: ${spec.schedulerName}
            volumes:
              - $if: ${spec.ephemeralVolumeSource}
                then: {name: scratch-data, ephemeral: "${spec.ephemeralVolumeSource}"}
            affinity:
              nodeAffinity: ${spec.affinity.nodeAffinity}
              podAffinity: ${spec.affinity.additionalPodAffinity}
              podAntiAffinity: ${spec.affinity.additionalPodAntiAffinity}
        - $if: {$if: "${spec.affinity.enablePodAntiAffinity | 'true'}", then: "${spec.affinity.podAntiAffinityType}"}
          in: [required]
          then:
            spec:
              affinity:
                podAntiAffinity:
                  requiredDuringSchedulingIgnoredDuringExecution:
                    - topologyKey: ${spec.affinity.topologyKey | 'kubernetes.io/hostname'}
                      labelSelector: {matchLabels: *postgres-instances}
      claims:
        - forEach: [{suffix: "", storage: "${spec.storage}"}, {suffix: -wal, storage: "${spec.walStorage}"}]
          when: ${item.storage}
          name: ${pod}${item.suffix}
          spec: &postgres-claim
            - ${item.storage.pvcTemplate}
            - storageClassName: ${item.storage.storageClass}
              accessModes: {$if: "${item.storage.pvcTemplate.accessModes}", then: null, else: [ReadWriteOnce]}
              resources: {requests: {storage: "${item.storage.size}"}}
        - {forEach: "${spec.tablespaces}", name: "${pod}-tbs-${item.name}", spec: *postgres-claim}

- kinds: [Pooler.postgresql.cnpg.io]
  pods:
    - selector: {cnpg.io/poolerName: "${metadata.name}"}
      replicas: ${spec.instances | 1}
      template: [{spec: {containers: [{name: pgbouncer}]}}, "${spec.template}"]

# --- The Prometheus Operator

- kinds: [Prometheus.monitoring.coreos.com]
  pods:
    - &monitoring-server
      forEach: [{app: prometheus, prefix: prometheus, container: prometheus, volume: db}]
      name: ${item.prefix}-${metadata.name}
      selector: {app.kubernetes.io/name: "${item.app}", app.kubernetes.io/instance: "${metadata.name}"}
      replicas: ${spec.replicas | 1}
      podsPerReplica: {$max: ["${spec.shards}", 1]}
      template:
        - spec:
            containers:
              - {name: "${item.container}", resources: {requests: {memory: "${item.defaultMemory}"}}}
              - {name: config-reloader, resources: {requests: {cpu: 10m, memory: 50Mi}}}
              - {$if: "${spec.thanos}", then: {name: thanos-sidecar, resources: "${spec.thanos.resources}"}}
        - metadata: ${spec.podMetadata}
          spec: {containers: [{name: "${item.container}", resources: "${spec.resources}"}]}
        - metadata: {labels: {"${item.app}": "${metadata.name}"}}
          spec:
            containers: ${spec.containers}
            initContainers: ${spec.initContainers}
            nodeSelector: ${spec.nodeSelector}
            affinity: ${spec.affinity}
            tolerations: ${spec.tolerations}
            topologySpreadConstraints: ${spec.topologySpreadConstraints}
            priorityClassName: ${spec.priorityClassName}
            volumes:
              - ${spec.volumes}
              - {$if: "${spec.storage.ephemeral}", then: {name: storage, ephemeral: "${spec.storage.ephemeral}"}}
      claims:
        - when:
            $if: ${spec.storage.emptyDir | spec.storage.ephemeral}
            then: false
            else: ${spec.storage.volumeClaimTemplate}
          name:
            $first:
              - ${spec.storage.volumeClaimTemplate.metadata.name}-${pod}
              - ${item.prefix}-${metadata.name}-${item.volume}-${pod}
          spec:
            - ${spec.storage.volumeClaimTemplate.spec}
            - accessModes:
                {$if: "${spec.storage.volumeClaimTemplate.spec.accessModes}", then: null, else: [ReadWriteOnce]}

- kinds: [PrometheusAgent.monitoring.coreos.com]
  pods:
    - <<: *monitoring-server
      forEach: [{app: prometheus-agent, prefix: prom-agent, container: prometheus, volume: db}]
      when: {$if: "${spec.mode | 'StatefulSet'}", in: [StatefulSet]}
  leavesOut:
    - {$if: "${spec.mode}", in: [DaemonSet], then: its DaemonSet is not simulated}

- kinds: [Alertmanager.monitoring.coreos.com]
  pods:
    - <<: *monitoring-server
      forEach: [{app: alertmanager, prefix: alertmanager, container: alertmanager, volume: db, defaultMemory: 200Mi}]

- kinds: [ThanosRuler.monitoring.coreos.com]
  pods:
    - <<: *monitoring-server
      forEach: [{app: thanos-ruler, prefix: thanos-ruler, container: thanos-ruler, volume: data, defaultMemory: 200Mi}]

# --- GitHub Actions runners

- kinds: [AutoscalingRunnerSet.actions.github.com]
  pods:
    - name: ${metadata.name}-runner
      selector: {actions.github.com/scale-set-name: "${metadata.name}", app.kubernetes.io/component: runner}
      replicas:
        $min: [{$max: ["${running}", "${spec.minRunners | 0}"]}, "${spec.maxRunners}"]
      template: ${spec.template}

- kinds: [RunnerDeployment.actions.summerwind.dev]
  pods:
    - forEach: ["${spec.template.spec}"]
      selector: {runner-deployment-name: "${metadata.name}"}
      replicas: ${spec.replicas | running | 1}
      template:
        - spec:
            containers:
              - {name: runner, resources: "${item.resources}"}
              - {name: docker, resources: "${item.dockerdContainerResources}"}
              - ${item.sidecarContainers}
        - metadata: ${spec.template.metadata}
          spec:
            containers: ${item.containers}
            initContainers: ${item.initContainers}
            nodeSelector: ${item.nodeSelector}
            affinity: ${item.affinity}
            tolerations: ${item.tolerations}
            topologySpreadConstraints: ${item.topologySpreadConstraints}
            priorityClassName: ${item.priorityClassName}
            runtimeClassName: ${item.runtimeClassName}
            volumes:
              - ${item.volumes}
              - $if: ${item.workVolumeClaimTemplate}
                then: {name: work, ephemeral: {volumeClaimTemplate: {spec: "${item.workVolumeClaimTemplate}"}}}

- kinds: [RunnerSet.actions.summerwind.dev]
  pods:
    - selector: {runnerset-name: "${metadata.name}"}
      replicas: ${spec.replicas | running | 1}
      template:
        - spec:
            containers: [{name: runner}]
            volumes:
              - $if: ${spec.workVolumeClaimTemplate}
                then: {name: work, ephemeral: {volumeClaimTemplate: {spec: "${spec.workVolumeClaimTemplate}"}}}
        - ${spec.template}
      claims:
        - {forEach: "${spec.volumeClaimTemplates}", name: "${item.metadata.name}-${pod}", spec: "${item.spec}"}

- kinds: [HorizontalRunnerAutoscaler.actions.summerwind.dev]
  pods: []
  scales:
    kind: ${spec.scaleTargetRef.kind | 'RunnerDeployment'}
    name: ${spec.scaleTargetRef.name}
    min: ${spec.minReplicas}
    max: ${spec.maxReplicas}

# --- Kinds that make no pods

- pods: []
  kinds:
    - Endpoints
    - Event
    - Secret
    - ServiceAccount
    - APIService.apiregistration.k8s.io
    - CustomResourceDefinition.apiextensions.k8s.io
    - EndpointSlice.discovery.k8s.io
    - Lease.coordination.k8s.io
    - PodDisruptionBudget.policy
    - PodSecurityPolicy.policy
    - PriorityClass.scheduling.k8s.io
    - Ingress.networking.k8s.io
    - IngressClass.networking.k8s.io
    - NetworkPolicy.networking.k8s.io
    - ClusterRole.rbac.authorization.k8s.io
    - ClusterRoleBinding.rbac.authorization.k8s.io
    - Role.rbac.authorization.k8s.io
    - RoleBinding.rbac.authorization.k8s.io
    - VolumeAttributesClass.storage.k8s.io
    - "*.admissionregistration.k8s.io"
    - "*.certificates.k8s.io"
    - "*.flowcontrol.apiserver.k8s.io"
    - "*.resource.k8s.io"
    - "*.snapshot.storage.k8s.io"
    - VerticalPodAutoscaler.autoscaling.k8s.io
    # A Gateway is not here, since some implementations start a proxy for each.
    - "*Route.gateway.networking.k8s.io"
    - BackendTLSPolicy.gateway.networking.k8s.io
    - GatewayClass.gateway.networking.k8s.io
    - ReferenceGrant.gateway.networking.k8s.io
    - AlertmanagerConfig.monitoring.coreos.com
    - PodMonitor.monitoring.coreos.com
    - Probe.monitoring.coreos.com
    - PrometheusRule.monitoring.coreos.com
    - ScrapeConfig.monitoring.coreos.com
    - ServiceMonitor.monitoring.coreos.com
    - KafkaConnector.kafka.strimzi.io
    - KafkaRebalance.kafka.strimzi.io
    - KafkaTopic.kafka.strimzi.io
    - KafkaUser.kafka.strimzi.io
    - "*Backup.postgresql.cnpg.io"
    - "*ImageCatalog.postgresql.cnpg.io"
    - Database.postgresql.cnpg.io
    - DatabaseRole.postgresql.cnpg.io
    - Publication.postgresql.cnpg.io
    - Subscription.postgresql.cnpg.io
    - "*TriggerAuthentication.keda.sh"
    - "*Template.argoproj.io"
    - "*Queue.kueue.x-k8s.io"
    - ResourceFlavor.kueue.x-k8s.io
    - "*.scheduling.volcano.sh"
    - "*.cert-manager.io"
    - "*.external-secrets.io"
    - SealedSecret.bitnami.com
    - SecretProviderClass.secrets-store.csi.x-k8s.io
    - "*.networking.istio.io"
    - "*.security.istio.io"
    - "*.traefik.io"
    - "*NetworkPolicy.cilium.io"
    - "*.elbv2.k8s.aws"
