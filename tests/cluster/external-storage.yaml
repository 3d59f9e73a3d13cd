# Describes the Cinder driver to Kubernetes' External Storage suite. See external-storage.md.
StorageClass:
  FromExistingClassName: csi-cinder-sc-delete
SnapshotClass:
  FromName: true
VolumeAttributesClass:
  FromFile: tests/cluster/external-storage-attributes.yaml
DriverInfo:
  Name: cinder.csi.openstack.org
  SupportedSizeRange: {Min: 1Gi}
  SupportedFsType: {ext3: {}, ext4: {}, xfs: {}}
  SupportedMountOption: {noatime: {}}
  TopologyKeys: [topology.cinder.csi.openstack.org/zone]
  Capabilities:
    persistence: true
    block: true
    fsGroup: true
    exec: true
    multipods: true
    multiplePVsSameID: true
    capReadOnlyMany: true
    readWriteOncePod: true
    snapshotDataSource: true
    pvcDataSource: true
    controllerExpansion: true
    nodeExpansion: true
    offlineExpansion: true
    onlineExpansion: true
    topology: true
    volumeLimits: true
