# shellcheck shell=bash
# Puts cloud-provider-openstack in our place, for the test of the migration.

# Its programs go into images like ours, with the tools that its driver runs and ours does not.
publish_previous() {
  local work=$DIR/image ccm=openstack-cloud-controller-manager csi=cinder-csi-plugin name
  rm -rf "$work/previous"
  mkdir "$work/previous"
  for name in $ccm $csi; do
    cp -al "$work/$name" "$work/previous"
    install "$1/bin/$name" "$work/previous/$name/bin"
  done
  # shellcheck disable=SC2016
  chroot "$CACHE/debian" sh -c 'tools=$(command -v fsck; command -v fsck.ext4; command -v findmnt; command -v udevadm)
    tar --create --dereference $tools $(ldd $tools | grep -oE "[[:space:]]/[^ ]+" | sort -u)' |
    tar --extract --unlink-first --directory "$work/previous/$csi"
  for name in $ccm $csi; do
    image "provider-os/$name" "$work/previous/$name" '{"Env": ["PATH=/usr/sbin:/usr/bin:/bin"]}' >/dev/null
  done
}

uninstall_charts() {
  helm uninstall --namespace kube-system --ignore-not-found --cascade=foreground --wait --timeout=20m \
    openstack-ccm cinder-csi
  kubectl delete --namespace kube-system --ignore-not-found secret/cloud-config
  rm -f "$DIR"/done/install_{charts,previous}
}

cmd_reinstall() {
  uninstall_charts
  deploy
}

# previous FOLDER: see tests/previous/README.md.
cmd_previous() { once install_previous "$1"; }

install_previous() {
  publish_previous "$1"
  go -C "$ROOT" build -ldflags '-s -w' -o "$DIR/bin/" ./cmd/kubectl-openstack
  uninstall_charts
  tool prepare previous_login | helm install openstack-ccm "$1/openstack-cloud-controller-manager" \
    --namespace kube-system --values "$SRC/config/previous/openstack-ccm.yaml" --values -
  helm install cinder-csi "$1/openstack-cinder-csi" --namespace kube-system \
    --values "$SRC/config/previous/cinder-csi.yaml"
}
