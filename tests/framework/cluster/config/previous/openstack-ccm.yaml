# The settings of ../openstack-ccm.yaml, as cloud-provider-openstack's chart takes them.
cluster: {name: production}
cloudConfig:
  metadata: {search-order: configDrive}
  loadBalancer: {lb-provider: amphora, manage-security-groups: true}
controllerExtraArgs: |-
  - --cluster-cidr=10.244.0.0/16
  - --leader-elect-lease-duration=60s
  - --leader-elect-renew-deadline=50s
  - --leader-elect-retry-period=10s
