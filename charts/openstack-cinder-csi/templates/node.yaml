{{- $config := include "csi.workloadName" (dict "root" . "part" "nodePlugin") }}
{{- $plugin := .Values.csi.plugin }}
{{- $values := $plugin.nodePlugin }}
{{- $kubelet := trimSuffix "/" $values.kubeletDir }}
{{- $extraArgs := include "moorline.args" (list . $plugin.extraArgs $values.extraArgs) | fromJsonArray }}

{{- /* csi.plugin.extraEnv may hold credentials, so nodes get only what their flags refer to, directly or not. */}}
{{- $env := $values.extraEnv }}
{{- range reverse $plugin.extraEnv }}
  {{- $given := toJson $env }}
  {{- $needed := contains (printf "$(%s)" .name) (print $extraArgs $given) }}
  {{- if and $needed (not (contains (printf `"name":%q` .name) $given)) }}{{ $env = prepend $env . }}{{ end }}
{{- end }}

{{- $registrarArgs := list (printf "--kubelet-registration-path=%s/plugins/cinder.csi.openstack.org/csi.sock"
  $kubelet) }}
{{- $registrarMounts := list (dict "name" "registration-dir" "mountPath" "/registration") }}
apiVersion: v1
kind: ConfigMap
{{ include "csi.metadata" (dict "root" . "name" $config "namespace" .Release.Namespace) }}
data:
  cloud.conf: {{ include "csi.nodeConfig" . | toJson }}
{{- range $region := keys .Values.regions | sortAlpha | default (list "") }}
{{- $workload := dict "root" $ "part" "nodePlugin" "region" $region }}
{{- $args := list "/bin/cinder-csi-plugin" "--endpoint=unix://csi/csi.sock" "--provide-controller-service=false"
  "--cloud-config=/etc/config/cloud.conf" }}
{{- with $region }}{{ $args = append $args (print "--additional-topology=topology.kubernetes.io/region=" .) }}{{ end }}
---
apiVersion: apps/v1
kind: DaemonSet
{{ include "csi.metadata" (dict "root" $ "name" (include "csi.workloadName" $workload)
  "namespace" $.Release.Namespace) }}
spec:
  selector:
    matchLabels:
      {{- include "csi.selector" $workload | nindent 6 }}
  template:
    metadata:
      {{- include "csi.podMetadata" $workload | nindent 6 }}
    spec:
      serviceAccountName: csi-cinder-node-sa
      automountServiceAccountToken: false
      # Network plugins often keep pods away from the metadata service.
      hostNetwork: true
      {{- include "csi.placement" $workload | nindent 6 }}
      {{- with $values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - {{ include "csi.container" (dict "root" $ "name" "cinder-csi-plugin" "values" $plugin "args" $args
            "extraArgs" $extraArgs
            "env" $env "securityContext" (dict "privileged" true)) | indent 10 | trim }}
          {{- include "csi.probes" (dict "root" $ "host" "127.0.0.1") | nindent 10 }}
          volumeMounts:
            - name: socket-dir
              mountPath: /csi
            - name: kubelet-dir
              mountPath: {{ $kubelet }}
              mountPropagation: Bidirectional
            # Volumes, and the config drive.
            - name: pods-probe-dir
              mountPath: /dev
              mountPropagation: HostToContainer
            - name: node-config
              mountPath: /etc/config
              readOnly: true
            {{- with $values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        - {{ include "csi.sidecar" (merge (dict "key" "nodeDriverRegistrar" "name" "node-driver-registrar"
            "args" $registrarArgs "mounts" $registrarMounts) $workload) | indent 10 | trim }}
        - {{ include "csi.sidecar" (merge (dict "key" "livenessprobe" "name" "liveness-probe"
            "args" (list "--http-endpoint=127.0.0.1:9808")) $workload) | indent 10 | trim }}
      volumes:
        - name: socket-dir
          hostPath:
            path: {{ $kubelet }}/plugins/cinder.csi.openstack.org
            type: DirectoryOrCreate
        - name: registration-dir
          hostPath:
            path: {{ $kubelet }}/plugins_registry
            type: Directory
        - name: kubelet-dir
          hostPath:
            path: {{ $kubelet }}
            type: Directory
        - name: pods-probe-dir
          hostPath:
            path: /dev
            type: Directory
        - name: node-config
          configMap:
            name: {{ $config }}
        {{- with $values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
