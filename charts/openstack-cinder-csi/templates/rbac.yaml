{{- $subjects := dict "subjects"
  (list (dict "kind" "ServiceAccount" "name" "csi-cinder-controller-sa" "namespace" .Release.Namespace)) | toYaml }}
{{- $sidecars := .Files.Get "files/rules.yaml" | fromYaml }}
{{- if not .Values.csi.snapshotter.enabled }}{{ $sidecars = omit $sidecars "snapshotter" }}{{ end }}
{{- /* The resizer watches Pods only if this flag, which we turn off, is turned on again. */}}
{{- if contains "handle-volume-inuse-error" (toString .Values.csi.resizer.extraArgs) }}
{{- $_ := set $sidecars "resizer"
  (append $sidecars.resizer (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list" "watch"))) }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
{{ include "csi.metadata" (dict "root" . "name" "csi-cinder-controller-sa" "namespace" .Release.Namespace) }}
---
# Nodes never call the Kubernetes API, so this account has no rights.
apiVersion: v1
kind: ServiceAccount
{{ include "csi.metadata" (dict "root" . "name" "csi-cinder-node-sa" "namespace" .Release.Namespace) }}
{{- range $key, $rules := $sidecars }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "csi.metadata" (dict "root" $ "name" (printf "csi-%s-role" $key)) }}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- concat $rules (get $.Values.csi $key).extraRbac | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "csi.metadata" (dict "root" $ "name" (printf "csi-%s-binding" $key)) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi-{{ $key }}-role}
{{ $subjects }}
{{- end }}
{{- /* The driver's own Lease is in its pod's namespace. A flag can move each sidecar's. */}}
{{- $leaseNamespaces := list .Release.Namespace }}
{{- range $key, $_ := $sidecars }}
{{- $sidecar := get $.Values.csi $key }}
{{- $leaseNamespaces = append $leaseNamespaces (include "moorline.flag" (dict "root" $ "args" $sidecar.extraArgs
  "env" $sidecar.extraEnv "name" "leader-election-namespace" "default" "")) }}
{{- end }}
{{- range $namespace := compact $leaseNamespaces | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "csi.metadata" (dict "root" $ "name" "csi-cinder-leases" "namespace" $namespace) }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames:
      - cinder-csi-openstack-org
      - external-attacher-leader-cinder-csi-openstack-org
      - external-resizer-cinder-csi-openstack-org
      - external-snapshotter-leader-cinder-csi-openstack-org
      - moorline-servers-cinder-csi
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "csi.metadata" (dict "root" $ "name" "csi-cinder-leases" "namespace" $namespace) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: csi-cinder-leases}
{{ $subjects }}
{{- end }}
{{- if .Values.capacityTracking.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "csi.metadata" (dict "root" . "name" "csi-cinder-capacity" "namespace" .Release.Namespace) }}
rules:
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [get, list, watch, create, update, patch, delete]
  # The provisioner follows its pod's owners up to the Deployment, which then owns those objects.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "csi.metadata" (dict "root" . "name" "csi-cinder-capacity" "namespace" .Release.Namespace) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: csi-cinder-capacity}
{{ $subjects }}
{{- end }}
