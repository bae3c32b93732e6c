#!/bin/bash
# Sets up a folder to cross-build for arm64, whose tests run under qemu-user.
# The first call unpacks Debian's arm64 libraries into a cache; nothing is installed.
set -euo pipefail

(($# == 1)) || { echo "usage: $0 BUILD_FOLDER" >&2 && exit 2; }
libraries=(libc6-dev libfuse3-dev liburing-dev libibverbs-dev librdmacm-dev libssl-dev libisal-dev
	libnuma-dev libjson-c-dev uthash-dev libinih-dev libsystemd-dev libcmocka-dev)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/penstock
root=$cache/arm64

# With a state of its own, so that the host learns of no other architecture.
apt_for_arm64() {
	apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State="$PWD/apt" \
		-o Dir::State::status=/dev/null -o Dir::Cache="$PWD/apt" -o Debug::NoLocking=true \
		-o APT::Sandbox::User="$(id -un)" "$@"
}

fetch() (
	rm -rf "$root.partial"
	mkdir -p "$root.partial"/apt/{lists,archives}/partial
	cd "$root.partial"
	apt_for_arm64 update
	apt_for_arm64 install --download-only --no-install-recommends "${libraries[@]}"
	for package in apt/archives/*.deb; do dpkg -x "$package" .; done
	rm -r apt
	find . -lname '/*' | while read -r link; do ln -sfnr ".$(readlink "$link")" "$link"; done
	echo "${libraries[*]}" >libraries
	rm -rf "$root"
	mv "$root.partial" "$root"
)

mkdir -p "$cache"
exec {lock}>"$root.lock"
flock "$lock"
[[ -e $root/libraries && $(<"$root/libraries") == "${libraries[*]}" ]] || fetch
aarch64-linux-gnu-gcc --sysroot="$root" -shared -fPIC -O2 -D_GNU_SOURCE -o "$root/missing_calls.so" \
	"$(dirname "$0")/support/missing_calls.c"
cat >"$root/cross.ini" <<END
[binaries]
c = ['aarch64-linux-gnu-gcc', '--sysroot=$root']
ar = 'aarch64-linux-gnu-ar'
strip = 'aarch64-linux-gnu-strip'
pkgconfig = 'pkg-config'
exe_wrapper = ['qemu-aarch64', '-L', '$root', '-E', 'LD_PRELOAD=$root/missing_calls.so']

[properties]
sys_root = '$root'
pkg_config_libdir = '$root/usr/lib/aarch64-linux-gnu/pkgconfig'

[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
END
[[ -e $1/build.ninja ]] || meson setup "$1" --cross-file "$root/cross.ini" -Dtests=enabled -Dwerror=true
