# These two choose what is reproduced: see ../README.md.
manifests: false
early: false

clusterID: kubernetes
timeout: 3m
secret: {enabled: false, create: false, name: cloud-config}
csi:
  plugin:
    image: {repository: registry.k8s.io/provider-os/cinder-csi-plugin, tag: null}
  provisioner:
    image: {repository: registry.k8s.io/sig-storage/csi-provisioner}
