{{- if .Values.instanceGroups.enabled }}
{{- $role := print .Values.clusterRoleName ":instance-groups" }}
{{- $namespace := .Values.instanceGroups.userDataNamespace }}
{{- /* Earlier releases read user data from kube-system. A group whose Secret stayed there could build no server. */}}
{{- if .Capabilities.APIVersions.Has "moorline.io/v1alpha1" }}
{{- range (lookup "moorline.io/v1alpha1" "InstanceGroup" "" "").items }}
  {{- $secret := .spec.userDataSecret }}
  {{- if and $secret (lookup "v1" "Secret" "kube-system" $secret) (not (lookup "v1" "Secret" $namespace $secret)) }}
  {{- fail (printf (print "InstanceGroup %s uses the Secret kube-system/%s, but user data is read from the namespace "
    "%s: copy the Secret there, or set instanceGroups.userDataNamespace=kube-system")
    .metadata.name $secret $namespace) }}
  {{- end }}
{{- end }}
{{- end }}
{{ .Files.Get "files/instance-group-crd.yaml" }}
{{- /* Helm refuses to take over a Namespace that somebody else made. */}}
{{- $live := lookup "v1" "Namespace" "" $namespace }}
{{- $owner := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live }}
{{- if and (eq $namespace "moorline-user-data") (or (not $live) (eq $owner .Release.Name)) }}
---
apiVersion: v1
kind: Namespace
{{ include "ccm.metadata" (dict "root" . "name" $namespace "keep" true) }}
{{- end }}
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
{{- if .Values.instanceGroups.autoscaler.enabled }}
---
# The certificate holds this name, so it does not follow nameOverride. Every replica serves.
apiVersion: v1
kind: Service
{{ include "ccm.metadata" (dict "root" . "name" "moorline-autoscaler" "namespace" .Release.Namespace) }}
spec:
  selector:
    {{- include "ccm.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: {{ .Values.instanceGroups.autoscaler.port }}
{{- end }}
{{- end }}
