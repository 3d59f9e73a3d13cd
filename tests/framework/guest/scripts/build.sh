#!/bin/sh
# Builds vmlinuz and root.img in the working directory, which holds the other scripts.
set -eu
export PATH="$PATH:/usr/sbin:/sbin"

# Unpacking the packages is enough, and takes a sixth of the time that installing them does.
mmdebstrap --quiet --variant=extract --include=linux-image-cloud-amd64,busybox-static,udev,kmod \
  --include=bash,dash,coreutils,findutils,grep,libc-bin,mount,util-linux \
  --include=e2fsprogs,xfsprogs,btrfs-progs,cryptsetup-bin bookworm root

mv root/boot/vmlinuz-* vmlinuz
chroot root /sbin/depmod "$(ls root/lib/modules)"
install -m 755 init.sh pod.sh gather-programs.sh root/
printf 'root:x:0:0::/root:/bin/sh\n' >root/etc/passwd
printf 'root:x:0:\ndisk:x:6:\n' >root/etc/group
ln -sf /proc/self/mounts root/etc/mtab
chroot root /gather-programs.sh /image
mkdir -p root/image/bin root/image/etc/config root/var/lib/kubelet

mke2fs -q -t ext4 -d root root.img 1G
rm -rf root
