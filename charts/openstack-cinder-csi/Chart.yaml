apiVersion: v2
# The name is part of the selectors of a cloud-provider-openstack release, which cannot change.
name: openstack-cinder-csi
description: Moorline's CSI driver for OpenStack Cinder
type: application
version: 0.1.0
appVersion: v0.1.0
home: https://github.com/moorline/moorline
