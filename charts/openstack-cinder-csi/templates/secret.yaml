{{- if and .Values.secret.enabled .Values.secret.create }}
apiVersion: v1
kind: Secret
{{- /* Kept, since it may be the only copy of the credentials and the controller manager may mount it too. */}}
{{ include "csi.metadata" (dict "root" . "name" .Values.secret.name "namespace" .Release.Namespace
  "annotations" (dict "helm.sh/resource-policy" "keep")) }}
type: Opaque
data:
  {{- range $file, $text := .Values.secret.data }}
  {{ quote $file }}: {{ b64enc $text | quote }}
  {{- end }}
{{- else }}
{{- include "moorline.keptSecret" . }}
{{- end }}
