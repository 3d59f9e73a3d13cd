{{/*
cloud-provider-openstack's charts kept cloud.conf in /etc/kubernetes up to 2.32, and in /etc/config since.
Users' mounts, files on hosts and ca-file settings name either.
*/}}

{{/* Prints true if a mount is at the folder or inside it. Takes a list of the mounts and the folder. */}}
{{- define "csi.mountsInto" -}}
{{- range first . }}{{ if hasPrefix (print (last $) "/") (print (clean .mountPath) "/") }}true{{ end }}{{ end }}
{{- end }}

{{/* The folder in the controller's pod that holds cloud.conf. */}}
{{- define "csi.configFolder" -}}
{{- $mounts := .Values.csi.plugin.volumeMounts }}
{{- $folder := "/etc/config" }}
{{- if not (include "csi.mountsInto" (list $mounts $folder)) }}
  {{- range $mounts }}
    {{- if has (clean .mountPath) (list "/etc/kubernetes" (print "/etc/kubernetes/" $.Values.secret.filename)) }}
      {{- $folder = "/etc/kubernetes" }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $folder }}
{{- end }}

{{/* The folder on the host that holds cloud.conf. An upgrade keeps the one in use. */}}
{{- define "csi.hostFolder" -}}
{{- $folder := include "csi.configFolder" . }}
{{- $name := include "csi.workloadName" (dict "root" . "part" "controllerPlugin") }}
{{- range lookup "apps/v1" "Deployment" .Release.Namespace $name | dig "spec" "template" "spec" "volumes" list }}
  {{- if and (eq .name "cloud-config") .hostPath }}{{ $folder = .hostPath.path }}{{ end }}
{{- end }}
{{- .Values.secret.hostPath | default $folder }}
{{- end }}

{{/* csi.plugin.volumeMounts as a JSON list, with cloud.conf's volume also at /etc/kubernetes if that is free. */}}
{{- define "csi.controllerMounts" -}}
{{- $mounts := .Values.csi.plugin.volumeMounts }}
{{- if and (or .Values.secret.enabled .Values.secret.hostMount)
  (not (include "csi.mountsInto" (list $mounts "/etc/kubernetes"))) }}
  {{- $mounts = append $mounts (dict "name" "cloud-config" "mountPath" "/etc/kubernetes" "readOnly" true) }}
{{- end }}
{{- toJson $mounts }}
{{- end }}

{{/* The nodes' cloud.conf. Comments are not copied, because they often hold old credentials. */}}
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
