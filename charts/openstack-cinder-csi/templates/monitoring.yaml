{{- $workload := dict "root" . "part" "controllerPlugin" }}
{{- $name := include "csi.workloadName" $workload }}
{{- if .Values.csi.plugin.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "csi.metadata" (dict "root" . "name" $name "namespace" .Release.Namespace
  "labels" .Values.csi.plugin.podMonitor.additionalLabels) }}
spec:
  selector:
    matchLabels:
      {{- include "csi.selector" $workload | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      # The alerts and the dashboard select this job.
      relabelings:
        - {action: replace, targetLabel: job, replacement: cinder-csi-plugin}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "csi.metadata" (dict "root" . "name" $name "namespace" .Release.Namespace
  "labels" .Values.prometheusRule.additionalLabels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "csi.metadata" (dict "root" . "name" (print $name "-dashboard") "namespace" .Release.Namespace
  "labels" .Values.dashboard.labels) }}
data:
  moorline-cinder-csi.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
