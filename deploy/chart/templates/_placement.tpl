{{/* The given affinity, which also keeps the pod off the fake cloud's nodes, where no container runs. */}}
{{- define "bellows.affinity" -}}
{{- $affinity := deepCopy .Values.affinity }}
{{- if eq .Values.cloudProvider "fake" }}
  {{- $key := "requiredDuringSchedulingIgnoredDuringExecution" }}
  {{- $real := dict "key" "bellows.dev/fake-cloud" "operator" "DoesNotExist" }}
  {{- $terms := dig "nodeAffinity" $key "nodeSelectorTerms" (list dict) $affinity }}
  {{- range $terms }}
    {{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $real) }}
  {{- end }}
  {{- $_ := set $affinity "nodeAffinity" (set ($affinity.nodeAffinity | default dict) $key (dict "nodeSelectorTerms" $terms)) }}
{{- end }}
{{- toYaml $affinity }}
{{- end }}

{{/* What Bellows' pods and the fake cloud's have in common. */}}
{{- define "bellows.podSettings" -}}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
nodeSelector: {{- merge (deepCopy .Values.nodeSelector) (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- with .Values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ kindIs "string" . | ternary (dict "name" .) . | pluck "name" | first | quote }}
  {{- end }}
{{- end }}
{{- end }}
