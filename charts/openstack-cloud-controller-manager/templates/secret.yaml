{{- if and .Values.secret.enabled .Values.secret.create }}
{{- $conf := .Values.cloudConfigContents | default (include "ccm.cloudConf" .) }}
{{- if not (trim $conf) }}
{{- fail "no cloud is configured: use --set-file cloudsYaml=clouds.yaml, cloudConfig.global or cloudConfigContents, or secret.create=false for a Secret of your own" }}
{{- end }}
apiVersion: v1
kind: Secret
{{ include "ccm.metadata" (dict "root" . "name" .Values.secret.name "namespace" .Release.Namespace) }}
type: Opaque
data:
  cloud.conf: {{ b64enc $conf }}
  {{- with .Values.cloudsYaml }}
  clouds.yaml: {{ b64enc . }}
  {{- end }}
{{- end }}
