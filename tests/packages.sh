#!/bin/bash
# Installs whichever Debian 12 packages of the given groups are missing. This is the project's one
# list of them.
set -euo pipefail

declare -A groups=(
	[build]="build-essential meson pkg-config libfuse3-dev fuse3 liburing-dev libibverbs-dev
		librdmacm-dev ibverbs-providers libssl-dev libisal-dev libnuma-dev libjson-c-dev
		uthash-dev iproute2 libinih-dev libsystemd-dev libmicrohttpd-dev scdoc"
	[test]="libcmocka-dev python3-pytest python3-pytest-xdist python3-numpy python3-seccomp
		clang libclang-rt-14-dev fio nftables iproute2 acl attr rsync git strace xfsprogs
		btrfs-progs e2fsprogs dmsetup procps prometheus util-linux-extra openssh-client
		dropbear-bin"
	[guest]="qemu-system-x86 busybox-static cpio kmod xz-utils iproute2 ibverbs-providers udev"
	[install]="debhelper lintian libmicrohttpd-dev bash-completion man-db systemd dbus autofs tini"
	[cluster]="slurmctld slurmd slurm-client munge podman buildah crun mmdebstrap rpm openssl"
	[arm64]="gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user"
	[lint]="clang-format clang-tidy shellcheck flake8 mypy"
	[bench]="build-essential python3 iproute2 fuse3 nbdkit libnbd-bin sshfs openssh-sftp-server
		fio socat iperf3 rclone perftest nvme-cli nfs-kernel-server e2fsprogs"
)

usage() {
	echo "usage: $0 GROUP..., of: ${!groups[*]}" >&2
	exit 2
}

as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

(($#)) || usage
missing=()
for group; do
	[[ $group && ${groups[$group]-} ]] || usage
	for package in ${groups[$group]}; do
		state=$(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) || true
		grep -qx installed <<<"$state" || missing+=("$package")
	done
done
((${#missing[@]})) || exit 0

echo "Installing ${missing[*]}" >&2
as_root apt-get -qq update
as_root env DEBIAN_FRONTEND=noninteractive \
	apt-get -qq install --no-install-recommends "${missing[@]}"
