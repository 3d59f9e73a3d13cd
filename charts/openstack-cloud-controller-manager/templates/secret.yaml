{{- if and .Values.secret.enabled .Values.secret.create }}
{{- $conf := .Values.cloudConfigContents | default (include "ccm.cloudConf" .) }}
{{- /* Values with no login would replace the credentials in the Secret by nothing. */}}
{{- if not (or .Values.cloudConfigContents .Values.cloudsYaml .Values.cloudConfig.global) }}
{{- fail (print "no cloud is configured: use --set-file cloudsYaml=clouds.yaml, "
  "cloudConfig.global or cloudConfigContents, or secret.create=false for a Secret of your own. "
  "To keep an installed release's values, add --reset-then-reuse-values") }}
{{- end }}
apiVersion: v1
kind: Secret
{{- /* Kept, since it may be the only copy of the credentials and the CSI driver mounts it too. */}}
{{ include "ccm.metadata" (dict "root" . "name" .Values.secret.name "namespace" .Release.Namespace "keep" true) }}
type: Opaque
data:
  cloud.conf: {{ b64enc $conf }}
  {{- with .Values.cloudsYaml }}
  clouds.yaml: {{ b64enc . }}
  {{- end }}
{{- else }}
{{- include "moorline.keptSecret" . }}
{{- end }}
