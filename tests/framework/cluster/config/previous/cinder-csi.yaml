# The settings of ../cinder-csi.yaml, as cloud-provider-openstack's chart takes them.
clusterID: production
secret: {enabled: true, name: cloud-config}
csi:
  plugin:
    controllerPlugin:
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      strategy:
        rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  provisioner: &patient
    extraArgs: |-
      - --leader-election-lease-duration=90s
      - --leader-election-renew-deadline=80s
      - --leader-election-retry-period=20s
  attacher: *patient
  resizer: *patient
  snapshotter: *patient
  nodeDriverRegistrar: {extraArgs: "- --timeout=1m"}
  livenessprobe: {timeoutSeconds: 50}
