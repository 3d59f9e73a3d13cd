{{- if .Values.tlsSecrets.enabled }}
{{- $role := print .Values.clusterRoleName ":tls-secrets" }}
{{- $kind := empty .Values.tlsSecrets.namespaces | ternary "ClusterRole" "Role" }}
{{- range .Values.tlsSecrets.namespaces | uniq | default (list "") }}
{{- $metadata := include "ccm.metadata" (dict "root" $ "name" $role "namespace" (and . (quote .))) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $role }}}
{{ include "ccm.subjects" $ }}
{{- end }}
{{- end }}
