{{/* Binds a role to a service account. Takes what bellows.metadata takes, and account. */}}
{{- define "bellows.binding" -}}
{{- $kind := empty .global | ternary "Role" "ClusterRole" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "bellows.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ (include "bellows.metadata" . | fromYaml).metadata.name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote .account }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}
