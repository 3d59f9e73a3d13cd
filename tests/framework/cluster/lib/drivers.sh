# shellcheck shell=bash
# What Nova's and Cinder's own drivers talk to: libvirtd and Ceph.

# libvirtd's folders and its user are fixed, so it gets its own view of them.
start_libvirt() {
  local state=$DIR/libvirt
  mkdir -p "$state"/{etc,etc-work,run,var/{lib,log,cache}}
  install -Dm644 "$SRC/config/qemu.conf" -t "$state/etc/libvirt"
  { cat /etc/passwd; echo 'libvirt-qemu:x:0:0::/:/bin/false'; } >"$state/etc/passwd"
  { cat /etc/group; echo 'libvirt-qemu:x:0:'; } >"$state/etc/group"
  echo 'auth_unix_rw = "none"' >"$state/etc/libvirt/libvirtd.conf"
  daemon libvirtd unshare --mount sh -ec "
    mount -t overlay -o lowerdir=/etc,upperdir=$state/etc,workdir=$state/etc-work etc /etc
    mount --bind $state/run /run
    for name in lib log cache; do mkdir -p /var/\$name/libvirt; mount --bind $state/var/\$name /var/\$name/libvirt; done
    umount --recursive --lazy /sys/fs/cgroup
    exec libvirtd"
  await libvirtd test -S "$state/run/libvirt/libvirt-sock"
}

# Guests outlive libvirtd. A pid may have been reused, but only ours has the cluster's folder on its command line.
stop_guests() {
  local file
  for file in "$DIR"/libvirt/run/libvirt/qemu/instance-*.pid "$DIR"/amphorae/*/pid; do
    if [[ -s $file ]] && grep -qsF "$DIR/" "/proc/$(<"$file")/cmdline"; then kill "$(<"$file")"; fi
  done
}

start_ceph() {
  export CEPH_CONF=$DIR/ceph/ceph.conf
  once make_monitor
  daemon ceph-mon ceph-mon --conf "$CEPH_CONF" --id a --foreground
  once make_osd_and_pool
  daemon ceph-osd ceph-osd --conf "$CEPH_CONF" --id 0 --foreground
  # Cinder reads the pool's size from it.
  daemon ceph-mgr ceph-mgr --conf "$CEPH_CONF" --id a --foreground
  timeout 180 rbd pool init volumes
}

make_monitor() {
  mkdir -p "$DIR"/ceph/{mon,mgr,osd}
  sed "s|{{dir}}|$DIR|; s|{{fsid}}|$(</proc/sys/kernel/random/uuid)|" "$SRC/config/ceph.conf" >"$CEPH_CONF"
  ceph-mon --id a --mkfs
}

make_osd_and_pool() {
  ceph --connect-timeout 180 osd create >/dev/null
  ceph-osd --id 0 --mkfs
  ceph osd pool create volumes 1
}
