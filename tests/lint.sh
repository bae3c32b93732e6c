#!/bin/bash
# Checks the form of all code, installing the tools that are missing. Any finding fails it.
# usage: tests/lint.sh [format | compiler | tidy | shell | python]...
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."

# Runs a command on every file of ours whose name matches a pattern, such as '*.c'.
on_files() {
	find . \( -path './build*' -o -path ./.git -o -path './obj-*' \) -prune -o \
		-type f -name "$1" -print0 | xargs -0 --no-run-if-empty "${@:2}"
}

configure() {
	[[ -e build-lint/build.ninja ]] ||
		meson setup build-lint -Dwerror=true -Dtests=enabled >/dev/null
}

check_format() {
	on_files '*.[ch]' clang-format --dry-run --Werror
}

check_compiler() {
	configure && ninja --quiet -C build-lint all meson-test-prereq instruments
}

# One file at a time: given several, the analyzer takes each va_list after the first for unset.
check_tidy() {
	configure && ninja --quiet -C build-lint build.ninja &&
		on_files '*.c' -n 1 -P "$(nproc)" clang-tidy --quiet -p build-lint 2>&1 |
		sed '/ warnings\? generated\.$/d'
}

check_shell() {
	on_files '*.sh' shellcheck .ci/run server/*.bash client/cli/*.bash debian/*.postinst
}

check_python() {
	/usr/bin/python3 -m flake8 &&
		/usr/bin/python3 -m mypy --no-error-summary --disallow-untyped-defs \
			--ignore-missing-imports examples
}

(($#)) || set -- format compiler tidy shell python
tests/packages.sh build test lint
failed=()
for check; do
	[[ $(type -t "check_$check") ]] || { echo "lint: no check '$check'" >&2 && exit 2; }
	echo "== lint: $check"
	"check_$check" || failed+=("$check")
done
((${#failed[@]} == 0)) || echo "Lint failures in: ${failed[*]}"
((${#failed[@]} == 0))
