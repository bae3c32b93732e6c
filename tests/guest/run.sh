#!/bin/bash
# Runs a command in a QEMU guest that has NVMe drives and RDMA devices, and exits with its status.
set -euo pipefail

usage() {
	cat <<'END'
usage: tests/guest/run.sh [OPTION]... COMMAND [ARG]...

  --kernel 6.1|6.12         Debian's kernel to boot (6.12)
  --shape small|numa        2 CPUs; or 8 CPUs on 4 NUMA nodes, with NICs on PCIe (small)
  --udev                    run udev, as a real host does; it takes some seconds to settle
  --out DIR                 folder that the guest can write to, as $PENSTOCK_GUEST_OUT
  --drive-size SIZE         size of the first seven drives (256M)
  --large-drive-size SIZE   size of the last (5G)
  --memory SIZE             the guest's memory (3G)
  --timeout SECONDS         time limit for the whole run (1800)

The command runs as root in the present directory, with the caller's PENSTOCK_* variables and no
input. It sees the host's files and may change them, but its changes stay in the guest's memory.
$TMPDIR, /run, /dev/shm and /etc/penstock are empty tmpfs.

$PENSTOCK_RDMA_ADDRESSES has the addresses of two Soft-RoCE devices. $PENSTOCK_NVME has eight blank
drives: 0-3 are plain, 4 and 5 have 4 KiB blocks, 6 moves at most 128 KiB a command, 7 is large.

In the numa shape the two devices are on nic0 (node 1, 100 Gb/s) and nic1 (node 3, 400 Gb/s). Their
cables lead to nic2 (node 0) and nic3 (node 2) in the network namespace /run/netns/peer, whose
addresses end in 2.

The status is 125 if the guest fails to boot, panics or runs out of time.
END
}

here=$(dirname "$(realpath "$0")")
series=6.12
shape=small
udev=false
out=
drive_size=256M
large_drive_size=5G
memory=3G
time_limit=1800

# Loaded before the root is mounted. modprobe finds any other later.
boot_modules=(virtio_pci virtio_console 9pnet_virtio 9p overlay configfs fuse loop nvme dummy
	crc32_generic rdma_rxe rdma_ucm)

refuse() {
	echo "guest: $1: see $0 --help" >&2
	exit 2
}

parse_arguments() {
	while [[ ${1-} == -* ]]; do
		case $1 in
		-h | --help) usage && exit ;;
		--) shift && break ;;
		--kernel) series=${2-} ;;
		--shape) shape=${2-} ;;
		--udev) udev=true && shift && continue ;;
		--out) out=${2-} ;;
		--drive-size) drive_size=${2-} ;;
		--large-drive-size) large_drive_size=${2-} ;;
		--memory) memory=${2-} ;;
		--timeout) time_limit=${2-} ;;
		*) refuse "unknown option $1" ;;
		esac
		shift 2 || refuse "$1 needs a value"
	done
	(($#)) || refuse "no command given"
	command=("$@")
	[[ $shape == small || $shape == numa ]] || refuse "no shape '$shape'"
	[[ $shape == small ]] || boot_modules+=(virtio_net)
}

make_initramfs() {
	local root=$scratch/initramfs count=10 module
	mkdir -p "$root"/{bin,modules}
	cp /bin/busybox "$root/bin"
	cp "$here/init.sh" "$root/init"
	cp "$here/supervise.sh" "$root"
	/sbin/modprobe -C /dev/null -d "$kernel" -S "$(ls "$kernel/lib/modules")" \
		--show-depends -a "${boot_modules[@]}" |
		sed -n 's/^insmod \(.*[^ ]\) *$/\1/p' | awk '!seen[$0]++' |
		while read -r module; do
			xz -dcf "$module" >"$root/modules/$count-$(basename "$module" .xz)"
			count=$((count + 1))
		done
	(cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$scratch/initramfs.cpio"
}

write_command() {
	local name
	for name in HOME "${!PENSTOCK_@}"; do
		case $name in
		PENSTOCK_RDMA_ADDRESSES | PENSTOCK_NVME | PENSTOCK_GUEST_OUT) ;;
		*) printf 'export %s=%q\n' "$name" "${!name}" ;;
		esac
	done
	echo 'export LANG=C.UTF-8 USER=root'
	printf 'cd %q && exec --' "$(pwd -P)"
	printf ' %q' "${command[@]}"
}

