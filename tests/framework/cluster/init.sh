#!/bin/busybox sh
# shellcheck shell=dash
# The guests' initial RAM disk. Debian's own takes long under emulation.
set -e
for module in /modules/*; do busybox insmod "$module"; done
busybox mount -t devtmpfs devtmpfs /dev
busybox mount -t ext4 /dev/vda /root
exec busybox switch_root /root /sbin/init
