{{/* Refuses what the schema cannot see, rather than install a pod that fails. */}}
{{- define "bellows.check" -}}
{{- $flags := include "bellows.flags" . | fromJson }}
{{- $provider := .Values.cloudProvider }}
{{- if hasSuffix "/autoscaling/cluster-autoscaler" .Values.image.repository }}
  {{- fail "image.repository is Cluster Autoscaler's image: set image.repository and image.tag to your build of Bellows" }}
{{- end }}
{{- if and (eq $provider "aws") (not (or $flags.nodes (get $flags "node-group-auto-discovery"))) }}
  {{- fail "no groups to manage: set autoDiscovery.clusterName or autoscalingGroups" }}
{{- end }}
{{- if and (hasSuffix "grpc" $provider) (not (get $flags "cloud-config")) }}
  {{- fail (printf "cloudProvider=%s needs cloudConfig, cloudConfigSecret or cloudConfigPath" $provider) }}
{{- end }}
{{- $sources := list .Values.cloudConfig .Values.cloudConfigSecret .Values.cloudConfigPath | compact | len }}
{{- if gt $sources 1 }}
  {{- fail "set only one of cloudConfig, cloudConfigSecret and cloudConfigPath" }}
{{- end }}
{{- if and (eq $provider "fake") $sources }}
  {{- fail "cloudProvider=fake takes its groups from fakeCloud.nodeGroups, and no cloudConfig" }}
{{- end }}
{{- if ne (empty .Values.awsAccessKeyID) (empty .Values.awsSecretAccessKey) }}
  {{- fail "set both awsAccessKeyID and awsSecretAccessKey, or neither" }}
{{- end }}
{{- if and (hasKey $flags "dry-run") (not .Values.dryRun) }}
  {{- fail "set dryRun in place of the flag --dry-run, so that the role follows it" }}
{{- end }}
{{- if and (not .Values.dryRun) (not (get $flags "leader-elect")) (gt (int .Values.replicaCount) 1) }}
  {{- fail "without leader election every replica would act: set replicaCount=1" }}
{{- end }}
{{- if and .Values.serviceMonitor.enabled (not .Values.service.create) }}
  {{- fail "serviceMonitor.enabled needs service.create" }}
{{- end }}
{{- end }}
