# Generated from charts/openstack-cinder-csi by `make generate`.
---
# Source: openstack-cinder-csi/templates/controller.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: csi-cinder-controllerplugin
  namespace: kube-system
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app: csi-cinder-controllerplugin
---
# Source: openstack-cinder-csi/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: csi-cinder-controller-sa
  namespace: kube-system
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
---
# Source: openstack-cinder-csi/templates/rbac.yaml
# Nodes never call the Kubernetes API, so this account has no rights.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: csi-cinder-node-sa
  namespace: kube-system
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
---
# Source: openstack-cinder-csi/templates/node.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: csi-cinder-nodeplugin
  namespace: kube-system
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
data:
  cloud.conf: ""
---
# Source: openstack-cinder-csi/templates/storage.yaml
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: csi-cinder-sc-delete
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
provisioner: cinder.csi.openstack.org
reclaimPolicy: Delete
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
---
# Source: openstack-cinder-csi/templates/storage.yaml
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: csi-cinder-sc-retain
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
provisioner: cinder.csi.openstack.org
reclaimPolicy: Retain
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
---
# Source: openstack-cinder-csi/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-attacher-role
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
rules:
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - apiGroups:
    - ""
    resources:
    - persistentvolumes
    verbs:
    - get
    - list
    - watch
    - patch
  - apiGroups:
    - storage.k8s.io
    resources:
    - csinodes
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - storage.k8s.io
    resources:
    - volumeattachments
    verbs:
    - get
    - list
    - watch
    - patch
  - apiGroups:
    - storage.k8s.io
    resources:
    - volumeattachments/status
    verbs:
    - patch
---
# Source: openstack-cinder-csi/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-provisioner-role
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
rules:
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - apiGroups:
    - ""
    resources:
    - persistentvolumes
    verbs:
    - get
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - ""
    resources:
    - persistentvolumeclaims
    verbs:
    - get
    - list
    - watch
    - update
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - storage.k8s.io
    resources:
    - storageclasses
    - csinodes
    - volumeattachments
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - storage.k8s.io
    resources:
    - volumeattributesclasses
    verbs:
    - get
  - apiGroups:
    - snapshot.storage.k8s.io
    resources:
    - volumesnapshots
    verbs:
    - get
    - list
    - watch
    - update
  - apiGroups:
    - snapshot.storage.k8s.io
    resources:
    - volumesnapshotcontents
    verbs:
    - get
    - list
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - get
---
# Source: openstack-cinder-csi/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-resizer-role
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
rules:
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - apiGroups:
    - ""
    resources:
    - persistentvolumes
    verbs:
    - get
    - list
    - watch
    - patch
  - apiGroups:
    - ""
    resources:
    - persistentvolumeclaims
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - persistentvolumeclaims/status
    verbs:
    - patch
  - apiGroups:
    - storage.k8s.io
    resources:
    - volumeattributesclasses
    verbs:
    - get
    - list
    - watch
---
# Source: openstack-cinder-csi/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-snapshotter-role
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
rules:
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - apiGroups:
    - snapshot.storage.k8s.io
    resources:
    - volumesnapshotclasses
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - snapshot.storage.k8s.io
    resources:
    - volumesnapshotcontents
    verbs:
    - get
    - list
    - watch
    - update
    - patch
  - apiGroups:
    - snapshot.storage.k8s.io
    resources:
    - volumesnapshotcontents/status
    verbs:
    - update
    - patch
---
# Source: openstack-cinder-csi/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: csi-attacher-binding
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi-attacher-role}
subjects:
- kind: ServiceAccount
  name: csi-cinder-controller-sa
  namespace: kube-system
---
# Source: openstack-cinder-csi/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: csi-provisioner-binding
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi-provisioner-role}
subjects:
- kind: ServiceAccount
  name: csi-cinder-controller-sa
  namespace: kube-system
---
# Source: openstack-cinder-csi/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: csi-resizer-binding
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi-resizer-role}
subjects:
- kind: ServiceAccount
  name: csi-cinder-controller-sa
  namespace: kube-system
