{{- define "csi.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 46 | trimSuffix "-" }}
{{- end }}

{{- define "csi.labels" -}}
{{ merge (dict) (.Values.extraLabels | default dict) (dict "app.kubernetes.io/name" "cinder-csi-plugin" "app.kubernetes.io/part-of" "moorline") | toYaml }}
{{- end }}

{{/* An object's metadata. Takes root and name, and optionally namespace, labels and annotations. */}}
{{- define "csi.metadata" -}}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ . }}
  {{- end }}
  labels:
    {{- merge (dict) (.labels | default dict) (include "csi.labels" .root | fromYaml) | toYaml | nindent 4 }}
  {{- with merge (dict) (.annotations | default dict) (.root.Values.commonAnnotations | default dict) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* The templates of a workload take root and part, which is controllerPlugin or nodePlugin. */}}
{{- define "csi.workloadName" -}}
{{ (get .root.Values.csi.plugin .part).name | default (printf "%s-%s" (include "csi.name" .root) (lower .part)) }}
{{- end }}

{{- define "csi.selector" -}}
{{ (get .root.Values.csi.plugin .part).selectorLabels | default (dict "app" (include "csi.name" .root) "component" (lower .part) "release" .root.Release.Name) | toYaml }}
{{- end }}

{{- define "csi.podMetadata" -}}
{{- $values := get .root.Values.csi.plugin .part -}}
labels:
  {{- merge (include "csi.selector" . | fromYaml) ($values.podLabels | default dict) (include "csi.labels" .root | fromYaml) | toYaml | nindent 2 }}
annotations:
  {{- merge (dict) ($values.podAnnotations | default dict) (.root.Values.commonAnnotations | default dict) (dict "kubectl.kubernetes.io/default-container" "cinder-csi-plugin") | toYaml | nindent 2 }}
{{- end }}

{{- define "csi.placement" -}}
{{- $values := get .root.Values.csi.plugin .part -}}
priorityClassName: {{ .root.Values.priorityClassName | default (eq .part "nodePlugin" | ternary "system-node-critical" "system-cluster-critical") }}
{{- range $field := list "dnsPolicy" "nodeSelector" "tolerations" "affinity" "hostAliases" }}
{{- with get $values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- with .root.Values.imagePullSecrets }}
{{ dict "imagePullSecrets" . | toYaml }}
{{- end }}
{{- end }}

{{/*
The fields that every container has. Takes root, name, values (its entry under csi), args,
extraArgs (a list of such values), env and securityContext.
*/}}
{{- define "csi.container" -}}
name: {{ .name }}
image: {{ .values.image.repository }}:{{ .values.image.tag | default .root.Chart.AppVersion }}
imagePullPolicy: {{ .values.image.pullPolicy }}
{{- $args := append .args (printf "--v=%v" .root.Values.logVerbosityLevel) }}
{{- range $extra := compact .extraArgs }}
{{- $args = concat $args (tpl (kindIs "string" $extra | ternary $extra (toYaml $extra)) $.root | fromYamlArray | toStrings) }}
{{- end }}
{{ dict "args" $args | toYaml }}
{{- /* Helm merges our default into a privileged context, and Kubernetes refuses the two together. */}}
{{- $security := .securityContext | default dict }}
{{- if $security.privileged }}{{ $security = omit $security "allowPrivilegeEscalation" }}{{ end }}
{{- range $field, $value := dict "env" .env "resources" .values.resources "securityContext" $security }}
{{- with $value }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* A sidecar. Takes root, part, key (its entry under csi), name, args, and optionally mounts. */}}
{{- define "csi.sidecar" -}}
{{- $values := get .root.Values.csi .key }}
{{- $args := prepend .args "--csi-address=/csi/csi.sock" }}
{{- include "csi.container" (dict "root" .root "name" .name "values" $values "args" $args "extraArgs" (list $values.extraArgs) "env" $values.extraEnv "securityContext" (get .root.Values.csi.plugin .part).securityContext) }}
{{ dict "volumeMounts" (prepend (.mounts | default list) (dict "name" "socket-dir" "mountPath" "/csi")) | toYaml }}
{{- end }}

{{/* The driver's probes, which the liveness sidecar answers. Takes root, and optionally host. */}}
{{- define "csi.probes" -}}
{{- $get := dict "path" "/healthz" "port" 9808 }}
{{- with .host }}{{ $_ := set $get "host" . }}{{ end }}
{{- $timing := pick .root.Values.csi.livenessprobe "failureThreshold" "initialDelaySeconds" "timeoutSeconds" "periodSeconds" }}
{{- dict "livenessProbe" (set $timing "httpGet" $get) "readinessProbe" (dict "httpGet" $get "timeoutSeconds" $timing.timeoutSeconds) | toYaml }}
{{- end }}

{{/*
The nodes' cloud.conf. Comments are left out of what is copied, because they often hold old
credentials.
*/}}
{{- define "csi.nodeConfig" -}}
{{- $secret := .Values.secret }}
{{- $conf := "" }}
{{- if .Values.csi.plugin.nodePlugin.config }}
  {{- .Values.csi.plugin.nodePlugin.config }}
{{- else if and $secret.enabled $secret.create }}
  {{- $conf = get $secret.data $secret.filename }}
{{- else if $secret.enabled }}
  {{- $conf = lookup "v1" "Secret" .Release.Namespace $secret.name | dig "data" $secret.filename "" | b64dec }}
{{- end }}
{{- $copying := false }}
{{- range $raw := trimPrefix "\ufeff" $conf | splitList "\n" }}
  {{- $line := trim $raw }}
  {{- if hasPrefix "[" $line }}{{ $copying = regexMatch `(?i)^\[\s*(blockstorage|metadata)\s*\]` $line }}{{ end }}
  {{- if and $copying (regexMatch `^[\[A-Za-z]` $line) }}{{ println $line }}{{ end }}
{{- end }}
{{- end }}
