#!/bin/bash
# Builds Penstock, serves eight drives and mounts them on this machine, checks every byte, prints
# the throughput and cleans up. Missing Debian packages are installed first.
#
#   examples/quickstart.sh          eight image files, over TCP on loopback
#   examples/quickstart.sh --rdma   eight NVMe drives, over Soft-RoCE, in a QEMU guest
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."

build=${PENSTOCK_BUILD:-build}
port=${PENSTOCK_PORT:-17440}

step() {
	printf '\n== %s\n' "$*"
}

compile() {
	step "Building"
	[[ -e $build/build.ninja ]] || meson setup "$build" >/dev/null
	meson compile -C "$build"
}

clean_up() {
	fusermount3 -quz "$scratch/mount" || true
	jobs -p | xargs -r kill 2>/dev/null || true
	wait
	rm -rf --one-file-system "$scratch"
}

make_scratch() {
	scratch=$(mktemp -d "${TMPDIR:-/var/tmp}/penstock-quickstart.XXXXXX")
	trap clean_up EXIT
	mkdir "$scratch/mount"
}

await_server() {
	until ss -Hltnp "sport = $port" | grep "pid=$1," >/dev/null; do
		kill -0 "$1" 2>/dev/null || exit 1 # it has said why
		sleep 0.1
	done
}

# demonstrate ADDRESS TRANSPORT MIB DRIVE...
demonstrate() {
	local address=$1 transport=$2 mebibytes=$3 drive start elapsed
	shift 3

	step "Filling $# drives with $mebibytes MiB of random bytes each"
	for drive; do
		dd if=/dev/urandom of="$drive" bs=1M count="$mebibytes" conv=fsync status=none
	done

	step "Serving them on $address"
	"$build/penstock" keygen "$scratch/key"
	"$build/penstockd" --listen "$address" --port "$port" --key "$scratch/key" "$@" &
	await_server $!

	step "Mounting them over ${transport^^}"
	"$build/penstock" mount "$address:/" "$scratch/mount" \
		-o "port=$port,key=$scratch/key,transport=$transport,depth=64"
	ls -l "$scratch/mount"

	step "Comparing every byte"
	for drive; do
		cmp "$drive" "$scratch/mount/${drive##*/}"
		echo "${drive##*/} matches"
	done

	step "Reading them all with one cat"
	start=$(date +%s%N)
	cat "$scratch"/mount/* >/dev/null
	elapsed=$(($(date +%s%N) - start))
	echo "$(($# * mebibytes)) MiB at $(($# * mebibytes * 1048576 * 1000 / elapsed)) MB/s"

	step "Cleaning up"
}

guest_drive_mebibytes=16 # the guest's CPU is emulated, and slow

case $* in
"")
	tests/packages.sh build
	compile
	make_scratch
	demonstrate 127.0.0.1 tcp 64 "$scratch"/drive{0..7}
	;;
--rdma)
	tests/packages.sh build guest
	compile
	step "Booting the guest"
	exec tests/guest/run.sh --drive-size "${guest_drive_mebibytes}M" \
		--large-drive-size "${guest_drive_mebibytes}M" examples/quickstart.sh --in-guest
	;;
--in-guest)
	read -ra drives <<<"$PENSTOCK_NVME"
	make_scratch
	demonstrate "${PENSTOCK_RDMA_ADDRESSES%% *}" rdma "$guest_drive_mebibytes" "${drives[@]}"
	;;
*)
	echo "usage: $0 [--rdma]" >&2
	exit 2
	;;
esac
