# Where the controller finds cloud.conf. Node pods never get it.
secret:
  # Mount the Secret called name at /etc/config and /etc/kubernetes.
  enabled: false
  name: cloud-config
  # With enabled, also create it from data, which maps file names to their text. No upgrade or uninstall deletes it.
  create: false
  data: {}
  # Without a Secret, mount a folder of the host there.
  hostMount: true
  # That folder. Empty means the one that the installed release uses, or else /etc/config.
  hostPath: ""
  filename: cloud.conf

# Recorded in the metadata of each volume.
clusterID: kubernetes
# More metadata for every new volume. A value may use ${pvc.name}, ${pvc.namespace} and ${pv.name}.
volumeMetadata: {}
# Honour scheduler hints in the annotations of a claim.
pvcAnnotations: false
# How long a sidecar waits for one call.
timeout: 3m
logVerbosityLevel: 2

storageClass:
  # Create csi-cinder-sc-delete and csi-cinder-sc-retain.
  enabled: true
  # An empty volumeBindingMode means that of the installed class, or else WaitForFirstConsumer.
  # To change the mode or the parameters of an installed class, delete the class before you upgrade.
  delete: {isDefault: false, allowVolumeExpansion: true, volumeBindingMode: "", parameters: {}}
  retain: {isDefault: false, allowVolumeExpansion: true, volumeBindingMode: "", parameters: {}}
  # More objects, as YAML text.
  custom: ""

# Needs the VolumeSnapshot CRDs.
volumeSnapshotClass:
  enabled: false
  name: csi-cinder-snapclass
  isDefault: false
  deletionPolicy: Delete
  parameters: {}

csiDriver:
  # Empty means that of the installed driver, or else File, which gives every filesystem the pod's fsGroup.
  fsGroupPolicy: ""
  # Let the kubelet set a volume's SELinux label by a mount option, instead of relabelling each file.
  seLinuxMount: false

# Tell the scheduler how much quota each class has left, so that it avoids one that is full.
capacityTracking:
  enabled: false

# For a cluster that spans regions, such as {RegionOne: {}, RegionTwo: {cloud: two}}. Each key is a value of the
# Node label topology.kubernetes.io/region, and gets a DaemonSet. cloud names its [Global "name"] section, and
# defaults to the key. Nodes of other regions run no driver.
regions: {}

# Each extraArgs is a list, or a string of YAML list lines. Either is a template.
# In each resources, a request that is over its limit is lowered to the limit.
# Each extraRbac is a list of rules, such as access to the Secrets that choose among clouds.
csi:
  plugin:
    image:
      repository: ghcr.io/moorline/cinder-csi-plugin
      # Empty means the chart's appVersion.
      tag: ""
      pullPolicy: IfNotPresent
    # Give a memory limit of at least 128Mi: opening an encrypted volume takes 32 MiB for a moment.
    resources:
      requests: {cpu: 20m, memory: 64Mi}
    # For both the controller and the nodes.
    extraArgs: []
    # These three reach the controller alone, because they may hold credentials. Nodes get only the
    # variables that their flags refer to, as $(NAME).
    extraEnv: []
    volumes:
      - name: cacert
        hostPath: {path: /etc/cacert}
    volumeMounts:
      - {name: cacert, mountPath: /etc/cacert, readOnly: true}
      - {name: cloud-config, mountPath: /etc/config, readOnly: true}

    controllerPlugin:
      replicas: 1
      strategy:
        type: RollingUpdate
        rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
      podDisruptionBudget: {enabled: true, maxUnavailable: 1}
      # The node's resolver. Use ClusterFirst if OpenStack's names are known only inside the cluster.
      dnsPolicy: Default
      extraArgs: []
      nodeSelector: {}
      tolerations: []
      affinity: {}
      hostAliases: []
      podLabels: {}
      podAnnotations: {}
      # runAsUser defaults to 65532, or without a Secret to 0, which can read a file on the host.
      podSecurityContext:
        seccompProfile: {type: RuntimeDefault}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      # These replace the name and the selector, to take over a workload that another tool installed.
      name: ""
      selectorLabels: {}

    nodePlugin:
      kubeletDir: /var/lib/kubelet
      # The nodes' cloud.conf as text, with [BlockStorage] and [Metadata] alone. Empty means
      # those two sections of the Secret, as it is when helm runs.
      config: ""
      dnsPolicy: Default
      extraArgs: []
      extraEnv: []
      extraVolumes: []
      extraVolumeMounts: []
      nodeSelector: {}
      tolerations:
        - operator: Exists
      affinity: {}
      hostAliases: []
      podLabels: {}
      podAnnotations: {}
      podSecurityContext: {}
      # For the sidecars. The driver itself is privileged, since it mounts disks.
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      name: ""
      selectorLabels: {}

    # The controller's /metrics, over plain HTTP. podMonitor turns it on too.
    httpEndpoint: {enabled: false, port: 8080}
    podMonitor:
      enabled: false
      additionalLabels: {}

  provisioner:
    topology: "true"
    extraRbac: []
    image:
      repository: registry.k8s.io/sig-storage/csi-provisioner
      tag: v6.4.0
      pullPolicy: IfNotPresent
    resources:
      requests: {cpu: 10m, memory: 64Mi}
    extraArgs: []
    extraEnv: []
  attacher:
    extraRbac: []
    image:
      repository: registry.k8s.io/sig-storage/csi-attacher
      tag: v4.10.0
      pullPolicy: IfNotPresent
    resources:
      requests: {cpu: 10m, memory: 32Mi}
    extraArgs: []
    extraEnv: []
  resizer:
    extraRbac: []
    image:
      repository: registry.k8s.io/sig-storage/csi-resizer
      tag: v2.0.0
      pullPolicy: IfNotPresent
    resources:
      requests: {cpu: 10m, memory: 32Mi}
    extraArgs: []
    extraEnv: []
  snapshotter:
    # Needs the VolumeSnapshot CRDs and the snapshot controller, which this chart does not install.
    enabled: true
    extraRbac: []
    image:
      repository: registry.k8s.io/sig-storage/csi-snapshotter
      tag: v8.6.0
      pullPolicy: IfNotPresent
    resources:
      requests: {cpu: 10m, memory: 32Mi}
    extraArgs: []
    extraEnv: []
  nodeDriverRegistrar:
    image:
      repository: registry.k8s.io/sig-storage/csi-node-driver-registrar
      tag: v2.15.0
      pullPolicy: IfNotPresent
    resources:
      requests: {cpu: 10m, memory: 16Mi}
    extraArgs: []
    extraEnv: []
  livenessprobe:
    failureThreshold: 5
    initialDelaySeconds: 10
    timeoutSeconds: 10
    periodSeconds: 60
    image:
      repository: registry.k8s.io/sig-storage/livenessprobe
      tag: v2.17.0
      pullPolicy: IfNotPresent
    resources:
      requests: {cpu: 10m, memory: 16Mi}
    extraArgs: []
    extraEnv: []

# These two need the Prometheus operator and Grafana's dashboard sidecar.
prometheusRule:
  enabled: false
  additionalLabels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Empty means system-cluster-critical for the controller and system-node-critical for nodes.
priorityClassName: ""
imagePullSecrets: []
nameOverride: ""
extraLabels: {}
commonAnnotations: {}
