#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It runs each connection to port 2222 as a shell script.
set -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs tmpfs /run
mount --bind /var/lib/kubelet /var/lib/kubelet
mount --make-shared /var/lib/kubelet
/sbin/modprobe -a virtio_pci virtio_net virtio_blk virtio_scsi sd_mod loop

/lib/systemd/systemd-udevd --daemon --resolve-names=never
udevadm trigger --subsystem-match=block

ip link set lo up
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
nc -ll -p 2222 -e /bin/busybox sh &

# Waiting also reaps orphans.
while true; do sleep 3600; done
