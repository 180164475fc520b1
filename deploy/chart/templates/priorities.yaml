{{- $flags := include "bellows.flags" . | fromJson }}
{{- /* The name is fixed, so a dry run reads the ConfigMap of the autoscaler that it shadows. */}}
{{- if and .Values.expanderPriorities (contains "priority" $flags.expander) (not .Values.dryRun) -}}
apiVersion: v1
kind: ConfigMap
{{ include "bellows.metadata" (dict "root" . "name" "cluster-autoscaler-priority-expander" "namespace" $flags.namespace "annotations" .Values.priorityConfigMapAnnotations) }}
data:
  priorities: |
    {{- if kindIs "string" .Values.expanderPriorities }}
    {{- trim .Values.expanderPriorities | nindent 4 }}
    {{- else }}
    {{- range $priority, $patterns := .Values.expanderPriorities }}
    {{ $priority }}: {{ toJson $patterns }}
    {{- end }}
    {{- end }}
{{- end }}
