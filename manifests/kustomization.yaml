apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - openstack-cloud-controller-manager.yaml
  - openstack-cinder-csi.yaml
