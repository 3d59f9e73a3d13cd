{{- if .Values.instanceGroups.enabled }}
{{- $role := print .Values.clusterRoleName ":instance-groups" }}
{{- $namespace := .Values.instanceGroups.userDataNamespace }}
{{ .Files.Get "files/instance-group-crd.yaml" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "ccm.metadata" (dict "root" . "name" $role) }}
rules:
  - apiGroups: [moorline.io]
    resources: [instancegroups]
    verbs: [get, list, watch, patch]
  - apiGroups: [moorline.io]
    resources: [instancegroups/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Its UID marks the cluster's servers.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kubernetes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "ccm.metadata" (dict "root" . "name" $role) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
{{ include "ccm.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "ccm.metadata" (dict "root" . "name" $role "namespace" $namespace) }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "ccm.metadata" (dict "root" . "name" $role "namespace" $namespace) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $role }}}
{{ include "ccm.subjects" . }}
{{- end }}
