{{- $name := include "bellows.fullname" . }}
{{- with .Values.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "bellows.metadata" (dict "root" $ "namespace" .namespace "labels" .selector "annotations" .annotations) }}
spec:
  namespaceSelector:
    matchNames: [{{ quote $.Release.Namespace }}]
  selector:
    matchLabels:
      {{- include "bellows.selector" $ | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: {{ quote $.Values.service.portName }}
      path: {{ quote .path }}
      interval: {{ quote .interval }}
      {{- range $key, $rules := pick . "relabelings" "metricRelabelings" }}
      {{- with $rules }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
{{- end }}
{{- end }}
{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- $target := printf "job=%q,namespace=%q" $name $.Release.Namespace }}
{{- $own := $.Files.Get "files/alerts.yaml" | replace "TARGET" $target | fromYamlArray }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "bellows.metadata" (dict "root" $ "namespace" .namespace "labels" .additionalLabels) }}
spec:
  groups:
    - name: {{ quote $name }}
      {{- with .interval }}
      interval: {{ quote . }}
      {{- end }}
      rules: {{- concat (.defaultRules | ternary $own list) .rules | default list | toYaml | nindent 8 }}
{{- end }}
{{- end }}
{{- with .Values.grafanaDashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "bellows.metadata" (dict "root" $ "suffix" "-dashboard" "namespace" .namespace "labels" .labels "annotations" .annotations) }}
data:
  bellows.json: | {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