---
# Source: openstack-cinder-csi/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: csi-snapshotter-binding
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi-snapshotter-role}
subjects:
- kind: ServiceAccount
  name: csi-cinder-controller-sa
  namespace: kube-system
---
# Source: openstack-cinder-csi/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: csi-cinder-leases
  namespace: kube-system
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames:
      - cinder-csi-openstack-org
      - external-attacher-leader-cinder-csi-openstack-org
      - external-resizer-cinder-csi-openstack-org
      - external-snapshotter-leader-cinder-csi-openstack-org
      - moorline-servers-cinder-csi
    verbs: [get, update]
---
# Source: openstack-cinder-csi/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: csi-cinder-leases
  namespace: kube-system
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: csi-cinder-leases}
subjects:
- kind: ServiceAccount
  name: csi-cinder-controller-sa
  namespace: kube-system
---
# Source: openstack-cinder-csi/templates/node.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: csi-cinder-nodeplugin
  namespace: kube-system
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
spec:
  selector:
    matchLabels:
      app: csi-cinder-nodeplugin
  template:
    metadata:
      labels:
        app: csi-cinder-nodeplugin
        app.kubernetes.io/name: cinder-csi-plugin
        app.kubernetes.io/part-of: moorline
      annotations:
        kubectl.kubernetes.io/default-container: cinder-csi-plugin
    spec:
      serviceAccountName: csi-cinder-node-sa
      automountServiceAccountToken: false
      # Network plugins often keep pods away from the metadata service.
      hostNetwork: true
      priorityClassName: system-node-critical
      dnsPolicy: Default
      tolerations:
      - operator: Exists
      containers:
        - name: cinder-csi-plugin
          image: ghcr.io/moorline/cinder-csi-plugin:v0.1.0
          imagePullPolicy: IfNotPresent
          args:
          - /bin/cinder-csi-plugin
          - --endpoint=unix://csi/csi.sock
          - --provide-controller-service=false
          - --cloud-config=/etc/config/cloud.conf
          - --v=2
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            privileged: true
          livenessProbe:
            failureThreshold: 5
            httpGet:
              host: 127.0.0.1
              path: /healthz
              port: 9808
            initialDelaySeconds: 10
            periodSeconds: 60
            timeoutSeconds: 10
          readinessProbe:
            httpGet:
              host: 127.0.0.1
              path: /healthz
              port: 9808
            timeoutSeconds: 10
          volumeMounts:
            - name: socket-dir
              mountPath: /csi
            - name: kubelet-dir
              mountPath: /var/lib/kubelet
              mountPropagation: Bidirectional
            # Volumes, and the config drive.
            - name: pods-probe-dir
              mountPath: /dev
              mountPropagation: HostToContainer
            - name: node-config
              mountPath: /etc/config
              readOnly: true
        - name: node-driver-registrar
          image: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.15.0
          imagePullPolicy: IfNotPresent
          args:
          - --csi-address=/csi/csi.sock
          - --kubelet-registration-path=/var/lib/kubelet/plugins/cinder.csi.openstack.org/csi.sock
          - --v=2
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
          - mountPath: /csi
            name: socket-dir
          - mountPath: /registration
            name: registration-dir
        - name: liveness-probe
          image: registry.k8s.io/sig-storage/livenessprobe:v2.17.0
          imagePullPolicy: IfNotPresent
          args:
          - --csi-address=/csi/csi.sock
          - --http-endpoint=127.0.0.1:9808
          - --v=2
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
          - mountPath: /csi
            name: socket-dir
      volumes:
        - name: socket-dir
          hostPath:
            path: /var/lib/kubelet/plugins/cinder.csi.openstack.org
            type: DirectoryOrCreate
        - name: registration-dir
          hostPath:
            path: /var/lib/kubelet/plugins_registry
            type: Directory
        - name: kubelet-dir
          hostPath:
            path: /var/lib/kubelet
            type: Directory
        - name: pods-probe-dir
          hostPath:
            path: /dev
            type: Directory
        - name: node-config
          configMap:
            name: csi-cinder-nodeplugin
