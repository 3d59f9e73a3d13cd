manifests: false
clusterID: kubernetes
secret: {enabled: false, create: false, name: cloud-config}
csi:
  plugin:
    image: {repository: registry.k8s.io/provider-os/cinder-csi-plugin, tag: null}
