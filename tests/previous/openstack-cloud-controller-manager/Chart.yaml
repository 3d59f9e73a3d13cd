apiVersion: v2
name: openstack-cloud-controller-manager
version: 2.36.0
appVersion: v1.36.0