---
# Source: openstack-cinder-csi/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: csi-cinder-controllerplugin
  namespace: kube-system
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
spec:
  replicas: 1
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  selector:
    matchLabels:
      app: csi-cinder-controllerplugin
  template:
    metadata:
      labels:
        app: csi-cinder-controllerplugin
        app.kubernetes.io/name: cinder-csi-plugin
        app.kubernetes.io/part-of: moorline
      annotations:
        kubectl.kubernetes.io/default-container: cinder-csi-plugin
    spec:
      serviceAccountName: csi-cinder-controller-sa
      priorityClassName: system-cluster-critical
      dnsPolicy: Default
      securityContext:
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: cinder-csi-plugin
          image: ghcr.io/moorline/cinder-csi-plugin:v0.1.0
          imagePullPolicy: IfNotPresent
          args:
          - /bin/cinder-csi-plugin
          - --endpoint=unix://csi/csi.sock
          - --provide-node-service=false
          - --cloud-config=$(CLOUD_CONFIG)
          - --cluster=$(CLUSTER_NAME)
          - --pvc-annotations
          - --v=2
          env:
          - name: CLOUD_CONFIG
            value: /etc/config/cloud.conf
          - name: CLUSTER_NAME
            value: kubernetes
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          livenessProbe:
            failureThreshold: 5
            httpGet:
              path: /healthz
              port: 9808
            initialDelaySeconds: 10
            periodSeconds: 60
            timeoutSeconds: 10
          readinessProbe:
            httpGet:
              path: /healthz
              port: 9808
            timeoutSeconds: 10
          volumeMounts:
            - name: socket-dir
              mountPath: /csi
            - mountPath: /etc/cacert
              name: cacert
              readOnly: true
            - mountPath: /etc/config
              name: cloud-config
              readOnly: true
            - mountPath: /etc/kubernetes
              name: cloud-config
              readOnly: true
        - name: csi-attacher
          image: registry.k8s.io/sig-storage/csi-attacher:v4.10.0
          imagePullPolicy: IfNotPresent
          args:
          - --csi-address=/csi/csi.sock
          - --timeout=3m
          - --leader-election=true
          - --default-fstype=ext4
          - --v=2
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
          - mountPath: /csi
            name: socket-dir
        - name: csi-provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:v6.4.0
          imagePullPolicy: IfNotPresent
          args:
          - --csi-address=/csi/csi.sock
          - --timeout=3m
          - --leader-election=true
          - --default-fstype=ext4
          - --extra-create-metadata
          - --feature-gates=Topology=true
          - --v=2
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
          - mountPath: /csi
            name: socket-dir
        - name: csi-resizer
          image: registry.k8s.io/sig-storage/csi-resizer:v2.0.0
          imagePullPolicy: IfNotPresent
          args:
          - --csi-address=/csi/csi.sock
          - --timeout=3m
          - --leader-election=true
          - --handle-volume-inuse-error=false
          - --v=2
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
          - mountPath: /csi
            name: socket-dir
        - name: csi-snapshotter
          image: registry.k8s.io/sig-storage/csi-snapshotter:v8.6.0
          imagePullPolicy: IfNotPresent
          args:
          - --csi-address=/csi/csi.sock
          - --timeout=3m
          - --leader-election=true
          - --extra-create-metadata
          - --v=2
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
          - mountPath: /csi
            name: socket-dir
        - name: liveness-probe
          image: registry.k8s.io/sig-storage/livenessprobe:v2.17.0
          imagePullPolicy: IfNotPresent
          args:
          - --csi-address=/csi/csi.sock
          - --http-endpoint=:9808
          - --v=2
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
          - mountPath: /csi
            name: socket-dir
      volumes:
        - name: socket-dir
          emptyDir: {}
        - name: cloud-config
          secret:
            secretName: cloud-config
        - hostPath:
            path: /etc/cacert
          name: cacert
---
# Source: openstack-cinder-csi/templates/storage.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: cinder.csi.openstack.org
  labels:
    app.kubernetes.io/name: cinder-csi-plugin
    app.kubernetes.io/part-of: moorline
spec:
  attachRequired: true
  podInfoOnMount: true
  # Inline volumes are refused, but this list cannot be changed on an installed driver.
  volumeLifecycleModes: [Persistent, Ephemeral]
  fsGroupPolicy: File
