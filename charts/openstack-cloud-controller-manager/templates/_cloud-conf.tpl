{{/* One section of cloud.conf. Takes a list of its header and its map of keys. */}}
{{- define "ccm.section" -}}
{{- with last . }}
[{{ first $ }}]
{{- range $key, $values := . }}
{{- range $value := kindIs "slice" $values | ternary $values (list $values) }}
{{- if not (kindIs "invalid" $value) }}
{{- /* JSON spells numbers out, where toString would give 1e+06. */}}
{{- $text := kindIs "string" $value | ternary $value (toJson $value) }}
{{ $key }} = "{{ $text | replace "\\" "\\\\" | replace "\"" "\\\"" | replace "\n" "\\n" }}"
{{- end }}
{{- end }}
{{- end }}
{{ end }}
{{- end }}

{{- define "ccm.cloudConf" -}}
{{- $config := deepCopy .Values.cloudConfig }}
{{- if .Values.cloudsYaml }}
{{- $_ := merge $config.global (dict "use-clouds" true "clouds-file" "/etc/config/clouds.yaml") }}
{{- end }}
{{- if .Values.instanceGroups.enabled }}
{{- $ours := dict "user-data-namespace" .Values.instanceGroups.userDataNamespace }}
{{- $_ := set $config "instanceGroups" (merge $ours ($config.instanceGroups | default dict)) }}
{{- end }}
{{- include "ccm.section" (list "Global" $config.global) }}
{{- range $name, $keys := omit $config "global" "loadBalancerClasses" }}
{{- include "ccm.section" (list (print (trunc 1 $name | upper) (substr 1 -1 $name)) $keys) }}
{{- end }}
{{- range $name, $class := $config.loadBalancerClasses }}
{{- include "ccm.section" (list (printf "LoadBalancerClass %q" $name) $class) }}
{{- end }}
{{- end }}
