{{- $workload := dict "root" . "part" "controllerPlugin" }}
{{- $name := include "csi.workloadName" $workload }}
{{- $plugin := .Values.csi.plugin }}
{{- $values := $plugin.controllerPlugin }}
{{- $serveMetrics := or $plugin.httpEndpoint.enabled $plugin.podMonitor.enabled }}

{{- $args := list "/bin/cinder-csi-plugin" "--endpoint=unix://csi/csi.sock" "--provide-node-service=false" (print "--cloud-config=/etc/config/" .Values.secret.filename) (print "--cluster=" .Values.clusterID) }}
{{- if .Values.pvcAnnotations }}{{ $args = append $args "--pvc-annotations" }}{{ end }}
{{- if $serveMetrics }}{{ $args = append $args (printf "--http-endpoint=:%v" $plugin.httpEndpoint.port) }}{{ end }}

{{- $common := list (print "--timeout=" .Values.timeout) "--leader-election=true" }}
{{- $sidecars := dict
  "provisioner" (list "--default-fstype=ext4" "--extra-create-metadata")
  "attacher" (list "--default-fstype=ext4")
  "resizer" (list "--handle-volume-inuse-error=false") }}
{{- if ne (toString .Values.csi.provisioner.topology) "true" }}
{{- $_ := set $sidecars "provisioner" (append $sidecars.provisioner "--feature-gates=Topology=false") }}
{{- end }}
{{- if .Values.csi.snapshotter.enabled }}{{ $_ := set $sidecars "snapshotter" (list "--extra-create-metadata") }}{{ end }}
apiVersion: apps/v1
kind: Deployment
{{ include "csi.metadata" (dict "root" . "name" $name "namespace" .Release.Namespace) }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    {{- eq $values.strategy.type "Recreate" | ternary (pick $values.strategy "type") $values.strategy | toYaml | nindent 4 }}
  selector:
    matchLabels:
      {{- include "csi.selector" $workload | nindent 6 }}
  template:
    metadata:
      {{- include "csi.podMetadata" $workload | nindent 6 }}
    spec:
      serviceAccountName: csi-cinder-controller-sa
      {{- include "csi.placement" $workload | nindent 6 }}
      securityContext:
        {{- mergeOverwrite (dict "runAsUser" (.Values.secret.enabled | ternary 65532 0)) ($values.podSecurityContext | default dict) | toYaml | nindent 8 }}
      containers:
        - {{ include "csi.container" (dict "root" . "name" "cinder-csi-plugin" "values" $plugin "args" $args "extraArgs" (list $plugin.extraArgs $values.extraArgs) "env" $plugin.extraEnv "securityContext" $values.securityContext) | indent 10 | trim }}
          {{- if $serveMetrics }}
          ports:
            - name: http
              containerPort: {{ $plugin.httpEndpoint.port }}
          {{- end }}
          {{- include "csi.probes" (dict "root" .) | nindent 10 }}
          volumeMounts:
            - name: socket-dir
              mountPath: /csi
            {{- with $plugin.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- range $key, $own := $sidecars }}
        - {{ include "csi.sidecar" (merge (dict "key" $key "name" (print "csi-" $key) "args" (concat $common $own)) $workload) | indent 10 | trim }}
        {{- end }}
        - {{ include "csi.sidecar" (merge (dict "key" "livenessprobe" "name" "liveness-probe" "args" (list "--http-endpoint=:9808")) $workload) | indent 10 | trim }}
      volumes:
        - name: socket-dir
          emptyDir: {}
        {{- if .Values.secret.enabled }}
        - name: cloud-config
          secret:
            secretName: {{ .Values.secret.name }}
        {{- else if .Values.secret.hostMount }}
        - name: cloud-config
          hostPath:
            path: /etc/config
        {{- end }}
        {{- with $plugin.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if $values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "csi.metadata" (dict "root" . "name" $name "namespace" .Release.Namespace) }}
spec:
  maxUnavailable: {{ $values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "csi.selector" $workload | nindent 6 }}
{{- end }}
