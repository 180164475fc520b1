{{- $budget := .Values.podDisruptionBudget }}
{{- if and $budget (not .Values.dryRun) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "bellows.metadata" (dict "root" .) }}
spec:
  {{- pick $budget (hasKey $budget "minAvailable" | ternary "minAvailable" "maxUnavailable") | toYaml | nindent 2 }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "bellows.selector" . | nindent 6 }}
{{- end }}
