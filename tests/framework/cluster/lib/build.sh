# shellcheck shell=bash
# What is downloaded or built: programs, the guest's disk and the container images.

HOST_PACKAGES=(qemu-system-x86 qemu-utils genisoimage mmdebstrap e2fsprogs iproute2 ethtool
  liblua5.3-0 libopentracing-c-wrapper0 libvirt-daemon{,-driver-qemu} python3-libvirt qemu-block-extra
  ceph-{mon,osd,mgr} python3-rbd)
# Unpacked, not installed, so that no service starts on this machine.
UNPACKED=(openvswitch-switch ovn-host haproxy)
# The last line is what the Dockerfile installs.
GUEST_PACKAGES=linux-image-cloud-amd64,systemd-sysv,udev,dbus,kmod,iproute2,iptables,conntrack
GUEST_PACKAGES+=,containerd,containernetworking-plugins,busybox-static,ca-certificates
GUEST_PACKAGES+=,btrfs-progs,cryptsetup-bin,e2fsprogs,mount,util-linux,xfsprogs
SIDECARS=(csi-attacher csi-resizer csi-node-driver-registrar livenessprobe)

install_packages() {
  lab install
  dpkg --status "${HOST_PACKAGES[@]}" &>/dev/null || install_without_daemons "${HOST_PACKAGES[@]}"
  [[ -d $CACHE/programs ]] && return
  local work deb
  work=$(mktemp -d)
  chown _apt "$work"
  (cd "$work" && apt-get download -q "${UNPACKED[@]}")
  for deb in "$work"/*.deb; do dpkg-deb -x "$deb" "$work/files"; done
  # Debian 12's Open vSwitch 3.1.0 aborts in its connection tracker under load balancers' traffic.
  rm -rf "$CACHE/switch"
  mmdebstrap --quiet --variant=extract --include=openvswitch-switch trixie "$CACHE/switch" http://deb.debian.org/debian
  mv "$work/files" "$CACHE/programs"
  rm -r "$work"
}

link_programs() {
  local name path
  [[ -e $DIR/bin/kubelet ]] && return
  link_attacher_and_resizer
  ln -sf "$CACHE"/programs/usr/{sbin/haproxy,bin/{ovn-controller,ovs-vsctl}} "$DIR/bin"
  go -C "$ROOT" run ./tests/framework/toolbox/fetch etcd kube-apiserver kube-controller-manager kubectl helm \
    csi-provisioner csi-snapshotter snapshot-controller csi-node-driver-registrar livenessprobe |
    xargs ln -sf -t "$DIR/bin"
  for name in kube-scheduler kube-proxy kubeadm kubelet; do
    path=$(dirname "$(readlink "$DIR/bin/kube-apiserver")")/$name
    [[ -x $path ]] || die "$path is missing: put micromamba on PATH, or all of Kubernetes in KUBEBUILDER_ASSETS"
    ln -sf "$path" "$DIR/bin"
  done
}

build_guest() {
  local debian=$CACHE/debian
  if [[ ! -d $debian ]]; then
    say "installing Debian for the guests"
    rm -rf "$debian.new"
    # shellcheck disable=SC2016
    mmdebstrap --quiet --variant=essential --dpkgopt=force-unsafe-io --include="$GUEST_PACKAGES" \
      --essential-hook='chroot "$1" dpkg-divert --quiet --no-rename --add /usr/sbin/update-initramfs' \
      --essential-hook='ln -s /bin/true "$1/usr/sbin/update-initramfs"' \
      bookworm "$debian.new"
    mv "$debian.new" "$debian"
  fi
  once make_guest_disk
  once make_ram_disk
}

make_guest_disk() {
  local root=$CACHE/root name
  rm -rf "$root"
  cp -al "$CACHE/debian" "$root"
  cp -rT --remove-destination "$SRC/guest" "$root"
  cp -L "$DIR"/bin/{kubelet,kubeadm,kube-proxy} "$root/usr/bin"
  mkdir -p "$root/opt/sidecars"
  for name in csi-provisioner csi-snapshotter "${SIDECARS[@]}"; do cp -L "$DIR/bin/$name" "$root/opt/sidecars"; done
  chroot "$root" ctr oci spec | tool container_spec >"$root/etc/containerd/spec.json"
  # Debian's holds this machine's resolvers.
  cp --remove-destination /dev/null "$root/etc/resolv.conf"
  chroot "$root" systemctl --quiet enable join kube-proxy kubelet shell.socket
  chroot "$root" systemctl --quiet mask {apt-daily,apt-daily-upgrade,dpkg-db-backup,e2scrub_all,fstrim}.timer \
    e2scrub_reap systemd-logind serial-getty@ttyS0 getty.target
  cp "$root"/boot/vmlinuz-* "$DIR/vmlinuz"
  rm -f "$DIR/node.img"
  mke2fs -q -t ext4 -E lazy_itable_init=0 -d "$root" "$DIR/node.img" 8G
  qemu-img convert -O qcow2 "$DIR/node.img" "$DIR/node.qcow2"
  rm -rf "$root" "$DIR/node.img"
}

make_ram_disk() {
  local debian=$CACHE/debian work=$DIR/ram-disk count=0 module
  mkdir -p "$work"/{bin,dev,modules,root}
  cp "$debian/bin/busybox" "$work/bin"
  cp "$SRC/init.sh" "$work/init"
  # The numbers keep them in the order to load them.
  for module in $(chroot "$debian" modprobe -S "$(ls "$debian/lib/modules")" -aD virtio_pci virtio_blk |
    awk '!seen[$2]++ { print $2 }'); do
    cp "$debian$module" "$work/modules/$((count++))"
  done
  (cd "$work" && find . | bin/busybox cpio -o -H newc) >"$DIR/initrd"
}

# image NAME FOLDER CONFIG: publishes FOLDER as an image of one layer, and prints a tag that follows its content.
image() { tool registry add "$DIR/registry" "$@"; }

# program_image NAME PROGRAM [ARGUMENTS_AS_JSON]
program_image() {
  local work=$DIR/image name=${2##*/}
  rm -rf "$work"
  install -D "$2" "$work/$name"
  image "$1" "$work" "{\"Entrypoint\": [\"/$name\"${3:+, $3}]}" >/dev/null
}

