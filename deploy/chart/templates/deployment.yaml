{{- include "bellows.check" . }}
{{- $flags := include "bellows.flags" . | fromJson }}
{{- $name := include "bellows.fullname" . }}
{{- $selector := include "bellows.selector" . | fromYaml }}
{{- $cloudSecret := include "bellows.cloudConfigSecret" . }}
{{- $keySecret := .Values.secretKeyRefNameOverride | default (empty .Values.awsAccessKeyID | ternary "" (print $name "-aws")) }}
{{- $recording := include "bellows.recording" . | fromJson }}
{{- $replicas := .Values.dryRun | ternary (min 1 .Values.replicaCount) .Values.replicaCount }}
{{- $files := list (include "bellows.cloudConfig" .) .Values.config .Values.awsAccessKeyID .Values.awsSecretAccessKey | compact -}}
apiVersion: apps/v1
kind: Deployment
{{ include "bellows.metadata" (dict "root" . "annotations" .Values.deployment.annotations) }}
spec:
  replicas: {{ $replicas }}
  revisionHistoryLimit: {{ .Values.revisionHistoryLimit }}
  {{- if and $recording.claimName (le (int $replicas) 1) }}
  # A new pod on another node cannot attach the recording's volume until the old pod has gone.
  strategy: {type: Recreate}
  {{- else if or .Values.dryRun (get $flags "leader-elect") }}
  strategy: {{- toYaml .Values.updateStrategy | nindent 4 }}
  {{- else }}
  # With no Lease, an old pod and a new one would both act.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "bellows.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $annotations := deepCopy .Values.podAnnotations }}
      {{- if $files }}
        {{- /* Bellows reads these once, so a change must replace the pods. */}}
        {{- $_ := set $annotations "bellows.dev/files-checksum" (toJson $files | sha256sum) }}
      {{- end }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "bellows.serviceAccount" . | quote }}
      {{- if and .Values.priorityClassName (not .Values.dryRun) }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      {{- end }}
      {{- include "bellows.podSettings" . | nindent 6 }}
      {{- $apart := dict "weight" 100 "podAffinityTerm" (dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $selector)) }}
      {{- $affinity := include "bellows.affinity" . | fromYaml }}
      {{- if not (hasKey $affinity "podAntiAffinity") }}
        {{- $_ := set $affinity "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list $apart)) }}
      {{- end }}
      affinity: {{- toYaml $affinity | nindent 8 }}
      {{- $zones := dict "maxSkew" 1 "topologyKey" "topology.kubernetes.io/zone" "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" (dict "matchLabels" $selector) }}
      topologySpreadConstraints: {{- .Values.topologySpreadConstraints | default (list $zones) | toYaml | nindent 8 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      dnsPolicy: {{ .Values.dnsPolicy }}
      {{- with .Values.dnsConfig }}
      dnsConfig: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.initContainers }}
      initContainers: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: bellows
          image: {{ include "bellows.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{- include "bellows.args" . | fromJsonArray | toYaml | nindent 12 }}
          {{- $env := list }}
          {{- with .Values.awsRegion }}
            {{- $env = append $env (dict "name" "AWS_REGION" "value" .) }}
          {{- end }}
          {{- if $keySecret }}
            {{- range $variable, $key := dict "AWS_ACCESS_KEY_ID" "AwsAccessKeyId" "AWS_SECRET_ACCESS_KEY" "AwsSecretAccessKey" }}
              {{- $env = append $env (dict "name" $variable "valueFrom" (dict "secretKeyRef" (dict "name" $keySecret "key" $key))) }}
            {{- end }}
          {{- end }}
          {{- range $variable, $value := .Values.extraEnv }}
            {{- $env = append $env (dict "name" $variable "value" (include "bellows.scalar" $value)) }}
          {{- end }}
          {{- range $kind, $references := dict "configMapKeyRef" .Values.extraEnvConfigMaps "secretKeyRef" .Values.extraEnvSecrets }}
            {{- range $variable, $reference := $references }}
              {{- $env = append $env (dict "name" $variable "valueFrom" (dict $kind (merge (deepCopy $reference) (dict "name" ($.Values.fullnameOverride | default $name))))) }}
            {{- end }}
          {{- end }}
          {{- with $env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- if or .Values.envFromConfigMap .Values.envFromSecret }}
          envFrom:
            {{- with .Values.envFromConfigMap }}
            - configMapRef: {name: {{ quote . }}}
            {{- end }}
            {{- with .Values.envFromSecret }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: http, containerPort: {{ regexFind "[0-9]+$" $flags.address }}}
          livenessProbe: {{- merge (dict "httpGet" (dict "path" "/health-check" "port" "http")) .Values.livenessProbe | toYaml | nindent 12 }}
          readinessProbe: {{- merge (dict "httpGet" (dict "path" "/readyz" "port" "http")) .Values.readinessProbe | toYaml | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.containerSecurityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- $mounts := .Values.extraVolumeMounts }}
          {{- $volumes := .Values.extraVolumes }}
          {{- if $cloudSecret }}
            {{- $mounts = append $mounts (dict "name" "bellows-cloud" "mountPath" "/etc/bellows/cloud" "readOnly" true) }}
            {{- $volumes = append $volumes (dict "name" "bellows-cloud" "secret" (dict "secretName" $cloudSecret)) }}
          {{- end }}
          {{- if .Values.config }}
            {{- $mounts = append $mounts (dict "name" "bellows-config" "mountPath" "/etc/bellows/config" "readOnly" true) }}
            {{- $volumes = append $volumes (dict "name" "bellows-config" "configMap" (dict "name" (print $name "-config"))) }}
          {{- end }}
          {{- if $recording }}
            {{- $source := empty $recording.claimName | ternary (dict "emptyDir" dict) (dict "persistentVolumeClaim" (dict "claimName" $recording.claimName)) }}
            {{- $mounts = append $mounts (dict "name" "bellows-recording" "mountPath" "/recording") }}
            {{- $volumes = append $volumes (set $source "name" "bellows-recording") }}
          {{- end }}
          {{- with $mounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $volumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
