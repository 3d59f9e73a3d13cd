{{- $read := list "get" "list" "watch" }}
{{- $write := list "get" "list" "watch" "create" "update" "patch" "delete" }}
{{- $common := dict "/events" (list "list" "watch" "create" "update" "patch") "coordination.k8s.io/leases" $write }}
{{- /*
By group/resource. The real role may only get and list VolumeSnapshots, but the tests run a newer
provisioner.
*/}}
{{- $roles := dict
  "provisioner" (dict "/persistentvolumes" (concat $read (list "create" "delete" "patch"))
    "/persistentvolumeclaims" (append $read "update") "/nodes" $read
    "storage.k8s.io/storageclasses" $read "storage.k8s.io/csinodes" $read
    "snapshot.storage.k8s.io/volumesnapshots" (append $read "update")
    "snapshot.storage.k8s.io/volumesnapshotcontents" (list "get" "list"))
  "attacher" (dict "/persistentvolumes" (append $read "patch") "storage.k8s.io/csinodes" $read
    "storage.k8s.io/volumeattachments" (append $read "patch") "storage.k8s.io/volumeattachments/status" (list "patch"))
  "snapshotter" (dict "snapshot.storage.k8s.io/volumesnapshotclasses" $read
    "snapshot.storage.k8s.io/volumesnapshotcontents" $write
    "snapshot.storage.k8s.io/volumesnapshotcontents/status" (list "update" "patch"))
  "resizer" (dict "/persistentvolumes" (append $read "patch") "/persistentvolumeclaims" $read "/pods" $read
    "/persistentvolumeclaims/status" (list "patch"))
  "nodeplugin" dict }}
{{- range $account := list "controller" "node" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: csi-cinder-{{ $account }}-sa}
{{- end }}
{{- range $name, $rules := $roles }}
{{- $node := eq $name "nodeplugin" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: csi-{{ $name }}-role}
rules:
  {{- range $what, $verbs := merge $rules ($node | ternary (pick $common "/events") $common) }}
  {{- $parts := splitn "/" 2 $what }}
  - {apiGroups: [{{ quote $parts._0 }}], resources: [{{ $parts._1 }}], verbs: {{ toJson $verbs }}}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: csi-{{ $name }}-binding}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi-{{ $name }}-role}
subjects:
  - kind: ServiceAccount
    name: csi-cinder-{{ $node | ternary "node" "controller" }}-sa
    namespace: {{ $.Release.Namespace }}
{{- end }}
