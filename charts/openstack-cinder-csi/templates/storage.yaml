{{- $driver := "cinder.csi.openstack.org" }}
{{- $installed := lookup "storage.k8s.io/v1" "CSIDriver" "" $driver }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
{{ include "csi.metadata" (dict "root" . "name" $driver) }}
spec:
  attachRequired: true
  podInfoOnMount: true
  # Inline volumes are refused, but this list cannot be changed on an installed driver.
  volumeLifecycleModes: [Persistent, Ephemeral]
  fsGroupPolicy: {{ .Values.csiDriver.fsGroupPolicy | default (dig "spec" "fsGroupPolicy" "File" $installed) }}
  {{- if .Values.csiDriver.seLinuxMount }}
  seLinuxMount: true
  {{- end }}
  {{- if .Values.capacityTracking.enabled }}
  storageCapacity: true
  {{- end }}
{{- if .Values.storageClass.enabled }}
{{- range $policy := list "delete" "retain" }}
{{- $class := get $.Values.storageClass $policy }}
{{- $name := print "csi-cinder-sc-" $policy }}
{{- $parameters := include "csi.parameters" $class.parameters | fromJson }}
{{- $live := lookup "storage.k8s.io/v1" "StorageClass" "" $name }}
{{- $mode := $class.volumeBindingMode | default $live.volumeBindingMode | default "WaitForFirstConsumer" }}
{{- if and $live (or (ne $mode $live.volumeBindingMode)
  (not (deepEqual $parameters ($live.parameters | default dict)))) }}
{{- fail (printf (print "storageClass.%s changes volumeBindingMode or parameters, which Kubernetes does not allow: "
  "first run kubectl delete storageclass %s, which leaves its volumes alone")
  $policy $name) }}
{{- end }}
{{- $annotations := $class.isDefault | ternary (dict "storageclass.kubernetes.io/is-default-class" "true") dict }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
{{ include "csi.metadata" (dict "root" $ "name" $name "annotations" $annotations) }}
provisioner: {{ $driver }}
reclaimPolicy: {{ title $policy }}
allowVolumeExpansion: {{ $class.allowVolumeExpansion }}
volumeBindingMode: {{ $mode }}
{{- with $parameters }}
{{ dict "parameters" . | toYaml }}
{{- end }}
{{- end }}
{{- end }}
{{- with .Values.volumeSnapshotClass }}
{{- if .enabled }}
{{- $annotations := .isDefault | ternary (dict "snapshot.storage.kubernetes.io/is-default-class" "true") dict }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
{{ include "csi.metadata" (dict "root" $ "name" .name "annotations" $annotations) }}
driver: {{ $driver }}
deletionPolicy: {{ .deletionPolicy }}
{{- with include "csi.parameters" .parameters | fromJson }}
{{ dict "parameters" . | toYaml }}
{{- end }}
{{- end }}
{{- end }}
{{- with .Values.storageClass.custom }}
---
{{ . }}
{{- end }}
