#!/bin/busybox sh
# shellcheck shell=dash
set -e
busybox mount -t devtmpfs dev /dev
for module in /modules/*; do
        busybox insmod "$module"
done
busybox mount -t ext4 /dev/vda /root
busybox mount -t 9p -o trans=virtio,msize=262144 share /root/share
exec busybox switch_root /root /sbin/init
