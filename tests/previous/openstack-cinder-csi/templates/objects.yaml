{{- $folder := .Values.early | ternary "/etc/kubernetes" "/etc/config" }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: cinder.csi.openstack.org}
spec:
  attachRequired: true
  podInfoOnMount: true
  volumeLifecycleModes: [Persistent, Ephemeral]
{{- range $policy := .Values.manifests | ternary list (list "delete" "retain") }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: csi-cinder-sc-{{ $policy }}}
provisioner: cinder.csi.openstack.org
reclaimPolicy: {{ title $policy }}
allowVolumeExpansion: true
{{- end }}
{{- range $part, $kind := dict "controller" "Deployment" "node" "DaemonSet" }}
{{- $name := printf "%s-%splugin" $.Chart.Name $part }}
{{- $selector := dict "app" $.Chart.Name "component" (print $part "plugin") "release" $.Release.Name }}
{{- if $.Values.manifests }}
{{- $name = printf "csi-cinder-%splugin" $part }}
{{- $selector = dict "app" $name }}
{{- end }}
---
apiVersion: apps/v1
kind: {{ $kind }}
metadata: {name: {{ $name }}}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ toJson $selector }}
    spec:
      serviceAccountName: csi-cinder-{{ $part }}-sa
      hostNetwork: {{ eq $part "node" }}
      containers:
        - name: cinder-csi-plugin
          image: {{ $.Values.csi.plugin.image.repository }}:{{ $.Values.csi.plugin.image.tag | default
            $.Chart.AppVersion }}
          args:
            - /bin/cinder-csi-plugin
            - -v=2
            - --endpoint=$(CSI_ENDPOINT)
            - --cloud-config=$(CLOUD_CONFIG)
            {{- if eq $part "node" }}
            - --provide-controller-service=false
            {{- else if $.Values.manifests }}
            - --cluster=$(CLUSTER_NAME)
            - --pvc-annotations
            {{- else }}
            - --cluster=$(CLUSTER_NAME)
            - --provide-node-service=false
            {{- end }}
          env:
            - {name: CSI_ENDPOINT, value: "unix://csi/csi.sock"}
            - {name: CLOUD_CONFIG, value: {{ $folder }}/cloud.conf}
            - {name: CLUSTER_NAME, value: {{ $.Values.clusterID }}}
          ports:
            - {name: healthz, containerPort: 9808}
          livenessProbe:
            httpGet: {path: /healthz, port: healthz}
          volumeMounts:
            - {name: socket-dir, mountPath: /csi}
            - {name: cloud-config, mountPath: {{ $folder }}, readOnly: true}
        {{- if eq $part "controller" }}
        - name: csi-provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:v5.3.0
          args: [--csi-address=/csi/csi.sock, --timeout=3m, --leader-election=true, --default-fstype=ext4,
            --feature-gates=Topology=true, --extra-create-metadata]
        - name: csi-snapshotter
          image: registry.k8s.io/sig-storage/csi-snapshotter:v8.4.0
          args: [--csi-address=/csi/csi.sock, --timeout=3m, --leader-election=true]
        {{- end }}
      volumes:
        - name: socket-dir
          {{- if eq $part "node" }}
          hostPath: {path: /var/lib/kubelet/plugins/cinder.csi.openstack.org, type: DirectoryOrCreate}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: cloud-config
          {{- if $.Values.secret.enabled }}
          secret: {secretName: {{ $.Values.secret.name }}}
          {{- else }}
          hostPath: {path: {{ $folder }}}
          {{- end }}
{{- end }}
