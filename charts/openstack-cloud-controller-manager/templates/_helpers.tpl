{{- define "ccm.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "ccm.selector" -}}
{{- $default := dict "app" (include "ccm.name" .) "component" "controllermanager" "release" .Release.Name }}
{{- .Values.selectorLabels | default $default | toYaml }}
{{- end }}

{{- define "ccm.labels" -}}
app.kubernetes.io/name: openstack-cloud-controller-manager
app.kubernetes.io/part-of: moorline
{{- end }}

{{/* An object's metadata. Takes root, and optionally name, namespace, labels and keep. */}}
{{- define "ccm.metadata" -}}
metadata:
  name: {{ .name | default (include "ccm.name" .root) }}
  {{- with .namespace }}
  namespace: {{ . }}
  {{- end }}
  labels:
    {{- merge (dict) (.labels | default dict) (include "ccm.labels" .root | fromYaml) | toYaml | nindent 4 }}
  {{- $annotations := deepCopy .root.Values.commonAnnotations }}
  {{- if .keep }}{{ $_ := set $annotations "helm.sh/resource-policy" "keep" }}{{ end }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* The value that controllerExtraArgs gives a flag. Takes a list of root, the flag's name and its default. */}}
{{- define "ccm.flag" -}}
{{- $values := (first .).Values }}
{{- include "moorline.flag" (dict "root" (first .) "args" $values.controllerExtraArgs "env" $values.extraEnv
  "name" (index . 1) "default" (index . 2)) }}
{{- end }}

{{/* Prints true if controllerExtraArgs turns a flag on. Takes a list of root and the flag's name. */}}
{{- define "ccm.isOn" -}}
{{ if has (include "ccm.flag" (append . "") | lower) (list "true" "t" "1") }}true{{ end }}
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

{{/*
The pod's nodeSelector and affinity. kubeadm gives the control-plane label an empty value, while RKE2
and k3s give it "true". A selector cannot match both, so an empty value becomes an affinity for either.
*/}}
{{- define "ccm.placement" -}}
{{- $label := "node-role.kubernetes.io/control-plane" }}
{{- $selector := .Values.nodeSelector }}
{{- $affinity := deepCopy .Values.affinity }}
{{- if and (hasKey $selector $label) (not (get $selector $label)) }}
  {{- $selector = omit $selector $label }}
  {{- $field := "requiredDuringSchedulingIgnoredDuringExecution" }}
  {{- $nodeAffinity := $affinity.nodeAffinity | default dict }}
  {{- $terms := (get $nodeAffinity $field | default dict).nodeSelectorTerms | default (list dict) }}
  {{- range $terms }}
    {{- $_ := set . "matchExpressions"
      (append (.matchExpressions | default list) (dict "key" $label "operator" "Exists")) }}
  {{- end }}
  {{- $_ := set $affinity "nodeAffinity" (set $nodeAffinity $field (dict "nodeSelectorTerms" $terms)) }}
{{- end }}
{{- range $field, $value := dict "affinity" $affinity "nodeSelector" $selector }}
{{- with $value }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/*
With --use-service-account-credentials our controllers use a fixed account in kube-system, wherever
the pod runs.
*/}}
{{- define "ccm.subjects" -}}
{{- $accounts := list (list .Release.Namespace .Values.serviceAccountName) }}
{{- if include "ccm.isOn" (list . "use-service-account-credentials") }}
  {{- $accounts = append $accounts (list "kube-system" "cloud-controller-manager") | uniq }}
{{- end -}}
subjects:
  {{- range $accounts }}
  - kind: ServiceAccount
    name: {{ last . }}
    namespace: {{ first . }}
  {{- end }}
{{- end }}
