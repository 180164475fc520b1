# Written by `cargo xtask manifests`.
# Replace IMAGE_REPOSITORY and GROUP_NAME, and put the provider's file in the Secret bellows-cloud under the key cloud-config.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "bellows"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: bellows
    app.kubernetes.io/name: bellows
    app.kubernetes.io/version: 0.1.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: "bellows"
      app.kubernetes.io/instance: "bellows"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "bellows"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: bellows
    app.kubernetes.io/name: bellows
    app.kubernetes.io/version: 0.1.0
automountServiceAccountToken: true
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "bellows"
  labels:
    app.kubernetes.io/instance: bellows
    app.kubernetes.io/name: bellows
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumeclaims, persistentvolumes, replicationcontrollers, limitranges, services]
    verbs: [list, watch]
  - {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [workloads, podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates, devicetaintrules]
    verbs: [list, watch]
  - {apiGroups: [""], resources: [nodes], verbs: [get, update]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "bellows"
  labels:
    app.kubernetes.io/instance: bellows
    app.kubernetes.io/name: bellows
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "bellows"}
subjects:
  - {kind: ServiceAccount, name: "bellows", namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "bellows"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: bellows
    app.kubernetes.io/name: bellows
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["cluster-autoscaler-status"]
    verbs: [get, update]
  # Kubernetes cannot limit create to a name.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["cluster-autoscaler"]
    verbs: [get, update]
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "bellows"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: bellows
    app.kubernetes.io/name: bellows
    app.kubernetes.io/version: 0.1.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "bellows"}
subjects:
  - {kind: ServiceAccount, name: "bellows", namespace: "kube-system"}
---
apiVersion: v1
kind: Service
metadata:
  name: "bellows"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: metrics
    app.kubernetes.io/instance: bellows
    app.kubernetes.io/name: bellows
    app.kubernetes.io/version: 0.1.0
spec:
  type: ClusterIP
  # A replica's metrics matter most while it is not ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: "bellows"
    app.kubernetes.io/instance: "bellows"
  ports:
    - {name: "http", port: 8085, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "bellows"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: bellows
    app.kubernetes.io/name: bellows
    app.kubernetes.io/version: 0.1.0
spec:
  replicas: 2
  revisionHistoryLimit: 10
  strategy:
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/instance: bellows
      app.kubernetes.io/name: bellows
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: bellows
        app.kubernetes.io/name: bellows
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: "bellows"
      priorityClassName: "system-cluster-critical"
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/instance: bellows
                  app.kubernetes.io/name: bellows
              topologyKey: kubernetes.io/hostname
            weight: 100
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/instance: bellows
              app.kubernetes.io/name: bellows
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
      dnsPolicy: ClusterFirst
      containers:
        - name: bellows
          image: "IMAGE_REPOSITORY:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - --cloud-provider=grpc
            - --namespace=kube-system
            - --address=:8085
            - --cloud-config=/etc/bellows/cloud/cloud-config
            - --nodes=0:10:true/GROUP_NAME
            - --node-autoprovisioning-enabled=true
          ports:
            - {name: http, containerPort: 8085}
          livenessProbe:
            failureThreshold: 6
            httpGet:
              path: /health-check
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            failureThreshold: 3
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - mountPath: /etc/bellows/cloud
              name: bellows-cloud
              readOnly: true
      volumes:
        - name: bellows-cloud
          secret:
            secretName: bellows-cloud
