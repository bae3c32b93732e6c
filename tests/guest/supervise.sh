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

add_rail() {
	ip link set "dummy$1" mtu 9000 up
	ip address add "$2/24" dev "dummy$1"
	rdma link add "rxe$1" type rxe netdev "dummy$1"
}

# What udev would do.
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mkdir -m 1777 /run/lock
export DM_DISABLE_UDEV=1

hostname localhost
ip link set lo up
ip link add dummy1 type dummy
add_rail 0 192.0.2.1
add_rail 1 198.51.100.1
chmod 0666 /dev/fuse /dev/infiniband/*
export PENSTOCK_RDMA_ADDRESSES='192.0.2.1 198.51.100.1'

drives=
for serial in 0 1 2 3 4 5 6 7; do
	drives="$drives $(await_drive "drive$serial")"
done
export PENSTOCK_NVME="${drives# }" PENSTOCK_GUEST_OUT=/run/guest/out TMPDIR=/run/tmp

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
