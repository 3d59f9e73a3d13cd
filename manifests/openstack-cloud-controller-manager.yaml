# Generated from charts/openstack-cloud-controller-manager by `make generate`.
---
# Source: openstack-cloud-controller-manager/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cloud-controller-manager
  namespace: kube-system
  labels:
    app.kubernetes.io/name: openstack-cloud-controller-manager
    app.kubernetes.io/part-of: moorline
---
# Source: openstack-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: system:cloud-controller-manager
  labels:
    app.kubernetes.io/name: openstack-cloud-controller-manager
    app.kubernetes.io/part-of: moorline
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, update, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status, services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # For pods as members, and their readiness gate.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # The Nodes' heartbeats tell this cluster from a clone of it.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
# Source: openstack-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: system:cloud-controller-manager
  labels:
    app.kubernetes.io/name: openstack-cloud-controller-manager
    app.kubernetes.io/part-of: moorline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:cloud-controller-manager"}
subjects:
  - kind: ServiceAccount
    name: cloud-controller-manager
    namespace: kube-system
---
# Source: openstack-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: system:cloud-controller-manager:lease
  namespace: kube-system
  labels:
    app.kubernetes.io/name: openstack-cloud-controller-manager
    app.kubernetes.io/part-of: moorline
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames:
      - "cloud-controller-manager"
      - moorline-servers
    verbs: [get, update]
---
# Source: openstack-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: system:cloud-controller-manager:lease
  namespace: kube-system
  labels:
    app.kubernetes.io/name: openstack-cloud-controller-manager
    app.kubernetes.io/part-of: moorline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "system:cloud-controller-manager:lease"}
subjects:
  - kind: ServiceAccount
    name: cloud-controller-manager
    namespace: kube-system
---
# Source: openstack-cloud-controller-manager/templates/rbac.yaml
# The HTTPS port reads the cluster's client CAs at start.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: system:cloud-controller-manager:authentication-reader
  namespace: kube-system
  labels:
    app.kubernetes.io/name: openstack-cloud-controller-manager
    app.kubernetes.io/part-of: moorline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - kind: ServiceAccount
    name: cloud-controller-manager
    namespace: kube-system
---
# Source: openstack-cloud-controller-manager/templates/workload.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: openstack-cloud-controller-manager
  namespace: kube-system
  labels:
    app.kubernetes.io/name: openstack-cloud-controller-manager
    app.kubernetes.io/part-of: moorline
spec:
  selector:
    matchLabels:
      k8s-app: openstack-cloud-controller-manager
  template:
    metadata:
      labels:
        app.kubernetes.io/name: openstack-cloud-controller-manager
        app.kubernetes.io/part-of: moorline
        k8s-app: openstack-cloud-controller-manager
    spec:
      serviceAccountName: cloud-controller-manager
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: system-cluster-critical
      tolerations:
      - effect: NoSchedule
        key: node.cloudprovider.kubernetes.io/uninitialized
        operator: Exists
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - effect: NoSchedule
        key: node-role.kubernetes.io/master
        operator: Exists
      - key: node-role.kubernetes.io/etcd
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
      - effect: NoSchedule
        key: node.kubernetes.io/not-ready
        operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
      securityContext:
        runAsUser: 1001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: openstack-cloud-controller-manager
          image: ghcr.io/moorline/openstack-cloud-controller-manager:v0.1.0
          imagePullPolicy: IfNotPresent
          args:
            - /bin/openstack-cloud-controller-manager
            - --v=2
            - --cloud-provider=openstack
            - --cloud-config=$(CLOUD_CONFIG)
            - --cluster-name=$(CLUSTER_NAME)
            - --controllers=cloud-node,cloud-node-lifecycle,route,service
            - --use-service-account-credentials=false
            - --bind-address=127.0.0.1
          env:
            - name: CLOUD_CONFIG
              value: /etc/config/cloud.conf
            - name: CLUSTER_NAME
              value: kubernetes
          ports:
            # It serves HTTPS, but existing monitors know it by this name.
            - name: http
              containerPort: 10258
          livenessProbe:
            httpGet:
              host: 127.0.0.1
              port: 10258
              path: /healthz
              scheme: HTTPS
            timeoutSeconds: 10
            periodSeconds: 20
            failureThreshold: 6
          readinessProbe:
            httpGet:
              host: 127.0.0.1
              port: 10258
              path: /healthz
              scheme: HTTPS
            timeoutSeconds: 10
            periodSeconds: 10
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: cloud-config-volume
              mountPath: /etc/config
              readOnly: true
            - mountPath: /etc/kubernetes/pki
              name: k8s-certs
              readOnly: true
            - mountPath: /etc/ssl/certs
              name: ca-certs
              readOnly: true
      volumes:
        - name: cloud-config-volume
          secret:
            secretName: cloud-config
        - hostPath:
            path: /etc/kubernetes/pki
            type: DirectoryOrCreate
          name: k8s-certs
        - hostPath:
            path: /etc/ssl/certs
            type: DirectoryOrCreate
          name: ca-certs
