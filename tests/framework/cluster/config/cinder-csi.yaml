volumeSnapshotClass: {enabled: true}
csi:
  plugin:
    controllerPlugin:
      # The tests switch the other Node off, and two copies at once would overload this one.
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      strategy:
        rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  # An emulated guest can stall for longer than the default lease.
  provisioner: &patient
    extraArgs:
      - --leader-election-lease-duration=90s
      - --leader-election-renew-deadline=80s
      - --leader-election-retry-period=20s
  attacher: *patient
  resizer: *patient
  snapshotter: *patient
  nodeDriverRegistrar: {extraArgs: [--timeout=1m]}
  livenessprobe: {timeoutSeconds: 50}
