#!/bin/bash
# Copies what a clone would hold, with any uncommitted changes, into the given folder.
set -euo pipefail
mkdir -p "$1"
target=$(realpath "$1")
cd "$(dirname "$(realpath "$0")")/.."
git -c safe.directory="$PWD" ls-files -z --cached --others --exclude-standard |
	tar --create --null --ignore-failed-read --files-from - | tar --extract --directory "$target"
