{{- $workload := dict "root" . "part" "controllerPlugin" }}
{{- $name := include "csi.workloadName" $workload }}
{{- $plugin := .Values.csi.plugin }}
{{- $values := $plugin.controllerPlugin }}
{{- $serveMetrics := or $plugin.httpEndpoint.enabled $plugin.podMonitor.enabled }}

{{- $args := list "/bin/cinder-csi-plugin" "--endpoint=unix://csi/csi.sock" "--provide-node-service=false"
  "--cloud-config=$(CLOUD_CONFIG)" "--cluster=$(CLUSTER_NAME)" }}
{{- if .Values.pvcAnnotations }}{{ $args = append $args "--pvc-annotations" }}{{ end }}
{{- if $serveMetrics }}{{ $args = append $args (printf "--http-endpoint=:%v" $plugin.httpEndpoint.port) }}{{ end }}
{{- range $key, $value := include "csi.parameters" .Values.volumeMetadata | fromJson }}
{{- /* The flag reads its text as CSV if that has more than one "=". */}}
{{- $pair := print $key "=" $value }}
{{- if contains "=" $value }}{{ $pair = printf `"%s"` (replace `"` `""` $pair) }}{{ end }}
{{- $args = append $args (print "--volume-metadata=" $pair) }}
{{- end }}
{{- range $region, $options := .Values.regions }}
{{- $args = append $args (print "--cloud-name=" (dig "cloud" $region ($options | default dict))) | uniq }}
{{- end }}
{{- $extraArgs := include "moorline.args" (list . $plugin.extraArgs $values.extraArgs) | fromJsonArray }}
{{- $config := printf "%s/%s" (include "csi.configFolder" .) .Values.secret.filename }}
{{- $env := include "moorline.env"
  (list (dict "CLOUD_CONFIG" $config "CLUSTER_NAME" .Values.clusterID) $plugin.extraEnv) }}

{{- /* A file on the host is often readable by root alone. */}}
{{- $nonRoot := or .Values.secret.enabled $values.podSecurityContext.runAsNonRoot
  $values.securityContext.runAsNonRoot }}
{{- $podSecurity := mergeOverwrite (dict "runAsUser" (not $nonRoot | ternary 0 65532)) $values.podSecurityContext }}

{{- /* Topology is always named, because provisioners before version 5 have it off. */}}
{{- $provisioner := dict "args" (list "--default-fstype=ext4" "--extra-create-metadata"
  (print "--feature-gates=Topology=" .Values.csi.provisioner.topology)) }}
{{- if .Values.capacityTracking.enabled }}
{{- $_ := set $provisioner "args" (concat $provisioner.args (list "--enable-capacity" "--capacity-ownerref-level=2")) }}
{{- $_ = set $provisioner "env" (list
  (dict "name" "NAMESPACE" "value" .Release.Namespace)
  (dict "name" "POD_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.name")))) }}
{{- end }}
{{- $sidecars := dict
  "provisioner" $provisioner
  "attacher" (dict "args" (list "--default-fstype=ext4"))
  "resizer" (dict "args" (list "--handle-volume-inuse-error=false")) }}
{{- if .Values.csi.snapshotter.enabled }}
{{- $_ := set $sidecars "snapshotter" (dict "args" (list "--extra-create-metadata")) }}
{{- end }}
{{- $common := list (print "--timeout=" .Values.timeout) "--leader-election=true" }}
apiVersion: apps/v1
kind: Deployment
{{ include "csi.metadata" (dict "root" . "name" $name "namespace" .Release.Namespace) }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    {{- eq $values.strategy.type "Recreate" | ternary (pick $values.strategy "type") $values.strategy | toYaml
      | nindent 4 }}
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
        {{- toYaml $podSecurity | nindent 8 }}
      containers:
        - {{ include "csi.container" (dict "root" . "name" "cinder-csi-plugin" "values" $plugin "args" $args
            "extraArgs" $extraArgs
            "env" (fromJsonArray $env) "securityContext" $values.securityContext) | indent 10 | trim }}
          {{- if $serveMetrics }}
          ports:
            - name: http
              containerPort: {{ $plugin.httpEndpoint.port }}
          {{- end }}
          {{- include "csi.probes" (dict "root" .) | nindent 10 }}
          volumeMounts:
            - name: socket-dir
              mountPath: /csi
            {{- with include "csi.controllerMounts" . | fromJsonArray }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- range $key, $own := $sidecars }}
        - {{ include "csi.sidecar" (merge (dict "key" $key "name" (print "csi-" $key) "args" (concat $common $own.args)
            "env" $own.env) $workload) | indent 10 | trim }}
        {{- end }}
        - {{ include "csi.sidecar" (merge (dict "key" "livenessprobe" "name" "liveness-probe"
            "args" (list "--http-endpoint=:9808")) $workload) | indent 10 | trim }}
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
            path: {{ include "csi.hostFolder" . }}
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
