apiVersion: v2
name: openstack-cinder-csi
version: 2.36.0
appVersion: v1.36.0
