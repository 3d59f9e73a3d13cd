{{- $port := include "ccm.port" . }}
{{- $controllers := .Values.enabledControllers }}
{{- if .Values.instanceGroups.enabled }}
{{- $controllers = append $controllers "instance-group" | uniq }}
{{- end }}
apiVersion: apps/v1
kind: {{ .Values.kind }}
{{ include "ccm.metadata" (dict "root" . "namespace" .Release.Namespace) }}
spec:
  {{- if eq .Values.kind "Deployment" }}
  replicas: {{ .Values.replicas }}
  # A new pod needs the host port of the one it replaces.
  strategy:
    type: Recreate
  {{- end }}
  selector:
    matchLabels:
      {{- include "ccm.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "ccm.selector" . | fromYaml) (.Values.podLabels | default dict) (include "ccm.labels" . | fromYaml) | toYaml | nindent 8 }}
      {{- with merge (dict) (.Values.podAnnotations | default dict) (.Values.commonAnnotations | default dict) }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Values.serviceAccountName }}
      hostNetwork: true
      {{- range $field := list "dnsPolicy" "priorityClassName" "nodeSelector" "tolerations" "affinity" "hostAliases" "imagePullSecrets" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.extraInitContainers }}
      initContainers:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: openstack-cloud-controller-manager
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - /bin/openstack-cloud-controller-manager
            - --v={{ .Values.logVerbosityLevel }}
            - --cloud-provider=openstack
            - --cloud-config=$(CLOUD_CONFIG)
            - --cluster-name=$(CLUSTER_NAME)
            - --controllers={{ join "," $controllers }}
            - --use-service-account-credentials=false
            - --bind-address={{ include "ccm.bindAddress" . }}
            {{- with include "ccm.extraArgs" . | fromYamlArray }}
            {{- toStrings . | toYaml | nindent 12 }}
            {{- end }}
          env:
            {{- $given := list }}
            {{- range .Values.extraEnv }}{{ $given = append $given .name }}{{ end }}
            {{- range $name, $value := dict "CLOUD_CONFIG" "/etc/config/cloud.conf" "CLUSTER_NAME" .Values.cluster.name }}
            {{- if not (has $name $given) }}
            - name: {{ $name }}
              value: {{ quote $value }}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- if ne $port "0" }}
          ports:
            - name: https
              containerPort: {{ $port }}
          {{- end }}
          {{- range $field, $timing := dict "livenessProbe" "periodSeconds: 20\nfailureThreshold: 6" "readinessProbe" "periodSeconds: 10" }}
          {{- with get $.Values $field }}
          {{- dict $field . | toYaml | nindent 10 }}
          {{- else }}
          {{- if ne $port "0" }}
          {{ $field }}:
            {{- include "ccm.probe" $ | nindent 12 }}
            {{- $timing | nindent 12 }}
          {{- end }}
          {{- end }}
          {{- end }}
          {{- range $field := list "resources" "securityContext" }}
          {{- with get $.Values $field }}
          {{- dict $field . | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
          volumeMounts:
            {{- if .Values.secret.enabled }}
            - name: cloud-config-volume
              mountPath: /etc/config
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if .Values.secret.enabled }}
        - name: cloud-config-volume
          secret:
            secretName: {{ .Values.secret.name }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if and (eq .Values.kind "Deployment") .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "ccm.metadata" (dict "root" . "namespace" .Release.Namespace) }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "ccm.selector" . | nindent 6 }}
{{- end }}
