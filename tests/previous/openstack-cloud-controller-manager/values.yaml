# These three choose what is reproduced: see ../README.md.
manifests: false
early: false
magnum: false

image: {repository: registry.k8s.io/provider-os/openstack-cloud-controller-manager, tag: ""}
cluster: {name: kubernetes}
secret: {enabled: true, create: true, name: cloud-config}
cloudConfig: {global: {}}
controllerExtraArgs: {}
serviceMonitor: {}
