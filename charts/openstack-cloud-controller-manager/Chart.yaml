apiVersion: v2
# The name is part of the selector of a cloud-provider-openstack release, which cannot change.
name: openstack-cloud-controller-manager
description: Moorline's cloud controller manager for OpenStack
type: application
version: 0.1.0
appVersion: v0.1.0
home: https://github.com/moorline/moorline
