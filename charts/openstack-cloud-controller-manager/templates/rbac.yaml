{{- $role := .Values.clusterRoleName }}
{{- $leaseNamespace := include "ccm.flag" (list . "leader-elect-resource-namespace" "kube-system") }}
apiVersion: v1
kind: ServiceAccount
{{ include "ccm.metadata" (dict "root" . "name" .Values.serviceAccountName "namespace" .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "ccm.metadata" (dict "root" . "name" $role) }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, update, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status, services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # For pods as members, and their readiness gate.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # The Nodes' heartbeats tell this cluster from a clone of it.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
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
{{ include "ccm.metadata" (dict "root" . "name" (print $role ":lease") "namespace" $leaseNamespace) }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames:
      - {{ include "ccm.flag" (list . "leader-elect-resource-name" "cloud-controller-manager") | quote }}
      - moorline-servers
      {{- if include "ccm.isOn" (list . "enable-leader-migration") }}
      - cloud-provider-extraction-migration
      {{- end }}
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "ccm.metadata" (dict "root" . "name" (print $role ":lease") "namespace" $leaseNamespace) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "{{ $role }}:lease"}
{{ include "ccm.subjects" . }}
---
# The HTTPS port reads the cluster's client CAs at start.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "ccm.metadata" (dict "root" . "name" (print $role ":authentication-reader") "namespace" "kube-system") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
{{ include "ccm.subjects" . }}
{{- if include "ccm.isOn" (list . "use-service-account-credentials") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "ccm.metadata" (dict "root" . "name" (print $role ":accounts") "namespace" "kube-system") }}
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [cloud-controller-manager, node-controller, route-controller, service-controller]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "ccm.metadata" (dict "root" . "name" (print $role ":accounts") "namespace" "kube-system") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "{{ $role }}:accounts"}
{{ include "ccm.subjects" . }}
{{- end }}
