# `make generate` renders the chart with these values. The selector is that of
# cloud-provider-openstack's manifest, so that ours applies over it.
secret:
  create: false
selectorLabels:
  k8s-app: openstack-cloud-controller-manager
