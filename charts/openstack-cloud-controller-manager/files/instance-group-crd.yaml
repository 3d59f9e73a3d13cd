apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: instancegroups.moorline.io
  annotations:
    # Deleting the CRD deletes every group, and so every server.
    helm.sh/resource-policy: keep
spec:
  group: moorline.io
  scope: Cluster
  names:
    kind: InstanceGroup
    listKind: InstanceGroupList
    plural: instancegroups
    singular: instancegroup
    shortNames: [ig]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.replicas
          statusReplicasPath: .status.replicas
      additionalPrinterColumns:
        - {name: Desired, type: integer, jsonPath: .spec.replicas}
        - {name: Ready, type: integer, jsonPath: .status.readyReplicas}
        - {name: Nodes, type: integer, jsonPath: .status.nodes}
        - {name: Outdated, type: integer, jsonPath: .status.outdatedReplicas}
        - {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Flavor, type: string, priority: 1, jsonPath: .spec.flavor}
        - {name: Image, type: string, priority: 1, jsonPath: .spec.image}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          description: A set of like OpenStack servers that the cluster keeps for itself.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: What the group should have. A change of anything but replicas and maxAttempts applies to new servers.
              type: object
              required: [replicas, flavor, image, networks]
              x-kubernetes-validations:
                - rule: self.serverGroupPolicy != 'affinity' || !has(self.zones) || size(self.zones) <= 1
                  message: the affinity policy puts all servers on one host, so it allows only one zone
              properties:
                replicas:
                  description: How many servers to keep.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 1000
                flavor:
                  description: The flavor's name or ID.
                  type: string
                  minLength: 1
                  maxLength: 255
                image:
                  description: The image's name or ID.
                  type: string
                  minLength: 1
                  maxLength: 255
                zones:
                  description: Availability zones to spread the servers over. Without any, Nova chooses.
                  type: array
                  maxItems: 32
                  x-kubernetes-list-type: set
                  items: {type: string, minLength: 1, maxLength: 255}
                networks:
                  description: Names or IDs of networks. Each server gets a port on each, in this order.
                  type: array
                  minItems: 1
                  maxItems: 16
                  items: {type: string, minLength: 1, maxLength: 255}
                securityGroups:
                  description: Names or IDs of security groups for every port. Without any, the project's default group.
                  type: array
                  maxItems: 32
                  x-kubernetes-list-type: set
                  items: {type: string, minLength: 1, maxLength: 255}
                keyPair:
                  description: The name of a key pair of the user that the controller logs in as.
                  type: string
                  minLength: 1
                  maxLength: 255
                configDrive:
                  description: Give each server a config drive.
                  type: boolean
                bootVolume:
                  description: Boot from a new Cinder volume, which is deleted with its server.
                  type: object
                  required: [sizeGiB]
                  properties:
                    sizeGiB: {type: integer, format: int32, minimum: 1}
                    type:
                      description: The volume type's name or ID.
                      type: string
                      minLength: 1
                      maxLength: 255
                userDataSecret:
                  description: The name of a Secret in the configured namespace, whose key user-data is given to each new server.
                  type: string
                  maxLength: 253
                  pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'
                floatingIP:
                  description: Give each server a floating IP on its first port. An empty object is enough.
                  type: object
                  properties:
                    network:
                      description: The external network's name or ID. It is detected if unset.
                      type: string
                      minLength: 1
                      maxLength: 255
                serverGroupPolicy:
                  description: How Nova places the servers on hosts. With none, there is no server group.
                  type: string
                  default: soft-anti-affinity
                  enum: [soft-anti-affinity, anti-affinity, soft-affinity, affinity, none]
                maxAttempts:
                  description: How many servers to try for one place before giving up.
                  type: integer
                  format: int32
                  default: 3
                  minimum: 1
                  maximum: 20
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                replicas: {type: integer, format: int32, description: Servers that exist.}
                readyReplicas: {type: integer, format: int32, description: Servers that are ACTIVE with all their ports and addresses.}
                outdatedReplicas: {type: integer, format: int32, description: Servers made from an earlier spec.}
                failedReplicas: {type: integer, format: int32, description: Places that have used up their tries.}
                nodes: {type: integer, format: int32, description: Servers that have registered as Nodes.}
                lastOrdinal: {type: integer, format: int64, description: The number in the newest member's name.}
                serverGroups:
                  description: Names of the server groups that this group may have to delete.
                  type: array
                  items: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
                members:
                  description: Each server with its ports and floating IP.
                  type: array
                  items:
                    type: object
                    required: [name, phase]
                    properties:
                      name: {type: string}
                      phase: {type: string, enum: [Pending, Building, Running, Impaired, Failed, Removing]}
                      message: {type: string}
                      zone: {type: string}
                      node: {type: string}
                      addresses: {type: array, items: {type: string}}
                      template: {type: string, description: A hash of the spec that the server was made from.}
                      attempt: {type: integer, format: int32}
                      serverID: {type: string}
                      portIDs: {type: array, items: {type: string}}
                      floatingIPID: {type: string}
                      unconfirmedSince: {type: string, format: date-time, description: When a create was sent whose outcome is not known.}
