{{- with include "bellows.cloudConfig" . }}
---
apiVersion: v1
kind: Secret
{{ include "bellows.metadata" (dict "root" $ "suffix" "-cloud") }}
stringData:
  cloud-config: {{ quote . }}
{{- end }}
{{- if and .Values.awsAccessKeyID (not .Values.secretKeyRefNameOverride) }}
---
apiVersion: v1
kind: Secret
{{ include "bellows.metadata" (dict "root" . "suffix" "-aws") }}
stringData:
  AwsAccessKeyId: {{ quote .Values.awsAccessKeyID }}
  AwsSecretAccessKey: {{ quote .Values.awsSecretAccessKey }}
{{- end }}
{{- with .Values.config }}
---
apiVersion: v1
kind: ConfigMap
{{ include "bellows.metadata" (dict "root" $ "suffix" "-config") }}
data:
  config.yaml: | {{- toYaml . | nindent 4 }}
{{- end }}
