{{/* Helm reads every number as a float, and would print a million as 1e+06. */}}
{{- define "bellows.scalar" -}}
{{- if kindIs "float64" . }}{{ toJson . }}{{ else if not (kindIs "invalid" .) }}{{ . }}{{ end }}
{{- end }}

{{/* Not empty when the fake cloud has a Deployment. A dry run only reads the fake cloud's file. */}}
{{- define "bellows.servesFakeCloud" -}}
{{- if and (eq .Values.cloudProvider "fake") (not .Values.dryRun) }}true{{ end }}
{{- end }}

{{/* The text of --cloud-config, where the chart keeps it. */}}
{{- define "bellows.cloudConfig" -}}
{{- if include "bellows.servesFakeCloud" . -}}
address: {{ include "bellows.fullname" . }}-fake-cloud.{{ .Release.Namespace }}.svc:8086
{{- else if eq .Values.cloudProvider "fake" }}
{{- toYaml (pick .Values.fakeCloud "nodeGroups") }}
{{- else if kindIs "string" .Values.cloudConfig }}
{{- .Values.cloudConfig }}
{{- else if .Values.cloudConfig }}
{{- toPrettyJson .Values.cloudConfig }}
{{- end }}
{{- end }}

{{/* The Secret that holds that file, if any does. */}}
{{- define "bellows.cloudConfigSecret" -}}
{{- if include "bellows.cloudConfig" . }}{{ include "bellows.fullname" . }}-cloud{{ else }}{{ .Values.cloudConfigSecret }}{{ end }}
{{- end }}

{{/* The values under `recording` as JSON, or {} if it is off. An upgrade with --reuse-values may lack them. */}}
{{- define "bellows.recording" -}}
{{- $recording := merge (deepCopy (.Values.recording | default dict)) (dict "maxSize" "256Mi") }}
{{- if $recording.enabled }}{{ toJson $recording }}{{ else }}{}{{ end }}
{{- end }}

{{/* The command line, as a JSON list. Of a flag that is given twice, the later one holds. */}}
{{- define "bellows.args" -}}
{{- $provider := include "bellows.servesFakeCloud" . | empty | ternary .Values.cloudProvider "externalgrpc" }}
{{- $args := list (print "--cloud-provider=" $provider) (print "--namespace=" .Release.Namespace) "--address=:8085" }}
{{- if include "bellows.cloudConfigSecret" . }}
  {{- $args = append $args "--cloud-config=/etc/bellows/cloud/cloud-config" }}
{{- else if .Values.cloudConfigPath }}
  {{- $args = append $args (print "--cloud-config=" .Values.cloudConfigPath) }}
{{- end }}
{{- if .Values.config }}
  {{- $args = append $args "--config=/etc/bellows/config/config.yaml" }}
{{- end }}
{{- with include "bellows.recording" . | fromJson }}
  {{- $args = concat $args (list "--record=/recording" (print "--record-max-size=" .maxSize)) }}
{{- end }}
{{- if and (eq $provider "aws") .Values.autoDiscovery.clusterName }}
  {{- $args = append $args (print "--node-group-auto-discovery=asg:tag=" (tpl (join "," .Values.autoDiscovery.tags) .)) }}
{{- end }}
{{- range .Values.autoscalingGroups }}
  {{- $args = append $args (printf "--nodes=%d:%d:%s" (int .minSize) (int .maxSize) .name) }}
{{- end }}
{{- range $key, $value := .Values.extraArgs }}
  {{- $text := include "bellows.scalar" $value }}
  {{- $args = append $args (print "--" (splitList "_" $key | first) (empty $text | ternary "" "=") $text) }}
{{- end }}
{{- $args = concat $args .Values.customArgs }}
{{- if .Values.dryRun }}
  {{- $args = append $args "--dry-run" }}
{{- end }}
{{- toJson $args }}
{{- end }}

{{/* The flags that permissions, probes and other objects depend on, as Bellows will read them: a JSON map. */}}
{{- define "bellows.flags" -}}
{{- $flags := dict
  "capacity-buffer-controller-enabled" "false"
  "capacity-buffer-pod-injection-enabled" "false"
  "enable-dynamic-resource-allocation" "true"
  "enable-provisioning-requests" "false"
  "expander" "least-waste"
  "leader-elect" "true"
  "leader-elect-resource-name" "cluster-autoscaler"
  "release-disposable-volumes" "false"
  "status-config-map-name" "cluster-autoscaler-status"
  "surge-before-eviction" "false"
  "write-status-configmap" "true" }}
{{- $open := "" }}
{{- range include "bellows.args" . | fromJsonArray }}
  {{- if hasPrefix "-" . }}
    {{- $parts := regexSplit "=" (regexReplaceAll "^-+" . "") 2 }}
    {{- $name := first $parts | replace "_" "-" }}
    {{- $isBare := eq (len $parts) 1 }}
    {{- $_ := set $flags $name ($isBare | ternary "true" (last $parts)) }}
    {{- $open = $isBare | ternary $name "" }}
  {{- else if $open }}
    {{- $_ := set $flags $open . }}
    {{- $open = "" }}
  {{- end }}
{{- end }}
{{- range list
  "capacity-buffer-controller-enabled" "capacity-buffer-pod-injection-enabled" "enable-provisioning-requests"
  "enable-dynamic-resource-allocation" "leader-elect" "release-disposable-volumes" "surge-before-eviction" "write-status-configmap" }}
  {{- $_ := set $flags . (has (get $flags . | lower) (list "1" "t" "true")) }}
{{- end }}
{{- toJson $flags }}
{{- end }}
