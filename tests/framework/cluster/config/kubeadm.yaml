apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: abcdef.0123456789abcdef, ttl: 0s}]
localAPIEndpoint: {advertiseAddress: 10.0.0.10}
nodeRegistration: {name: control-plane, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: "{{version}}"
certificatesDir: "{{dir}}/kubernetes/pki"
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: 10.96.0.0/16, podSubnet: 10.244.0.0/16}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}}
cgroupDriver: systemd
resolvConf: /etc/resolv.conf
# An emulated guest is slow, so it gets more time and less to do.
runtimeRequestTimeout: 15m
localStorageCapacityIsolation: false
nodeStatusUpdateFrequency: 20s
