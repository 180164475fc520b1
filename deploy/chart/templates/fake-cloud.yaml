{{- if include "bellows.servesFakeCloud" . }}
{{- $name := print (include "bellows.fullname" .) "-fake-cloud" }}
{{- $metadata := include "bellows.metadata" (dict "root" . "name" $name) }}
{{- $file := toYaml (pick .Values.fakeCloud "nodeGroups") }}
---
apiVersion: v1
kind: ServiceAccount
{{ $metadata }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "bellows.metadata" (dict "root" . "name" $name "global" true) }}
# It simulates the kubelet, the CSI and device drivers and the volume provisioners of its nodes.
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch, create, delete]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, csistoragecapacities], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch, create, delete]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [create]}
---
{{ include "bellows.binding" (dict "root" . "name" $name "global" true "account" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "bellows.metadata" (dict "root" . "name" $name "namespace" "kube-node-lease") }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch, delete]}
---
{{ include "bellows.binding" (dict "root" . "name" $name "namespace" "kube-node-lease" "account" $name) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
{{ $metadata }}
data:
  cloud.yaml: | {{- $file | nindent 4 }}
---
apiVersion: v1
kind: Service
{{ $metadata }}
spec:
  # There is one pod, so its name can lead straight to it.
  clusterIP: None
  selector: {{- include "bellows.fakeCloud.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 8086, targetPort: grpc}
---
apiVersion: apps/v1
kind: Deployment
{{ $metadata }}
spec:
  replicas: 1
  # Two pods would simulate the same instances.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "bellows.fakeCloud.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "bellows.fakeCloud.selector" . | nindent 8 }}
      annotations:
        bellows.dev/files-checksum: {{ sha256sum $file | quote }}
    spec:
      serviceAccountName: {{ quote $name }}
      {{- include "bellows.podSettings" . | nindent 6 }}
      affinity: {{- include "bellows.affinity" . | nindent 8 }}
      containers:
        - name: fake-cloud
          image: {{ include "bellows.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [fake-cloud, --cloud-config=/etc/bellows/cloud.yaml, "--listen=0.0.0.0:8086"]
          ports:
            - {name: grpc, containerPort: 8086}
          readinessProbe: {tcpSocket: {port: grpc}, periodSeconds: 2}
          resources: {{- toYaml .Values.fakeCloud.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.containerSecurityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: cloud, mountPath: /etc/bellows, readOnly: true}
      volumes:
        - {name: cloud, configMap: {name: {{ quote $name }}}}
{{- end }}
