{{- if .Values.service.create -}}
apiVersion: v1
kind: Service
{{ include "bellows.metadata" (dict "root" . "labels" (merge (dict "app.kubernetes.io/component" "metrics") .Values.service.labels) "annotations" .Values.service.annotations) }}
spec:
  type: {{ .Values.service.type }}
  # A replica's metrics matter most while it is not ready.
  publishNotReadyAddresses: true
  selector: {{- include "bellows.selector" . | nindent 4 }}
  ports:
    - {name: {{ quote .Values.service.portName }}, port: {{ .Values.service.servicePort }}, targetPort: http}
{{- end }}
