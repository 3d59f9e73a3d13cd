{{- $selector := dict "app" .Chart.Name "component" "controllermanager" "release" .Release.Name }}
{{- if .Values.manifests }}{{ $selector = dict "k8s-app" .Chart.Name }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: cloud-controller-manager}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ .Values.secret.name }}}
type: Opaque
data:
  {{- $conf := "" }}
  {{- range $section, $keys := .Values.cloudConfig }}
  {{- $conf = printf "%s[%s]\n" $conf (title $section) }}
  {{- range $key, $value := $keys }}{{ $conf = printf "%s%s = %s\n" $conf $key (quote $value) }}{{ end }}
  {{- end }}
  cloud.conf: {{ b64enc $conf }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "system:cloud-controller-manager"}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch, update]}
  - {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: ["*"]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- if not .Values.magnum }}
  - {apiGroups: [""], resources: [services/status], verbs: [patch]}
  {{- end }}
  - {apiGroups: [""], resources: [services], verbs: [list, watch, patch, update]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [create, get]}
  - {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
  - {apiGroups: [""], resources: [endpoints], verbs: [create, get, list, watch, update]}
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "system:cloud-controller-manager"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:cloud-controller-manager"}
subjects:
  - {kind: ServiceAccount, name: cloud-controller-manager, namespace: {{ .Release.Namespace }}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{ .Chart.Name }}}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (dict) $selector (.Values.manifests | ternary dict (dict "heritage" "Helm")) | toJson }}
    spec:
      serviceAccountName: cloud-controller-manager
      hostNetwork: true
      dnsPolicy: ClusterFirst
      securityContext: {runAsUser: 1001}
      {{- if not .Values.early }}
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, value: "true", effect: NoSchedule}
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      {{- end }}
      containers:
        - name: {{ .Chart.Name }}
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          args:
            - /bin/openstack-cloud-controller-manager
            - --v=2
            - --cloud-config=$(CLOUD_CONFIG)
            - --cluster-name=$(CLUSTER_NAME)
            - --cloud-provider=openstack
            - --use-service-account-credentials={{ or .Values.early .Values.magnum }}
            - --controllers=cloud-node,cloud-node-lifecycle,route,service
            - --bind-address={{ .Values.serviceMonitor.enabled | default false | ternary "0.0.0.0" "127.0.0.1" }}
            {{- with .Values.controllerExtraArgs }}
            {{- tpl . $ | nindent 12 }}
            {{- end }}
          {{- if .Values.serviceMonitor.enabled }}
          ports:
            - {name: http, containerPort: 10258, hostPort: 10258}
          {{- end }}
          env:
            - {name: CLOUD_CONFIG, value: /etc/config/cloud.conf}
            - {name: CLUSTER_NAME, value: {{ quote .Values.cluster.name }}}
          volumeMounts:
            - {name: cloud-config-volume, mountPath: /etc/config, readOnly: true}
      volumes:
        - name: cloud-config-volume
          secret: {secretName: {{ .Values.secret.name }}}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Chart.Name }}
  labels: {app.kubernetes.io/name: {{ .Chart.Name }}, app.kubernetes.io/instance: {{ .Release.Name }}}
spec:
  selector: {{ toJson $selector }}
  ports: [{name: http, port: 10258}]
{{- end }}
