{{- /* Helm renders deeper folders first, so the other templates see only values that were read and checked here. */}}
{{- if not .Values.admissionPolicy }}
{{- fail "--reuse-values keeps the previous chart's defaults, its image among them: use --reset-then-reuse-values" }}
{{- end }}
{{- $_ := include "moorline.readValues" . }}
{{- if contains "provider-os/" .Values.image.repository }}
{{- fail "image.repository still names cloud-provider-openstack's image: set it and image.tag to Moorline's" }}
{{- end }}

{{- $sections := list }}
{{- range $name, $keys := .Values.cloudConfig }}
  {{- if $keys }}{{ $sections = append $sections (print "cloudConfig." $name) }}{{ end }}
{{- end }}
{{- if not (and .Values.secret.enabled .Values.secret.create) }}
  {{- $unused := $sections }}
  {{- range list "cloudsYaml" "cloudConfigContents" }}
    {{- if get $.Values . }}{{ $unused = append $unused . }}{{ end }}
  {{- end }}
  {{- with $unused }}
  {{- fail (printf (print "%s would be ignored, because the chart makes no Secret: remove it, or set "
    "secret.create and secret.enabled to true")
    (join ", " .)) }}
  {{- end }}
{{- else if .Values.cloudConfigContents }}
  {{- with $sections }}
  {{- fail (printf (print "%s would be ignored, because cloudConfigContents is the whole "
    "of cloud.conf: move it there")
    (join ", " .)) }}
  {{- end }}
  {{- if and .Values.cloudsYaml (not (regexMatch `(?im)^\s*use-clouds\b` .Values.cloudConfigContents)) }}
  {{- fail (print "cloudsYaml would be ignored: add use-clouds = true and clouds-file = "
    "/etc/config/clouds.yaml to [Global] in cloudConfigContents") }}
  {{- end }}
{{- end }}

{{- $named := get (.Values.cloudConfig.instanceGroups | default dict) "user-data-namespace" }}
{{- if and $named (ne $named .Values.instanceGroups.userDataNamespace) }}
{{- fail (print "cloudConfig.instanceGroups.user-data-namespace would be ignored: set "
  "instanceGroups.userDataNamespace instead") }}
{{- end }}

{{- if .Values.instanceGroups.autoscaler.enabled }}
  {{- if not .Values.instanceGroups.enabled }}
  {{- fail "instanceGroups.autoscaler has nothing to scale: set instanceGroups.enabled too" }}
  {{- end }}
  {{- if not .Values.instanceGroups.autoscaler.tlsSecret }}
  {{- fail "instanceGroups.autoscaler.tlsSecret is missing: name a Secret with tls.crt, tls.key and ca.crt" }}
  {{- end }}
{{- end }}

{{- /*
Early charts of cloud-provider-openstack had no default selector, so ours may match no Node of such
a cluster.
*/}}
{{- $previous := lookup "apps/v1" "DaemonSet" .Release.Namespace (include "ccm.name" .) }}
{{- $label := "node-role.kubernetes.io/control-plane" }}
{{- if and (dig "spec" "template" "metadata" "labels" "heritage" "" $previous) (hasKey .Values.nodeSelector $label) }}
  {{- $nodes := (lookup "v1" "Node" "" "").items }}
  {{- $fits := not $nodes }}
  {{- range $nodes }}
    {{- $labels := .metadata.labels | default dict }}
    {{- $matches := hasKey $labels $label }}
    {{- range $key, $value := omit $.Values.nodeSelector $label }}
      {{- $matches = and $matches (hasKey $labels $key) (eq (get $labels $key) $value) }}
    {{- end }}
    {{- $fits = or $fits $matches }}
  {{- end }}
  {{- if not $fits }}
  {{- fail (printf (print "no Node matches nodeSelector %s, so no pod would run: to drop the "
    "default, set its key %s to null")
    (toJson .Values.nodeSelector) $label) }}
  {{- end }}
{{- end }}