build_other_images() {
  local name
  mkdir -p "$DIR/empty/opt/sidecars"
  for name in csi-provisioner csi-snapshotter "${SIDECARS[@]}"; do
    image "sig-storage/$name" "$DIR/empty" "{\"Entrypoint\": [\"/opt/sidecars/$name\"]}" >/dev/null
  done
  program_image pause "$CACHE/debian/bin/busybox" '"sleep", "2147483647"'
  go -C "$ROOT" build -ldflags '-s -w' -o "$DIR/bin/echo-server" ./tests/framework/cluster/echo
  program_image library/echo "$DIR/bin/echo-server"
}

# The Dockerfile's stages, without a container engine.
build_images() {
  once build_other_images
  say "building our images"
  local work=$DIR/image debian=$CACHE/debian ccm=openstack-cloud-controller-manager csi=cinder-csi-plugin name
  GOFLAGS='-buildvcs=false -trimpath' go -C "$ROOT" build -ldflags '-s -w' -o "$DIR/bin/" ./cmd/{$ccm,$csi}
  rm -rf "$work" "$debian/out"
  mkdir "$work"
  chroot "$debian" sh -s /out <"$ROOT/cmd/$csi/gather-programs.sh"
  mv "$debian/out" "$work/$csi"
  for name in $ccm $csi; do
    install -Dm644 "$debian/etc/ssl/certs/ca-certificates.crt" -t "$work/$name/etc/ssl/certs"
    install -m644 "$debian/etc/ssl/certs/ca-certificates.crt" "$work/$name/etc/ssl/cert.pem"
    install -Dm644 "$ROOT/LICENSE" "$work/$name/licenses/moorline"
    install -D "$DIR/bin/$name" -t "$work/$name/bin"
  done
  image $csi "$work/$csi" "{\"Cmd\": [\"/bin/$csi\"], \"Env\": [\"PATH=/usr/sbin:/bin\"]}" >"$DIR/csi.tag"
  image $ccm "$work/$ccm" "{\"Cmd\": [\"/bin/$ccm\"], \"User\": \"1001\"}" >"$DIR/ccm.tag"
}
