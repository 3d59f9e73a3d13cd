{{- /* Helm renders deeper folders first, so these messages come before any error that the same values cause. */}}
{{- if not .Values.prometheusRule }}
{{- fail "--reuse-values keeps the previous chart's defaults, its image among them: use --reset-then-reuse-values" }}
{{- end }}
{{- if contains "provider-os/" .Values.csi.plugin.image.repository }}
{{- fail "csi.plugin.image.repository still names cloud-provider-openstack's image: set it and csi.plugin.image.tag to Moorline's" }}
{{- end }}
{{- if regexMatch `(?im)^\s*\[\s*global` (.Values.csi.plugin.nodePlugin.config | default "") }}
{{- fail "csi.plugin.nodePlugin.config has a [Global] section: nodes need no credentials, and this text goes into a ConfigMap" }}
{{- end }}
