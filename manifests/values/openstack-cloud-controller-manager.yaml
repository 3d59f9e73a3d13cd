# `make generate` renders the chart with these values. The selector is that of
# cloud-provider-openstack's manifest, so that ours applies over it.
secret:
  create: false
selectorLabels:
  k8s-app: openstack-cloud-controller-manager
# As in that manifest, the host's CAs are trusted, and a ca-file may be in either folder.
extraVolumes:
  - {name: k8s-certs, hostPath: {path: /etc/kubernetes/pki, type: DirectoryOrCreate}}
  - {name: ca-certs, hostPath: {path: /etc/ssl/certs, type: DirectoryOrCreate}}
extraVolumeMounts:
  - {name: k8s-certs, mountPath: /etc/kubernetes/pki, readOnly: true}
  - {name: ca-certs, mountPath: /etc/ssl/certs, readOnly: true}
