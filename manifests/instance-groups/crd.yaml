apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
    helm.sh/resource-policy: keep
  name: instancegroups.moorline.io
spec:
  group: moorline.io
  names:
    kind: InstanceGroup
    listKind: InstanceGroupList
    plural: instancegroups
    shortNames:
    - ig
    singular: instancegroup
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.availableReplicas
      name: Available
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.outdatedReplicas
      name: Outdated
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Available")].reason
      name: Status
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Servers
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.flavor
      name: Flavor
      priority: 1
      type: string
    - jsonPath: .spec.image
      name: Image
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: InstanceGroup is a pool of identical OpenStack servers that the
          cluster manages for itself.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec is what a group should have.
            properties:
              autoscaling:
                description: Let the cluster autoscaler set replicas.
                properties:
                  max:
                    format: int32
                    maximum: 1000
                    minimum: 1
                    type: integer
                  min:
                    default: 0
                    format: int32
                    minimum: 0
                    type: integer
                required:
                - max
                type: object
                x-kubernetes-validations:
                - message: min must not exceed max
                  rule: self.min <= self.max
              bootVolume:
                description: Boot from a new Cinder volume, which is deleted with
                  its server.
                properties:
                  sizeGiB:
                    format: int32
                    minimum: 1
                    type: integer
                  type:
                    description: The volume type's name or ID.
                    maxLength: 255
                    minLength: 1
                    type: string
                required:
                - sizeGiB
                type: object
              configDrive:
                description: Give each server a config drive.
                type: boolean
              flavor:
                description: The flavor's name or ID.
                maxLength: 255
                minLength: 1
                type: string
              floatingIP:
                description: Give each server a floating IP on its first port. An
                  empty object is enough.
                properties:
                  network:
                    description: The external network's name or ID. It is detected
                      if unset.
                    maxLength: 255
                    minLength: 1
                    type: string
                type: object
              image:
                description: The image's name or ID.
                maxLength: 255
                minLength: 1
                type: string
              keyPair:
                description: The name of a key pair of the user that the controller
                  logs in as.
                maxLength: 255
                minLength: 1
                type: string
              labels:
                additionalProperties:
                  type: string
                description: Labels for every Node of the group. A change applies
                  to the existing Nodes.
                maxProperties: 64
                type: object
              maxAttempts:
                default: 3
                description: How many times to try building each server.
                format: int32
                maximum: 20
                minimum: 1
                type: integer
              networks:
                description: Names or IDs of networks. Each server gets a port on
                  each, in this order.
                items:
                  maxLength: 255
                  minLength: 1
                  type: string
                maxItems: 16
                minItems: 1
                type: array
              repair:
                description: Replace servers that are stopped, in ERROR, NotReady
                  or never joined. An empty object is enough.
                properties:
                  joinTimeout:
                    default: 20m
                    description: How long a running server may take to register its
                      Node.
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 20m
                      rule: duration(self) > duration('0s')
                  maxUnhealthy:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 40%
                    description: |-
                      Repair stops while more servers than this are unhealthy: a number, or a percentage that is
                      rounded down to no less than 1.
                    pattern: ^[0-9]{1,3}%$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be at least 1
                      rule: type(self) != int || self >= 1
                  notReadyFor:
                    default: 10m
                    description: How long a server may be stopped or in ERROR, or
                      its Node NotReady.
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 10m
                      rule: duration(self) > duration('0s')
                type: object
              replicas:
                description: How many servers to keep.
                format: int32
                maximum: 1000
                minimum: 0
                type: integer
              rollingUpdate:
                description: Replace outdated servers. An empty object is enough.
                  Without it, only new servers get a changed spec.
                properties:
                  drainTimeout:
                    description: How long to wait for a Node's pods to leave, such
                      as 15m. Without it, there is no limit.
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 15m
                      rule: duration(self) > duration('0s')
                  maxSurge:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 1
                    description: 'How many servers may exist beyond replicas: a number,
                      or a percentage that is rounded up.'
                    pattern: ^[0-9]{1,3}%$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must not be negative
                      rule: type(self) != int || self >= 0
                  maxUnavailable:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 0
                    description: |-
                      How many Ready Nodes may be missing from replicas: a number, or a percentage that is rounded down.
                      It is also how many Nodes are drained at a time, though at least one is.
                    pattern: ^[0-9]{1,3}%$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must not be negative
                      rule: type(self) != int || self >= 0
                type: object
                x-kubernetes-validations:
                - message: maxSurge and maxUnavailable cannot both be 0
                  rule: '!(self.maxSurge in [0] && self.maxUnavailable in [0])'
              securityGroups:
                description: Names or IDs of security groups for every port. Without
                  any, the project's default group.
                items:
                  maxLength: 255
                  minLength: 1
                  type: string
                maxItems: 32
                type: array
                x-kubernetes-list-type: set
              serverGroupPolicy:
                default: soft-anti-affinity
                description: How Nova places the servers on hosts. With none, there
                  is no server group.
                enum:
                - soft-anti-affinity
                - anti-affinity
                - soft-affinity
                - affinity
                - none
                type: string
              taints:
                description: Taints for every Node of the group. A change applies
                  to the existing Nodes.
                items:
                  description: Taint is a Node's taint.
                  properties:
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      maxLength: 317
                      type: string
                    value:
                      maxLength: 63
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - key
                - effect
                x-kubernetes-list-type: map
              userDataSecret:
                description: The name of a Secret in the configured namespace, whose
                  key user-data is given to each new server.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              zones:
                description: Availability zones to spread the servers over. Without
                  any, Nova chooses.
                items:
                  maxLength: 255
                  minLength: 1
                  type: string
                maxItems: 32
                type: array
                x-kubernetes-list-type: set
            required:
            - flavor
            - image
            - networks
            - replicas
            type: object
            x-kubernetes-validations:
            - message: the affinity policy puts all servers on one host, so it allows
                only one zone
              rule: self.serverGroupPolicy != 'affinity' || !has(self.zones) || size(self.zones)
                <= 1
          status:
            description: |-
              Status is what a group has. A member is written here before anything is made for it, so that
              a restarted controller can finish the work.
            properties:
              availableReplicas:
                description: Running servers whose Node is Ready.
                format: int32
                type: integer
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              failedReplicas:
                description: Servers that could not be built in maxAttempts tries.
                format: int32
                type: integer
              lastOrdinal:
                description: The number in the newest member's name. Names are never
                  used twice.
                format: int64
                type: integer
              members:
                description: Each server with its ports and floating IP.
                items:
                  description: Member is one server of a group, with its ports and
                    floating IP.
                  properties:
                    addresses:
                      description: The fixed addresses in the order of the networks,
                        then the floating one.
                      items:
                        type: string
                      type: array
                    attempt:
                      description: Which try this server is, from 1. It is 0 once
                        the server has been built.
                      format: int32
                      type: integer
                    drainedAt:
                      description: When the drain ended, and the wait for the load
                        balancers began.
                      format: date-time
                      type: string
                    drainingSince:
                      description: When the drain of its Node began.
                      format: date-time
                      type: string
                    floatingIPID:
                      type: string
                    message:
                      type: string
                    name:
                      type: string
                    node:
                      type: string
                    phase:
                      description: Phase is where a member is in its life.
                      enum:
                      - Pending
                      - Building
                      - Running
                      - Impaired
                      - Failed
                      - Removing
                      type: string
                    portIDs:
                      description: One for each network, and empty while that port
                        is missing.
                      items:
                        type: string
                      type: array
                    providerID:
                      description: The provider ID of its Node.
                      type: string
                    repairs:
                      description: How many unhealthy servers in a row this one replaces.
                        It is 0 once its Node has been Ready.
                      format: int32
                      type: integer
                    serverID:
                      type: string
                    template:
                      description: A hash of the spec that the server was made from.
                      type: string
                    unconfirmedSince:
                      description: When a create was sent whose outcome is not known.
                      format: date-time
                      type: string
                    unhealthySince:
                      description: Since when the built server has had no Ready Node.
                      format: date-time
                      type: string
                    zone:
                      type: string
                  required:
                  - name
                  - phase
                  type: object
                type: array
              nodes:
                description: Servers that have registered as Nodes.
                format: int32
                type: integer
              observedGeneration:
                format: int64
                type: integer
              observedRetry:
                description: The value of the annotation moorline.io/retry that was
                  last acted on.
                type: string
              outdatedReplicas:
                description: Servers made from an earlier spec.
                format: int32
                type: integer
              quotaBackoff:
                description: Set while a quota is used up.
                properties:
                  message:
                    type: string
                  reason:
                    type: string
                  seconds:
                    description: The length of the present delay, which doubles.
                    format: int32
                    type: integer
                  until:
                    description: When the next create is tried.
                    format: date-time
                    type: string
                type: object
              readyReplicas:
                description: Servers that are ACTIVE with all their ports and addresses.
                format: int32
                type: integer
              repairStopped:
                description: Why unhealthy servers are not being replaced, if they
                  are not.
                type: string
              replicas:
                description: Servers that exist, in any state.
                format: int32
                type: integer
              serverGroups:
                description: Names of the server groups that this group may have to
                  delete.
                items:
                  type: string
                type: array
              successfulBuilds:
                description: Servers built in a row during the present scale-up. Each
                  lets more be built at once.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