---
# Source: openstack-cloud-controller-manager/templates/admission-policy.yaml
# The controller closes a Service whose restriction it cannot read. This catches the typo first.
# It judges only values that a request changes, so an old bad one never blocks an edit or a deletion.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: openstack-cloud-controller-manager-restrictions
  labels:
    app.kubernetes.io/name: openstack-cloud-controller-manager
    app.kubernetes.io/part-of: moorline
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: load-balancer
      expression: object.spec.?type.orValue('') == 'LoadBalancer'
    - name: served-class
      expression: "object.spec.?loadBalancerClass.orValue('') in [\"\"]"
  variables:
    - name: internalKey
      expression: "'service.beta.kubernetes.io/openstack-internal-load-balancer'"
    - name: rangesKey
      expression: "'service.beta.kubernetes.io/load-balancer-source-ranges'"
    - name: specRanges
      expression: object.spec.?loadBalancerSourceRanges.orValue([])
    - name: newAnnotations
      expression: >-
        object.metadata.?annotations.orValue({}).filter(key,
          key in [variables.internalKey, variables.rangesKey] &&
          (oldObject == null || oldObject.metadata.?annotations[?key] != object.metadata.?annotations[?key]))
    # The annotation is read only if the spec has no ranges.
    - name: newRanges
      expression: >-
        (size(variables.specRanges) > 0
          ? (oldObject != null && oldObject.spec.?loadBalancerSourceRanges.orValue([]) == variables.specRanges
            ? '' : variables.specRanges.join(','))
          : (variables.rangesKey in variables.newAnnotations ? object.metadata.annotations[variables.rangesKey] : '')
        ).findAll('[^,\\s]+')
  validations:
    - expression: >-
        !(variables.internalKey in variables.newAnnotations) ||
        object.metadata.annotations[variables.internalKey].trim().lowerAscii() in
          ['true', 't', 'yes', 'on', '1', 'false', 'f', 'no', 'off', '0']
      message: The annotation service.beta.kubernetes.io/openstack-internal-load-balancer must be "true" or "false".
    - expression: size(variables.newRanges) <= 1000
      message: A Service can have at most 1000 source ranges.
    - expression: variables.newRanges.all(range, isCIDR(range))
      messageExpression: >-
        'The source range ' + variables.newRanges.filter(range, !isCIDR(range))[0] +
        ' is not a CIDR such as 192.0.2.0/24 or 2001:db8::/32.'
---
# Source: openstack-cloud-controller-manager/templates/admission-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: openstack-cloud-controller-manager-restrictions
  labels:
    app.kubernetes.io/name: openstack-cloud-controller-manager
    app.kubernetes.io/part-of: moorline
spec:
  policyName: openstack-cloud-controller-manager-restrictions
  validationActions: [Deny]
