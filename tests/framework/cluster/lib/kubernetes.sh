# shellcheck shell=bash
# The control plane, which runs beside the lab because emulation is slow; our charts; and the two Nodes.

start_kubernetes() {
  local pki=$DIR/kubernetes/pki
  once make_certificates
  daemon etcd "$DIR/bin/etcd" --data-dir="$DIR/etcd" --unsafe-no-fsync
  daemon kube-apiserver "$DIR/bin/kube-apiserver" --etcd-servers=http://127.0.0.1:2379 \
    --advertise-address="$HOST" --service-cluster-ip-range=10.96.0.0/16 --allow-privileged \
    --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --enable-bootstrap-token-auth \
    --client-ca-file="$pki/ca.crt" --tls-cert-file="$pki/apiserver.crt" --tls-private-key-file="$pki/apiserver.key" \
    --requestheader-client-ca-file="$pki/front-proxy-ca.crt" --requestheader-allowed-names=front-proxy-client \
    --kubelet-client-certificate="$pki/apiserver-kubelet-client.crt" \
    --kubelet-client-key="$pki/apiserver-kubelet-client.key" --kubelet-preferred-address-types=InternalIP \
    --service-account-issuer=https://kubernetes.default.svc --service-account-key-file="$pki/sa.pub" \
    --service-account-signing-key-file="$pki/sa.key" --enable-priority-and-fairness=false
  await "the API server" kubectl get --raw /readyz
  once prepare_for_nodes
  daemon kube-controller-manager "$DIR/bin/kube-controller-manager" --kubeconfig="$KUBECONFIG" \
    --leader-elect=false --secure-port=0 --controllers='*,bootstrapsigner' --cloud-provider=external \
    --allocate-node-cidrs --cluster-cidr=10.244.0.0/16 --node-monitor-grace-period=80s \
    --root-ca-file="$pki/ca.crt" --service-account-private-key-file="$pki/sa.key" \
    --cluster-signing-cert-file="$pki/ca.crt" --cluster-signing-key-file="$pki/ca.key" \
    --flex-volume-plugin-dir="$DIR/flexvolume"
  daemon kube-scheduler "$DIR/bin/kube-scheduler" --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
  daemon snapshot-controller "$DIR/bin/snapshot-controller" --kubeconfig="$KUBECONFIG"
}

kubeadm_phase() { kubeadm init phase "$@" --config "$DIR/kubernetes/kubeadm.yaml" &>>"$DIR/log/kubeadm.log"; }

make_certificates() {
  sed "s|{{dir}}|$DIR|; s|{{version}}|$(kubeadm version -o short | grep -oE '^v[0-9.]+')|" \
    "$SRC/config/kubeadm.yaml" >"$DIR/kubernetes/kubeadm.yaml"
  kubeadm_phase certs all
  kubeadm_phase kubeconfig super-admin --kubeconfig-dir "$DIR/kubernetes"
}

prepare_for_nodes() {
  local module crd
  kubeadm_phase upload-config all --kubeconfig "$KUBECONFIG"
  kubeadm_phase bootstrap-token --kubeconfig "$KUBECONFIG"
  kubectl apply -f "$SRC/config/rights.yaml"
  module=$(go -C "$ROOT/tests/framework/tools" list -m -f '{{.Dir}}' \
    github.com/kubernetes-csi/external-snapshotter/client/v8)
  for crd in "$module"/config/crd/snapshot.storage.k8s.io_*.yaml; do kubectl apply -f "$crd"; done
}

# Runs the manual's own commands.
install_charts() {
  ln -sfn "$DIR/source/charts" "$DIR/charts"
  (cd "$DIR" && sed -n '/^helm install openstack-ccm/,/^```/p' "$ROOT/docs/install.md" | sed '/^```/,$d' | bash -e)
}

# upgrade RELEASE CHART FLAGS...
upgrade() {
  helm upgrade "$1" "$ROOT/charts/$2" --namespace kube-system --reset-then-reuse-values \
    --values "$SRC/config/$1.yaml" "${@:3}" >>"$DIR/log/helm.log"
}

boot_first_node() { tool prepare server control; }

label_first_node() {
  kubectl wait node/control --for=create --timeout=20m
  # The tests compare this with what the controller makes of it.
  kubectl get node/control -o json >"$DIR/control-as-registered.json"
  kubectl label --overwrite node/control node-role.kubernetes.io/control-plane=
}

create_instance_group() { tool prepare group | kubectl apply -f -; }

deploy() {
  once install_charts
  upgrade openstack-ccm openstack-cloud-controller-manager --set-string image.tag="$(<"$DIR/ccm.tag")" \
    --set cloudConfig.route.router-id="$(tool prepare id router_id)"
  upgrade cinder-csi openstack-cinder-csi --set-string csi.plugin.image.tag="$(<"$DIR/csi.tag")"
  once boot_first_node
  once label_first_node
  once create_instance_group
  say "waiting for the Nodes and our pods"
  kubectl wait instancegroup/workers --for=condition=Available --timeout=30m
  kubectl --namespace kube-system patch deployment openstack-cinder-csi-controllerplugin \
    --patch '{"spec": {"progressDeadlineSeconds": 1800}}'
  kubectl --namespace kube-system rollout status daemonset,deployment --timeout=30m
}
