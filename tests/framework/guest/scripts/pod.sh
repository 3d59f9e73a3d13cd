#!/bin/busybox sh
# shellcheck shell=dash
# Runs a program of the plugin's image with the mounts that the node DaemonSet has. Start it in
# new mount, PID and IPC namespaces.
set -e
mount --bind /image /image
cd /image
mkdir -p proc sys dev var/lib/kubelet
mount -t proc proc proc
mount -t sysfs sysfs sys
mount --rbind /dev dev
mount --rbind /var/lib/kubelet var/lib/kubelet
PATH=/usr/sbin:/bin exec chroot . "$@"
