{{- define "bellows.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 52 | trimSuffix "-" }}
{{- end }}

{{/*
A name from the values, for an object that the chart creates. Takes root and name. A dry run is often given the values
of the Cluster Autoscaler beside it, whose objects have those names already.
*/}}
{{- define "bellows.ownName" -}}
{{- $isUpstreams := and (contains "autoscaler" .name) (not (regexMatch "bellows|shadow" .name)) }}
{{- if and .root.Values.dryRun $isUpstreams }}{{ trunc 45 .name | trimSuffix "-" }}-shadow{{ else }}{{ .name }}{{ end }}
{{- end }}

{{/* 52 characters leave room for the longest suffix of a Service's name. */}}
{{- define "bellows.fullname" -}}
{{- $name := include "bellows.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- include "bellows.ownName" (dict "root" . "name" .Values.fullnameOverride) | default $joined | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "bellows.serviceAccount" -}}
{{- $account := .Values.rbac.serviceAccount }}
{{- if $account.create }}
  {{- include "bellows.ownName" (dict "root" . "name" $account.name) | default (include "bellows.fullname" .) }}
{{- else }}
  {{- $account.name | default "default" }}
{{- end }}
{{- end }}

{{- define "bellows.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{- define "bellows.selector" -}}
app.kubernetes.io/name: {{ include "bellows.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "bellows.fakeCloud.selector" -}}
app.kubernetes.io/name: {{ include "bellows.name" . }}-fake-cloud
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "bellows.labels" -}}
{{- $own := set (include "bellows.selector" . | fromYaml) "app.kubernetes.io/version" .Chart.AppVersion }}
{{- merge $own .Values.additionalLabels | toYaml }}
{{- end }}

{{/* An object's metadata. Takes root, and optionally name, suffix, namespace, global, labels and annotations. */}}
{{- define "bellows.metadata" -}}
metadata:
  name: {{ .name | default (print (include "bellows.fullname" .root) (.suffix | default "")) | quote }}
  {{- if not .global }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
  labels: {{- merge (include "bellows.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
