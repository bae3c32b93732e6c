#!/bin/bash
# Prints the folder that holds Debian's kernel of the given series, unpacked.
# The first call downloads it; nothing is installed. Delete the folder to get a newer one.
set -euo pipefail

case ${1-} in
6.1) metapackage=linux-image-amd64 ;;
6.12) metapackage=linux-image-6.12-amd64 ;;
*)
	echo "guest: no kernel '${1-}': choose 6.1 or 6.12" >&2
	exit 2
	;;
esac

cache=${XDG_CACHE_HOME:-$HOME/.cache}/penstock
kernel=$cache/linux-$1

fetch() {
	local package
	package=$(apt-cache depends "$metapackage" | awk '/Depends: linux-image/ { print $2 }')
	if [[ -z $package ]]; then
		echo "guest: apt does not know $metapackage: run apt-get update on Debian 12" >&2
		exit 1
	fi
	rm -rf "$kernel.partial"
	mkdir "$kernel.partial"
	cd "$kernel.partial"
	apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package"
	dpkg -x ./*.deb .
	rm ./*.deb
	mv boot/vmlinuz-* vmlinuz
	/sbin/depmod -b . "$(ls lib/modules)"
	mv "$kernel.partial" "$kernel"
}

mkdir -p "$cache"
exec {lock}>"$kernel.lock"
flock "$lock"
[[ -d $kernel ]] || fetch >&2
echo "$kernel"
