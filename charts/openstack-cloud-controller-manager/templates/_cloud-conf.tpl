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
{{- $config := .Values.cloudConfig }}
{{- $global := deepCopy ($config.global | default dict) }}
{{- if .Values.cloudsYaml }}
{{- $global = merge $global (dict "use-clouds" true "clouds-file" "/etc/config/clouds.yaml") }}
{{- end }}
{{- include "ccm.section" (list "Global" $global) }}
{{- range $name := list "networking" "loadBalancer" "blockStorage" "metadata" "route" }}
{{- include "ccm.section" (list (title $name) (get $config $name)) }}
{{- end }}
{{- if .Values.instanceGroups.enabled }}
{{- include "ccm.section" (list "InstanceGroups" (dict "user-data-namespace" .Values.instanceGroups.userDataNamespace)) }}
{{- end }}
{{- range $name, $class := $config.loadBalancerClasses }}
{{- include "ccm.section" (list (printf "LoadBalancerClass %q" $name) $class) }}
{{- end }}
{{- end }}