# QEMU's options escape a comma by doubling it.
add_share() {
	qemu+=(-fsdev "local,id=$1,path=${2//,/,,},security_model=none,multidevs=remap,readonly=$3"
		-device "virtio-9p-pci,fsdev=$1,mount_tag=$1")
}

add_drive() {
	local image=$scratch/drive$1
	truncate -s "$2" "$image"
	qemu+=(-drive "file=${image//,/,,},if=none,id=drive$1,format=raw,cache=unsafe,discard=unmap"
		-device "nvme,drive=drive$1,serial=drive$1${3:+,$3}")
}

# The guest's stream of this name goes to the present standard output.
add_stream() {
	mkfifo "$scratch/$1"
	cat "$scratch/$1" &
	qemu+=(-chardev "file,id=$1,path=${scratch//,/,,}/$1" -device "virtserialport,chardev=$1,name=$1")
}

# Takes a number, a NUMA node and a speed in Mb/s. NICs 0 and 2 share a cable, and so do 1 and 3.
add_nic() {
	qemu+=(-device "pxb-pcie,id=root$1,bus=pcie.0,bus_nr=$((32 * ($1 + 1))),numa_node=$2"
		-device "pcie-root-port,id=slot$1,bus=root$1,chassis=$(($1 + 1))"
		-netdev "hubport,id=cable$1,hubid=$(($1 % 2))"
		-device "virtio-net-pci,bus=slot$1,netdev=cable$1,romfile=,speed=$3,mac=02:00:00:00:00:0$1")
}

add_nodes() {
	local node size=$(($(numfmt --from=iec "$memory") / 4))
	qemu+=(-smp "8,sockets=4")
	for node in 0 1 2 3; do
		qemu+=(-object "memory-backend-ram,id=memory$node,size=$size"
			-numa "node,cpus=$((2 * node))-$((2 * node + 1)),memdev=memory$node")
	done
	add_nic 0 1 100000
	add_nic 1 3 400000
	add_nic 2 0 100000
	add_nic 3 2 400000
}

describe_machine() {
	local number large_blocks=logical_block_size=4096,physical_block_size=4096
	# With ERMS or FSRM the guest copies memory by rep movsb, which QEMU emulates byte by byte.
	local cpu=max,la57=off,erms=off,fsrm=off,smap=off
	qemu=(qemu-system-x86_64 -accel "tcg,thread=multi" -cpu "$cpu" -m "$memory"
		-machine q35 -nodefaults -display none -no-reboot -serial "file:$scratch/console"
		-kernel "$kernel/vmlinuz" -initrd "$scratch/initramfs.cpio" -device virtio-serial-pci
		-append "console=ttyS0 loglevel=5 panic=-1 oops=panic mitigations=off no_timer_check
			cryptomgr.notests init_on_alloc=0 norandmaps")
	add_share host / on
	add_share modules "$kernel/lib/modules" on
	add_share control "$scratch/control" off
	add_share out "$out" off
	for number in 0 1 2 3; do add_drive "$number" "$drive_size"; done
	for number in 4 5; do add_drive "$number" "$drive_size" "$large_blocks"; done
	add_drive 6 "$drive_size" mdts=5
	add_drive 7 "$large_drive_size"
	if [[ $shape == numa ]]; then add_nodes; else qemu+=(-smp 2); fi
	add_stream stdout
	add_stream stderr >&2
}

# shellcheck disable=SC2317 # called by the trap
clean_up() {
	jobs -p | xargs -r kill 2>/dev/null || true
	wait
	rm -rf "$scratch"
}

give_up() {
	echo "guest: $1; the console ends with:" >&2
	tail -n 60 "$scratch/console" >&2
	exit 125
}

parse_arguments "$@"
kernel=$("$here/kernel.sh" "$series")
scratch=$(mktemp -d -t penstock-guest.XXXXXX)
trap clean_up EXIT
out=${out:-$scratch/out}
mkdir -p "$scratch/control" "$out"
touch "$scratch/console"
make_initramfs
write_command >"$scratch/control/command"
echo "shape=$shape udev=$udev" >"$scratch/control/options"
describe_machine

ending=0
timeout --foreground -k 5 "$time_limit" "${qemu[@]}" </dev/null &
wait $! || ending=$?
((ending != 124)) || give_up "still running after $time_limit s"
((ending == 0)) || give_up "QEMU failed with status $ending"
wait
[[ -e $scratch/control/booted ]] || give_up "failed to boot"
[[ -s $scratch/control/status ]] || give_up "stopped before the command ended"
exit "$(<"$scratch/control/status")"
