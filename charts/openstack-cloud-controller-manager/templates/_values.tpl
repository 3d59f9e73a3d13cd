{{/* Both charts have this file. Edit the controller manager's, and run `make generate`. */}}

{{/*
Gives each value the type of its default, and fails on a key that is a near miss of one of ours.
Prints the other unknown keys: a values file may hold them for a parent chart or for YAML anchors.
Templates cannot read values.yaml, so files/defaults.json is generated from it.
*/}}
{{- define "moorline.readValues" -}}
{{ include "moorline.readMap" (list .Values (.Files.Get "files/defaults.json" | fromJson) "") }}
{{- end }}

{{/* Takes a list of the given map, its defaults, and its dotted name with a final dot. */}}
{{- define "moorline.readMap" -}}
{{- $given := index . 0 }}
{{- $defaults := index . 1 }}
{{- $prefix := index . 2 }}
{{- range $key, $default := $defaults }}
  {{- $value := get $given $key }}
  {{- if kindIs "bool" $default }}{{ $value = eq (toString $value) "true" }}
  {{- else if kindIs "map" $default }}{{ $value = $value | default dict }}
  {{- else if kindIs "slice" $default }}{{ $value = $value | default list }}
  {{- else if kindIs "float64" $default }}
    {{- if has (toString $value) (list "" "<nil>") }}{{ $value = $default }}{{ end }}
  {{- else if kindIs "invalid" $value }}{{ $value = "" }}
  {{- /* JSON spells numbers out, where toString would give 1e+06. */}}
  {{- else if and (kindIs "string" $default) (not (kindIs "string" $value)) }}{{ $value = toJson $value }}
  {{- end }}
  {{- $_ := set $given $key $value }}
  {{- if include "moorline.hasFixedKeys" (list $key $default) }}
    {{- include "moorline.readMap" (list $value $default (print $prefix $key ".")) }}
  {{- end }}
{{- end }}
{{- range $key, $_ := $given }}
  {{- /* A parent chart sets these two. */}}
  {{- if not (or (hasKey $defaults $key) (has (print $prefix $key) (list "enabled" "global"))) }}
    {{- with include "moorline.nearMisses" (list $key $defaults $prefix) }}
      {{- fail (printf "the value %s%s would be ignored: did you mean %s?" $prefix $key .) }}
    {{- end }}
    {{- println (print $prefix $key) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes a list of a key and its default. Labels and Kubernetes' own structures take any key. */}}
{{- define "moorline.hasFixedKeys" -}}
{{- $anyKey := regexMatch "(?i)(labels|nodeSelector|resources|securityContext|strategy)$" (first .) }}
{{- if and (kindIs "map" (last .)) (last .) (not $anyKey) }}true{{ end }}
{{- end }}

{{/* The dotted names of all values in a map of defaults. Takes a list of the map and a prefix. */}}
{{- define "moorline.valueNames" -}}
{{- range $key, $default := first . }}
  {{- println (print (last $) $key) }}
  {{- if include "moorline.hasFixedKeys" (list $key $default) }}
    {{- include "moorline.valueNames" (list $default (print (last $) $key ".")) }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
The values that a key probably meant. Case and punctuation aside, their names are one edit away from
it, or end with it. Takes a list of the key, the defaults beside it, and their prefix.
*/}}
{{- define "moorline.nearMisses" -}}
{{- $key := regexReplaceAll "[^a-z0-9]" (lower (first .)) "" }}
{{- $edits := list $key }}
{{- if and (gt (len $key) 3) (lt (len $key) 64) }}
  {{- $edits = list (print ".*" $key) (print $key ".") }}
  {{- range $at := until (len $key) }}
    {{- $head := substr 0 $at $key }}
    {{- $letter := substr $at (int (add1 $at)) $key }}
    {{- $tail := trimPrefix (print $head $letter) $key }}
    {{- $swapped := print $head (trunc 1 $tail) $letter (trimPrefix (trunc 1 $tail) $tail) }}
    {{- $edits = concat $edits (list (print $head ".?" $tail) (print $head "." $letter $tail) $swapped) }}
  {{- end }}
{{- end }}
{{- $pattern := printf "^(%s)$" (join "|" $edits) }}
{{- $found := list }}
{{- range $name := include "moorline.valueNames" (list (index . 1) "") | splitList "\n" | compact }}
  {{- if regexMatch $pattern (lower $name | replace "." "") }}
    {{- $found = append $found (print (last $) $name) }}
  {{- end }}
{{- end }}
{{- join " or " $found }}
{{- end }}

{{/* Flags as a JSON list. Takes a list of root and of values that are each a list or YAML text, and a template. */}}
{{- define "moorline.args" -}}
{{- $args := list }}
{{- range $extra := rest . | compact }}
  {{- $text := tpl (kindIs "string" $extra | ternary $extra (toYaml $extra)) (first $) }}
  {{- $parsed := fromYamlArray $text | toStrings }}
  {{- /* fromYamlArray returns its error as the list's only item. */}}
  {{- if and $parsed (hasPrefix "error " (first $parsed)) }}
    {{- fail (printf "extra flags must be a list, or lines that start with \"- \": %s" $text) }}
  {{- end }}
  {{- $args = concat $args $parsed }}
{{- end }}
{{- toJson $args }}
{{- end }}

{{/*
The value that extra flags give one flag, since probes, ports and rights have to follow it.
Takes root, args (as in values), env, name and default.
*/}}
{{- define "moorline.flag" -}}
{{- $flag := print "--" .name }}
{{- $value := .default }}
{{- $previous := "" }}
{{- range $arg := include "moorline.args" (list .root .args) | fromJsonArray }}
  {{- $arg = regexReplaceAll "^--?" $arg "--" }}
  {{- if hasPrefix (print $flag "=") $arg }}{{ $value = trimPrefix (print $flag "=") $arg }}
  {{- else if eq $arg $flag }}{{ $value = "true" }}
  {{- else if and (eq $previous $flag) (not (hasPrefix "-" $arg)) }}{{ $value = $arg }}
  {{- end }}
  {{- $previous = $arg }}
{{- end }}
{{- range .env }}
  {{- $isNamespace := eq (dig "valueFrom" "fieldRef" "fieldPath" "" .) "metadata.namespace" }}
  {{- $reference := printf "$(%s)" .name }}
  {{- with $isNamespace | ternary $.root.Release.Namespace .value }}
    {{- $value = replace $reference (toString .) $value }}
  {{- end }}
{{- end }}
{{- $value }}
{{- end }}

{{/*
Our variables, unless the user sets them, and then the user's, as a JSON list. Takes a list of a map
and a list.
*/}}
{{- define "moorline.env" -}}
{{- $ours := deepCopy (first .) }}
{{- range last . }}{{ $_ := unset $ours .name }}{{ end }}
{{- $env := list }}
{{- range $name, $value := $ours }}{{ $env = append $env (dict "name" $name "value" $value) }}{{ end }}
{{- concat $env (last .) | toJson }}
{{- end }}

{{/*
A container's resources and securityContext. Helm merges our defaults into the user's, so this drops
the defaults that Kubernetes would refuse beside them.
*/}}
{{- define "moorline.confinement" -}}
{{- $resources := deepCopy .resources }}
{{- range $name, $request := $resources.requests }}
  {{- with get ($resources.limits | default dict) $name }}
    {{- if lt (include "moorline.quantity" . | float64) (include "moorline.quantity" $request | float64) }}
      {{- $_ := set $resources.requests $name . }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $security := .securityContext }}
{{- $added := ($security.capabilities | default dict).add | default list }}
{{- if or $security.privileged (has "CAP_SYS_ADMIN" $added) }}
  {{- $security = omit $security "allowPrivilegeEscalation" }}
{{- end }}
{{- dict "resources" $resources "securityContext" $security | toYaml }}
{{- end }}

{{/* A quantity such as 50m or 64Mi as a plain number. */}}
{{- define "moorline.quantity" -}}
{{- $number := regexFind "^[0-9.]+([eE][+-]?[0-9]+)?" (toString .) }}
{{- $units := dict "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12
  "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- mulf $number (get $units (trimPrefix $number (toString .)) | default 1) }}
{{- end }}

{{/*
With secret.create turned off, Helm would delete the Secret that this release made and that the pods
still mount. One without the keep policy is rendered once more, with that policy.
*/}}
{{- define "moorline.keptSecret" -}}
{{- $live := lookup "v1" "Secret" .Release.Namespace .Values.secret.name }}
{{- $annotations := dig "metadata" "annotations" dict $live }}
{{- if and (eq (get $annotations "meta.helm.sh/release-name") .Release.Name)
  (not (get $annotations "helm.sh/resource-policy")) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Values.secret.name }}
  namespace: {{ .Release.Namespace }}
  annotations:
    helm.sh/resource-policy: keep
{{ pick $live "type" "data" | toYaml }}
{{- end }}
{{- end }}
