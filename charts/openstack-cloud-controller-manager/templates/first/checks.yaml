{{- /* Helm renders deeper folders first, so these messages come before any error that the same values cause. */}}
{{- if not .Values.kind }}
{{- fail "--reuse-values keeps the previous chart's defaults, its image among them: use --reset-then-reuse-values" }}
{{- end }}
{{- if contains "provider-os/" .Values.image.repository }}
{{- fail "image.repository still names cloud-provider-openstack's image: set it and image.tag to Moorline's" }}
{{- end }}
