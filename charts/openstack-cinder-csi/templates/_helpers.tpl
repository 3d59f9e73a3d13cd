{{- define "csi.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 46 | trimSuffix "-" }}
{{- end }}

{{- define "csi.labels" -}}
{{- $ours := dict "app.kubernetes.io/name" "cinder-csi-plugin" "app.kubernetes.io/part-of" "moorline" }}
{{- merge (dict) .Values.extraLabels $ours | toYaml }}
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
  {{- with merge (dict) (.annotations | default dict) .root.Values.commonAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* The templates of a workload take root, part (controllerPlugin or nodePlugin), and optionally region. */}}
{{- define "csi.workloadName" -}}
{{ (get .root.Values.csi.plugin .part).name | default (printf "%s-%s" (include "csi.name" .root) (lower .part)) }}
{{- with .region }}-{{ lower . | replace "_" "-" }}{{ end }}
{{- end }}

{{- define "csi.selector" -}}
{{- $default := dict "app" (include "csi.name" .root) "component" (lower .part) "release" .root.Release.Name }}
{{- $selector := (get .root.Values.csi.plugin .part).selectorLabels | default $default | deepCopy }}
{{- with .region }}{{ $_ := set $selector "region" . }}{{ end }}
{{- toYaml $selector }}
{{- end }}

{{- define "csi.podMetadata" -}}
{{- $values := get .root.Values.csi.plugin .part }}
{{- $container := dict "kubectl.kubernetes.io/default-container" "cinder-csi-plugin" -}}
labels:
  {{- merge (include "csi.selector" . | fromYaml) $values.podLabels (include "csi.labels" .root | fromYaml) | toYaml
    | nindent 2 }}
annotations:
  {{- merge (dict) $values.podAnnotations .root.Values.commonAnnotations $container | toYaml | nindent 2 }}
{{- end }}

{{- define "csi.placement" -}}
{{- $values := get .root.Values.csi.plugin .part | deepCopy }}
{{- with .region }}{{ $_ := set $values.nodeSelector "topology.kubernetes.io/region" . }}{{ end }}
{{- $priority := eq .part "nodePlugin" | ternary "system-node-critical" "system-cluster-critical" -}}
priorityClassName: {{ .root.Values.priorityClassName | default $priority }}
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
The fields that every container has. Takes root, name, values (its entry under csi), args, extraArgs,
env and securityContext.
*/}}
{{- define "csi.container" -}}
name: {{ .name }}
image: {{ .values.image.repository }}:{{ .values.image.tag | default .root.Chart.AppVersion }}
imagePullPolicy: {{ .values.image.pullPolicy }}
{{ dict "args" (concat .args (list (printf "--v=%v" .root.Values.logVerbosityLevel)) .extraArgs) | toYaml }}
{{- with .env }}
{{ dict "env" . | toYaml }}
{{- end }}
{{ include "moorline.confinement" (dict "resources" .values.resources "securityContext" .securityContext) }}
{{- end }}

{{/* A sidecar. Takes root, part, key (its entry under csi), name, args, and optionally env and mounts. */}}
{{- define "csi.sidecar" -}}
{{- $values := get .root.Values.csi .key }}
{{- $extra := include "moorline.args" (list .root $values.extraArgs) | fromJsonArray }}
{{- if and (eq .key "provisioner") (not (regexMatch `^v?[0-5]\.` $values.image.tag)) }}
  {{- $extra = include "csi.withoutRemovedGate" $extra | fromJsonArray }}
{{- end }}
{{- include "csi.container" (dict "root" .root "name" .name "values" $values
  "args" (prepend .args "--csi-address=/csi/csi.sock") "extraArgs" $extra
  "env" (concat (.env | default list) $values.extraEnv)
  "securityContext" (get .root.Values.csi.plugin .part).securityContext) }}
{{ dict "volumeMounts" (prepend (.mounts | default list) (dict "name" "socket-dir" "mountPath" "/csi")) | toYaml }}
{{- end }}

{{/* From version 6 the provisioner always honours the reclaim policy, and exits if that gate is named. */}}
{{- define "csi.withoutRemovedGate" -}}
{{- $args := list }}
{{- range . }}
  {{- $arg := regexReplaceAll `\s*HonorPVReclaimPolicy\s*=\s*(?i:true|t|1)\b,?` . "" }}
  {{- if contains "HonorPVReclaimPolicy" $arg }}
  {{- fail (print "csi.provisioner.extraArgs turns off HonorPVReclaimPolicy, which this "
    "provisioner cannot do: remove that gate") }}
  {{- end }}
  {{- $args = append $args $arg }}
{{- end }}
{{- toJson $args }}
{{- end }}

{{/* The driver's probes, which the liveness sidecar answers. Takes root, and optionally host. */}}
{{- define "csi.probes" -}}
{{- $get := dict "path" "/healthz" "port" 9808 }}
{{- with .host }}{{ $_ := set $get "host" . }}{{ end }}
{{- $timing := pick .root.Values.csi.livenessprobe "failureThreshold" "initialDelaySeconds" "timeoutSeconds"
  "periodSeconds" }}
{{- $readiness := dict "httpGet" $get "timeoutSeconds" $timing.timeoutSeconds }}
{{- dict "livenessProbe" (set $timing "httpGet" $get) "readinessProbe" $readiness | toYaml }}
{{- end }}

{{/* A map as JSON, with every value as text: YAML and --set give true and 1 other types. */}}
{{- define "csi.parameters" -}}
{{- $texts := dict }}
{{- range $key, $value := . }}
  {{- $_ := set $texts $key (kindIs "string" $value | ternary $value (toJson $value)) }}
{{- end }}
{{- toJson $texts }}
{{- end }}
