#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: makes a root out of the host's, with every change kept in memory,
# and hands over to supervise.sh. A failure here panics the kernel, which ends the guest.
set -eu
/bin/busybox --install -s /bin

share() {
	mkdir -p "$3"
	mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$2" "$1" "$3"
}

fresh() {
	mkdir -p "/root/$3"
	mount -t "$1" -o "$2" "$1" "/root/$3"
}

for module in /modules/*; do
	insmod "$module"
done

share host ro,cache=loose /host
mkdir -p /changes /root
mount -t tmpfs tmpfs /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work overlay /root

fresh proc rw proc
fresh sysfs rw sys
fresh cgroup2 rw sys/fs/cgroup
fresh configfs rw sys/kernel/config
fresh devtmpfs rw dev
fresh devpts ptmxmode=0666 dev/pts
fresh tmpfs mode=1777 dev/shm
fresh tmpfs mode=0755 run
fresh tmpfs mode=1777,size=75% run/tmp
fresh tmpfs mode=0755 etc/penstock
share modules ro,cache=loose /root/usr/lib/modules
share control cache=none /root/run/guest/control
share out cache=mmap /root/run/guest/out

cp /bin/busybox /supervise.sh /root/run/guest
exec switch_root /root /run/guest/busybox sh /run/guest/supervise.sh
