image:
  repository: ghcr.io/moorline/openstack-cloud-controller-manager
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

cluster:
  # Part of the name of every load balancer. Keep it when you migrate.
  name: kubernetes

# The Secret that holds cloud.conf. Its files appear in /etc/config. No upgrade or uninstall deletes it.
secret:
  enabled: true
  create: true
  name: cloud-config

# The text of a clouds.yaml to log in with: --set-file cloudsYaml=clouds.yaml.
# If it has several entries, name one in cloudConfig.global.cloud.
cloudsYaml: ""

# The sections of cloud.conf. You may add others. A list repeats its key.
cloudConfig:
  global: {}
  networking: {}
  loadBalancer: {}
  # By class name.
  loadBalancerClasses: {}
  blockStorage: {}
  metadata: {}
  route: {}

# The whole of cloud.conf as text, in place of cloudConfig.
cloudConfigContents: ""

enabledControllers:
  - cloud-node
  - cloud-node-lifecycle
  - route
  - service

tlsSecrets:
  # Lets a Service take its certificates from Secrets, with the annotation moorline.io/tls-secret.
  # The controller reads only those that a Service names, but it gets the right to read all.
  enabled: false
  # Limits that right to these namespaces, which must exist. Empty means the whole cluster.
  namespaces: []

instanceGroups:
  # Adds the controller, its rights and the InstanceGroup CRD. Uninstalling keeps the CRD.
  enabled: false
  # The one namespace whose Secrets the controller may read, as user data. The chart creates this one.
  # If you choose another, a cloud.conf of your own must name it too: user-data-namespace in [InstanceGroups].
  userDataNamespace: moorline-user-data
  # Serves cluster-autoscaler through the Service moorline-autoscaler.
  autoscaler:
    enabled: false
    # Required: a Secret with tls.crt, tls.key, and the ca.crt that signs cluster-autoscaler's certificate.
    tlsSecret: ""
    # Opened on the node, since the pod uses the host's network.
    port: 8086

admissionPolicy:
  # Refuses a Service with a new, unreadable value for its internal annotation or its source ranges.
  # Left out before Kubernetes 1.31.
  enabled: true

logVerbosityLevel: 2

# More flags: a list, or a string of YAML list lines. Either is a template.
controllerExtraArgs: []

# DaemonSet, or Deployment with this many replicas. One replica leads at a time.
kind: DaemonSet
replicas: 2
# For a Deployment.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# For this one label, an empty value matches any value. To drop the label, set it to null.
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
tolerations:
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
  # RKE2 and k3s taint their servers with these.
  - {key: node-role.kubernetes.io/etcd, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}
  # Some network plugins wait for node addresses, and the node is not ready without them.
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
affinity: {}
priorityClassName: system-cluster-critical
# The node's resolver, because cluster DNS cannot start before nodes are initialised.
dnsPolicy: Default
hostAliases: []

# A request that is over its limit is lowered to the limit.
resources:
  requests:
    cpu: 100m
    memory: 128Mi

podSecurityContext:
  runAsUser: 1001
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Empty means /healthz, which never depends on the cloud.
livenessProbe: {}
readinessProbe: {}

extraEnv: []
extraInitContainers: []
# A ca-file is often kept in this folder.
extraVolumes:
  - name: k8s-certs
    hostPath:
      path: /etc/kubernetes/pki
extraVolumeMounts:
  - name: k8s-certs
    mountPath: /etc/kubernetes/pki
    readOnly: true

# These three need the Prometheus operator and Grafana's dashboard sidecar.
serviceMonitor:
  # Also serves /metrics on all of the node's addresses instead of loopback alone.
  enabled: false
  additionalLabels: {}
prometheusRule:
  enabled: false
  additionalLabels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

serviceAccountName: cloud-controller-manager
clusterRoleName: system:cloud-controller-manager
nameOverride: ""
# Replaces the selector, to take over a workload that another tool installed.
selectorLabels: {}
podLabels: {}
podAnnotations: {}
commonAnnotations: {}
