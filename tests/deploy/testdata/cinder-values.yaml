# A values file as written for cloud-provider-openstack.
clusterID: production
secret: {enabled: true, name: cloud-config}
pvcAnnotations: true
timeout: 5m
extraLabels: {team: platform}
commonAnnotations: {owner: platform}
storageClass:
  delete: {isDefault: true}
  custom: |-
    ---
    apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata: {name: fast}
    provisioner: cinder.csi.openstack.org
    parameters: {type: fast}
csi:
  provisioner:
    topology: "false"
    image: {tag: v5.3.0}
    extraArgs: |-
      - --worker-threads=10
  attacher: {extraArgs: {}, extraEnv: [], resources: {}}
  snapshotter:
    extraRbac: [{apiGroups: [""], resources: [secrets], verbs: [get]}]
  resizer: {extraRbac: {}}
  livenessprobe: {periodSeconds: 30}
  plugin:
    httpEndpoint: {enabled: true, port: 8081}
    controllerPlugin: {replicas: 2, strategy: {type: Recreate}, extraArgs: {}, podSecurityContext: {}}
    nodePlugin: {kubeletDir: /var/lib/k0s/kubelet, dnsPolicy: ClusterFirstWithHostNet,
      securityContext: {privileged: true}}
