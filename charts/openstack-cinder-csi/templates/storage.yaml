apiVersion: storage.k8s.io/v1
kind: CSIDriver
{{ include "csi.metadata" (dict "root" . "name" "cinder.csi.openstack.org") }}
spec:
  attachRequired: true
  podInfoOnMount: true
  # Inline volumes are refused, but this list cannot be changed on an installed driver.
  volumeLifecycleModes: [Persistent, Ephemeral]
{{- if .Values.storageClass.enabled }}
{{- range $policy := list "delete" "retain" }}
{{- $class := get $.Values.storageClass $policy }}
{{- $annotations := $class.isDefault | ternary (dict "storageclass.kubernetes.io/is-default-class" "true") dict }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
{{ include "csi.metadata" (dict "root" $ "name" (print "csi-cinder-sc-" $policy) "annotations" $annotations) }}
provisioner: cinder.csi.openstack.org
reclaimPolicy: {{ title $policy }}
allowVolumeExpansion: {{ $class.allowVolumeExpansion }}
{{- end }}
{{- end }}
{{- with .Values.storageClass.custom }}
---
{{ . }}
{{- end }}
