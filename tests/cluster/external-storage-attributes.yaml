# The class that the suite's volume-modify tests change a claim to. Metadata needs nothing of the cloud.
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: external-storage}
driverName: cinder.csi.openstack.org
parameters: {metadata/suite: external-storage}
