# shellcheck shell=bash
# A release that the host's Debian does not package runs in a chroot of the Debian that does.

# Debian's packages compile every Python module as they install, and the lab imports a small part of them.
# shellcheck disable=SC2016
SKIP_COMPILING='chroot "$1" dpkg-divert --quiet --no-rename /usr/bin/py3compile && ln -s true "$1/usr/bin/py3compile"'

# mmdebstrap keeps package scripts from starting services. The chroot gets its name only when it is complete.
create_chroot() {
  ((EUID == 0)) || die "install must run as root"
  command -v mmdebstrap >/dev/null || { apt-get update -q && install_without_daemons mmdebstrap; }
  rm -rf --one-file-system "$CHROOT.partial"
  mkdir -p "${CHROOT%/*}"
  unshare --mount --propagation private mmdebstrap --mode=root --variant=apt --include="${PACKAGES[*]}" \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' \
    --essential-hook="$SKIP_COMPILING" --skip=cleanup/apt/lists \
    "$SUITE" "$CHROOT.partial"
  mv "$CHROOT.partial" "$CHROOT"
}

# Runs this script again inside the chroot, which sees the lab's folders under their own paths. The mounts are in a
# private namespace: the host never sees them, and they end with the last daemon.
exec_in_chroot() {
  ((EUID == 0)) || die "LAB_RELEASE=$RELEASE runs in a chroot, which needs root"
  [[ -d $CHROOT ]] || die "packages are missing; run 'install' first"
  local folders=(/proc /dev "$SRC" ${OVERLAY:+"$OVERLAY"})
  if [[ $1 != install ]]; then
    mkdir -p "$LAB_DIR"
    folders+=("$LAB_DIR")
  fi
  printf '127.0.0.1 localhost %s\n' "$HOSTNAME" >"$CHROOT/etc/hosts"
  # shellcheck disable=SC2016
  LAB_IN_CHROOT=1 LAB_DIR=$LAB_DIR LAB_OVERLAY=$OVERLAY TMPDIR=/tmp LC_ALL=C.UTF-8 PATH=/usr/sbin:/usr/bin \
    exec unshare --mount --propagation private bash -ec '
      root=$1
      while shift; [[ $1 != -- ]]; do mount --mkdir --rbind "$1" "$root$1"; done
      exec chroot "$root" "${@:2}"' - "$CHROOT" "${folders[@]}" -- "$SRC/openstack-lab" "$@"
}
