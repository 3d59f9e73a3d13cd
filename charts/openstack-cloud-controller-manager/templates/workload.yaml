{{- $port := include "ccm.port" . }}
{{- $autoscaler := .Values.instanceGroups.autoscaler }}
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
        {{- merge (include "ccm.selector" . | fromYaml) .Values.podLabels (include "ccm.labels" . | fromYaml) | toYaml
          | nindent 8 }}
      {{- with merge (dict) .Values.podAnnotations .Values.commonAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Values.serviceAccountName }}
      hostNetwork: true
      {{- range $field := list "dnsPolicy" "priorityClassName" "tolerations" "hostAliases" "imagePullSecrets" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with include "ccm.placement" . | trim }}
      {{- nindent 6 . }}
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
            {{- if .Values.tlsSecrets.enabled }}
            - --tls-secrets
            {{- end }}
            {{- if $autoscaler.enabled }}
            - --autoscaler-address=:{{ $autoscaler.port }}
            - --autoscaler-tls-dir=/etc/moorline/autoscaler
            {{- end }}
            {{- with include "moorline.args" (list . .Values.controllerExtraArgs) | fromJsonArray }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
            {{- /*
            The user's list replaces the default one, and the probes carry no token. A repeated flag adds to it.
            */}}
            {{- if ne (include "ccm.flag" (list . "authorization-always-allow-paths" "unset")) "unset" }}
            - --authorization-always-allow-paths=/healthz
            {{- end }}
          env:
            {{- $env := dict "CLOUD_CONFIG" "/etc/config/cloud.conf" "CLUSTER_NAME" .Values.cluster.name }}
            {{- include "moorline.env" (list $env .Values.extraEnv) | fromJsonArray | toYaml | nindent 12 }}
          {{- if ne $port "0" }}
          ports:
            # It serves HTTPS, but existing monitors know it by this name.
            - name: http
              containerPort: {{ $port }}
          {{- end }}
          {{- range $field, $timing := dict "livenessProbe" "periodSeconds: 20\nfailureThreshold: 6"
            "readinessProbe" "periodSeconds: 10" }}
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
          {{- include "moorline.confinement" .Values | nindent 10 }}
          volumeMounts:
            {{- if .Values.secret.enabled }}
            - name: cloud-config-volume
              mountPath: /etc/config
              readOnly: true
            {{- end }}
            {{- if $autoscaler.enabled }}
            - name: autoscaler-tls
              mountPath: /etc/moorline/autoscaler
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
        {{- if $autoscaler.enabled }}
        - name: autoscaler-tls
          secret:
            secretName: {{ $autoscaler.tlsSecret }}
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
