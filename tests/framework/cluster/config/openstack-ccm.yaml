cloudConfig:
  # There is no metadata service.
  metadata: {search-order: configDrive}
  # The tests change these keys. Each is named, so that a new Secret always means a reload.
  loadBalancer: {manage-security-groups: true, manage-node-security-group: false}
instanceGroups: {enabled: true}
tlsSecrets: {enabled: true}
controllerExtraArgs:
  - --cluster-cidr=10.244.0.0/16
  # An emulated guest can stall for longer than the default lease.
  - --leader-elect-lease-duration=60s
  - --leader-elect-renew-deadline=50s
  - --leader-elect-retry-period=10s
livenessProbe:
  httpGet: {host: 127.0.0.1, port: 10258, path: /healthz, scheme: HTTPS}
  initialDelaySeconds: 300
  periodSeconds: 60
  timeoutSeconds: 50
