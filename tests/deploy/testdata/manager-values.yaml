# A values file as written for cloud-provider-openstack, with a key that neither chart knows.
retiredKey: true
image: {tag: v1.36.0}
cluster: {name: production}
cloudConfig:
  global: {auth-url: "https://keystone.example.com/v3", application-credential-id: a, application-credential-secret: b}
  blockStorage: {node-volume-attach-limit: 25}
  route:
controllerExtraArgs: |-
  - --cluster-cidr=10.244.0.0/16
serviceMonitor: {enabled: true}
nodeSelector: {node-role.kubernetes.io/control-plane: "true"}
tolerations: [{operator: Exists}]
extraEnv: [{name: OS_CCM_REGIONAL, value: "true"}]
extraVolumes: []
extraVolumeMounts: []
extraInitContainers: []
hostAliases: [{ip: 192.0.2.1, hostnames: [keystone.example.com]}]
imagePullSecrets: [{name: registry}]
podAnnotations: {team: platform}
podLabels: {team: platform}
commonAnnotations: {owner: platform}
podSecurityContext: {runAsUser: 1001}
securityContext: {}
livenessProbe: {}
readinessProbe: {}
resources: {limits: {memory: 100Mi}}
priorityClassName: system-node-critical
dnsPolicy: ClusterFirstWithHostNet
logVerbosityLevel: 4
