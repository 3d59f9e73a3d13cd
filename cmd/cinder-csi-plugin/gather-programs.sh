#!/bin/sh
# Usage: gather-programs.sh FOLDER
# Copies the programs that the node service and k8s.io/mount-utils run from a Debian system into
# FOLDER, with their libraries and licences. The image and the guest tests are both built from it.
set -eu
out=$1
mkdir -p "$out/usr/sbin" "$out/etc" "$out/licenses" "$out/run/cryptsetup" "$out/run/mount" "$out/tmp"
for name in mount umount blkid blockdev mkfs.ext2 mkfs.ext3 mkfs.ext4 e2fsck resize2fs dumpe2fs \
  mkfs.xfs xfs_growfs mkfs.btrfs btrfs cryptsetup; do
  cp --dereference --no-preserve=mode "$(command -v $name)" "$out/usr/sbin/$name"
done
chmod 755 "$out"/usr/sbin/*
# glibc loads libgcc_s only when a thread of cryptsetup ends, so ldd does not list it.
cp --dereference --parents --target-directory="$out" /lib/*/libgcc_s.so.1
ldd "$out"/usr/sbin/* | grep -oE '[[:space:]]/[^ ]+' | sort -u |
  xargs cp --dereference --parents --target-directory="$out"
for package in btrfs-progs cryptsetup-bin e2fsprogs libc6 util-linux xfsprogs; do
  cp "/usr/share/doc/$package/copyright" "$out/licenses/$package"
done
cp /etc/mke2fs.conf "$out/etc/"
ln -s /proc/self/mounts "$out/etc/mtab"
