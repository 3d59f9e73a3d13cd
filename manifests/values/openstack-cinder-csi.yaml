# `make generate` renders the chart with these values. Names, selectors and flags are those of
# cloud-provider-openstack's manifests, so that ours apply over them.
secret:
  enabled: true
pvcAnnotations: true
csi:
  plugin:
    controllerPlugin:
      name: csi-cinder-controllerplugin
      selectorLabels:
        app: csi-cinder-controllerplugin
    nodePlugin:
      name: csi-cinder-nodeplugin
      selectorLabels:
        app: csi-cinder-nodeplugin
