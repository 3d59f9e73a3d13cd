{{- /* Helm renders deeper folders first, so the other templates see only values that were read and checked here. */}}
{{- if not .Values.csiDriver }}
{{- fail "--reuse-values keeps the previous chart's defaults, its image among them: use --reset-then-reuse-values" }}
{{- end }}
{{- $_ := include "moorline.readValues" . }}
{{- if contains "provider-os/" .Values.csi.plugin.image.repository }}
{{- fail (print "csi.plugin.image.repository still names cloud-provider-openstack's image: set "
  "it and csi.plugin.image.tag to Moorline's") }}
{{- end }}
{{- if regexMatch `(?im)^\s*\[\s*global` .Values.csi.plugin.nodePlugin.config }}
{{- fail (print "csi.plugin.nodePlugin.config has a [Global] section: nodes need no "
  "credentials, and this text goes into a ConfigMap") }}
{{- end }}
{{- $secret := .Values.secret }}
{{- if and $secret.data (not (and $secret.enabled $secret.create)) }}
{{- fail (print "secret.data would be ignored, because the chart makes no Secret: remove it, or "
  "set secret.create and secret.enabled to true") }}
{{- end }}
{{- if and $secret.enabled $secret.create (not $secret.data) }}
{{- fail (print "secret.create would make an empty Secret: give secret.data, or set "
  "secret.create=false for a Secret of your own") }}
{{- end }}
{{- if and $secret.hostPath (or $secret.enabled (not $secret.hostMount)) }}
{{- fail "secret.hostPath would be ignored: remove it, or set secret.enabled=false and secret.hostMount=true" }}
{{- end }}
