{{- if .Values.secret.create }}
apiVersion: v1
kind: Secret
{{ include "csi.metadata" (dict "root" . "name" .Values.secret.name "namespace" .Release.Namespace) }}
type: Opaque
data:
  {{- range $file, $text := .Values.secret.data }}
  {{ quote $file }}: {{ b64enc $text | quote }}
  {{- end }}
{{- end }}
