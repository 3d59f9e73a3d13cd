{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
{{- /* Existing ServiceMonitors select it by the last two. */}}
{{- $labels := merge (include "ccm.selector" . | fromYaml)
  (dict "app.kubernetes.io/name" (include "ccm.name" .) "app.kubernetes.io/instance" .Release.Name) }}
{{ include "ccm.metadata" (dict "root" . "namespace" .Release.Namespace "labels" $labels) }}
spec:
  selector:
    {{- include "ccm.selector" . | nindent 4 }}
  ports:
    - name: http
      port: 10258
      targetPort: http
---
# Lets the HTTPS port check the scraper's token.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "ccm.metadata" (dict "root" . "name" (print .Values.clusterRoleName ":auth-delegator")) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
{{ include "ccm.subjects" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "ccm.metadata" (dict "root" . "namespace" .Release.Namespace
  "labels" .Values.serviceMonitor.additionalLabels) }}
spec:
  selector:
    matchLabels:
      {{- include "ccm.selector" . | nindent 6 }}
  endpoints:
    - port: http
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # The certificate is self-signed, and made anew at each start.
      tlsConfig:
        insecureSkipVerify: true
      # The alerts and the dashboard select this job.
      relabelings:
        - {action: replace, targetLabel: job, replacement: openstack-cloud-controller-manager}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "ccm.metadata" (dict "root" . "namespace" .Release.Namespace
  "labels" .Values.prometheusRule.additionalLabels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "ccm.metadata" (dict "root" . "name" (print (include "ccm.name" .) "-dashboard")
  "namespace" .Release.Namespace "labels" .Values.dashboard.labels) }}
data:
  moorline-controller-manager.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
