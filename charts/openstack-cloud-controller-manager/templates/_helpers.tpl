{{- define "ccm.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "ccm.selector" -}}
{{ .Values.selectorLabels | default (dict "app" (include "ccm.name" .) "component" "controllermanager" "release" .Release.Name) | toYaml }}
{{- end }}

{{- define "ccm.labels" -}}
app.kubernetes.io/name: openstack-cloud-controller-manager
app.kubernetes.io/part-of: moorline
{{- end }}

{{/* An object's metadata. Takes root, and optionally name, namespace and labels. */}}
{{- define "ccm.metadata" -}}
metadata:
  name: {{ .name | default (include "ccm.name" .root) }}
  {{- with .namespace }}
  namespace: {{ . }}
  {{- end }}
  labels:
    {{- merge (dict) (.labels | default dict) (include "ccm.labels" .root | fromYaml) | toYaml | nindent 4 }}
  {{- with .root.Values.commonAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* controllerExtraArgs as YAML list lines. */}}
{{- define "ccm.extraArgs" -}}
{{- with .Values.controllerExtraArgs }}
{{- tpl (kindIs "string" . | ternary . (toYaml .)) $ }}
{{- end }}
{{- end }}

{{/*
The value that controllerExtraArgs gives a flag: probes, ports and rights have to follow it.
Takes a list of root, the flag's name and its default.
*/}}
{{- define "ccm.flag" -}}
{{- $flag := printf "--%s" (index . 1) }}
{{- $value := index . 2 }}
{{- $previous := "" }}
{{- range $item := include "ccm.extraArgs" (first .) | fromYamlArray }}
  {{- $arg := toString $item }}
  {{- if hasPrefix (print $flag "=") $arg }}{{ $value = trimPrefix (print $flag "=") $arg }}
  {{- else if eq $arg $flag }}{{ $value = "true" }}
  {{- else if and (eq $previous $flag) (not (hasPrefix "-" $arg)) }}{{ $value = $arg }}
  {{- end }}
  {{- $previous = $arg }}
{{- end }}
{{- $value }}
{{- end }}

{{- define "ccm.port" -}}
{{ include "ccm.flag" (list . "secure-port" "10258") }}
{{- end }}

{{- define "ccm.bindAddress" -}}
{{ .Values.serviceMonitor.enabled | ternary "0.0.0.0" "127.0.0.1" }}
{{- end }}

{{- define "ccm.probe" -}}
httpGet:
  {{- if has (include "ccm.flag" (list . "bind-address" (include "ccm.bindAddress" .))) (list "127.0.0.1" "0.0.0.0") }}
  host: 127.0.0.1
  {{- end }}
  port: {{ include "ccm.port" . }}
  path: /healthz
  scheme: HTTPS
timeoutSeconds: 10
{{- end }}

{{- define "ccm.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ .Values.serviceAccountName }}
    namespace: {{ .Release.Namespace }}
{{- end }}
