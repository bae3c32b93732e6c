# shellcheck shell=dash
# Runs in the guest as process 1, under busybox: sets up the devices, runs the caller's command,
# hands back its output and status, and powers off.
set -eu
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
cd /run/guest

# Prints the name of the device, among the folders given, whose attribute has the value.
find_device() {
	local attribute="$1" wanted="$2" device value
	shift 2
	for device; do
		if read -r value <"$device/$attribute" && [ "$value" = "$wanted" ]; then
			echo "/dev/${device##*/}"
			return
		fi
	done 2>/dev/null
	return 1
}

# Drives and ports are probed in the background, and numbered in the order that they answer.
await_port() {
	until find_device name "$1" /sys/class/virtio-ports/*; do sleep 0.1; done
}

await_drive() {
	until find_device device/serial "$1" /sys/block/nvme?n1; do sleep 0.1; done
}

# Takes a number, an interface and the start of an address.
add_rail() {
	ip link set "$2" mtu 9000 up
	ip address add "$3.1/24" dev "$2"
	rdma link add "rxe$1" type rxe netdev "$2"
}

# The shell would take busybox's ip, which knows no namespaces.
add_peer() {
	/bin/ip link set "$1" netns peer
	/bin/ip -netns peer link set "$1" mtu 9000 up
	/bin/ip -netns peer address add "$2.2/24" dev "$1"
}

start_udev() {
	/lib/systemd/systemd-udevd --daemon 2>/dev/null
	udevadm trigger --action=add --subsystem-match=block --subsystem-match=misc \
		--subsystem-match=net --subsystem-match='infiniband*'
	udevadm settle
}

stand_in_for_udev() {
	export DM_DISABLE_UDEV=1
	chmod 0666 /dev/fuse /dev/infiniband/*
}

shape='' udev=''
# shellcheck source=/dev/null
. control/options

ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mkdir -m 1777 /run/lock

hostname localhost
ip link set lo up
if [ "$shape" = numa ]; then
	for number in 0 1 2 3; do
		nic=$(find_device address "02:00:00:00:00:0$number" /sys/class/net/*)
		ip link set "${nic##*/}" name "nic$number"
	done
	add_rail 0 nic0 192.0.2
	add_rail 1 nic1 198.51.100
	/bin/ip netns add peer
	add_peer nic2 192.0.2
	add_peer nic3 198.51.100
else
	ip link add dummy1 type dummy
	add_rail 0 dummy0 192.0.2
	add_rail 1 dummy1 198.51.100
fi
export PENSTOCK_RDMA_ADDRESSES='192.0.2.1 198.51.100.1'

drives=
for serial in 0 1 2 3 4 5 6 7; do
	drives="$drives $(await_drive "drive$serial")"
done
export PENSTOCK_NVME="${drives# }" PENSTOCK_GUEST_OUT=/run/guest/out TMPDIR=/run/tmp
if $udev; then start_udev; else stand_in_for_udev; fi

# A port can be opened only once, so the command gets pipes, as it would on a host.
for stream in stdout stderr; do
	mkfifo -m 0666 "$stream"
	cat "$stream" >"$(await_port "$stream")" &
done

mkdir /sys/fs/cgroup/command
: >control/booted
status=0
(
	echo 0 >/sys/fs/cgroup/command/cgroup.procs
	exec setsid /bin/bash control/command
) </dev/null >stdout 2>stderr || status=$?

# Whatever the command left running would hold the pipes open.
echo 1 >/sys/fs/cgroup/command/cgroup.kill
wait
echo "$status" >control/status
exec ./busybox poweroff -f
