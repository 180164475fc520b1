{{- $flags := include "bellows.flags" . | fromJson }}
{{- $account := include "bellows.serviceAccount" . }}
{{- $acts := not .Values.dryRun }}
{{- if .Values.rbac.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "bellows.metadata" (dict "root" . "name" $account "annotations" .Values.rbac.serviceAccount.annotations) }}
automountServiceAccountToken: {{ .Values.rbac.serviceAccount.automountServiceAccountToken }}
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "bellows.metadata" (dict "root" . "global" true) }}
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
  {{- if get $flags "enable-dynamic-resource-allocation" }}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates, devicetaintrules]
    verbs: [list, watch]
  {{- end }}
  {{- $controlsBuffers := get $flags "capacity-buffer-controller-enabled" }}
  {{- $served := list }}
  {{- if get $flags "enable-provisioning-requests" }}{{ $served = append $served "provisioningrequests" }}{{ end }}
  {{- if or $controlsBuffers (get $flags "capacity-buffer-pod-injection-enabled") }}{{ $served = append $served "capacitybuffers" }}{{ end }}
  {{- if $served }}
  - {apiGroups: [""], resources: [podtemplates{{ if $controlsBuffers }}, resourcequotas{{ end }}], verbs: [list, watch]}
  {{- end }}
  {{- range $served }}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [{{ . }}], verbs: [list, watch]}
  {{- if $acts }}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [{{ . }}/status], verbs: [patch]}
  {{- end }}
  {{- end }}
  {{- if $acts }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, update]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- if get $flags "release-disposable-volumes" }}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [delete]}
  {{- end }}
  {{- if get $flags "surge-before-eviction" }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [apps], resources: [deployments, replicasets], verbs: [get]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
  {{- end }}
  {{- with .Values.rbac.additionalRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- end }}
---
{{ include "bellows.binding" (dict "root" . "global" true "account" $account) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "bellows.metadata" (dict "root" . "namespace" $flags.namespace) }}
rules:
  {{- $writesStatus := and $acts (get $flags "write-status-configmap") }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ get $flags "status-config-map-name" | quote }}]
    verbs: [get{{ if $writesStatus }}, update{{ end }}]
  {{- if $writesStatus }}
  # Kubernetes cannot limit create to a name.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  {{- end }}
  {{- if contains "priority" $flags.expander }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-priority-expander], verbs: [list, watch]}
  {{- end }}
  {{- if and $acts (get $flags "leader-elect") }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ get $flags "leader-elect-resource-name" | quote }}]
    verbs: [get, update]
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  {{- end }}
---
{{ include "bellows.binding" (dict "root" . "namespace" $flags.namespace "account" $account) }}
{{- end }}
