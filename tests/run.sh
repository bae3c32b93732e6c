#!/bin/bash
# Builds Penstock and runs its tests, installing what is missing.
set -euo pipefail

usage() {
	cat <<'END'
usage: tests/run.sh [--lint] [STAGE]... [-- PYTEST_ARGUMENT...]

  unit        the unit tests and the simulation, plain and under ASan and UBSan
  fuzz        each libFuzzer target, for three seconds
  host        the system suite over TCP, but for the tests that wait out faults
  sanitized   all of it, under ASan and UBSan
  unsanitized the few tests that the sanitizers would distort
  threads     the part of it that keeps most threads busy, under TSan
  threads-all all of it under TSan
  guest-6.1   the system suite over RDMA, in a guest with Linux 6.1
  guest-6.12  the same with Linux 6.12
  guests      the part of those two that depends most on the transport or the kernel
  install     meson install, the Debian packages, and those under systemd in the guest
  cluster     Slurm, Kubernetes, the image, the RPMs and the client on older libraries; needs
              micromamba, and a Debian mirror
  heavy       a million files, and the loaders with their real libraries; needs micromamba,
              or a Python with those libraries in $PENSTOCK_LOADER_PYTHON

The default is unit, fuzz, sanitized, unsanitized, threads, guests and install. Before a release,
add host, guest-6.1 and guest-6.12. The system suite needs root, and uses sudo to get it.
PENSTOCK_SEED=N starts unit and fuzz from another seed, and PENSTOCK_EFFORT=N makes them run N times
as long.
--lint runs tests/lint.sh meanwhile, and counts it as one test.
END
}

cd "$(dirname "$(realpath "$0")")/.."
default_stages=(unit fuzz sanitized unsanitized threads guests install)
pytest=(/usr/bin/python3 -m pytest -q tests/system)
threaded_tests="test_drives or test_read_path or test_life_cycle or test_waiting_readers or \
test_reload or test_stats or test_tree_changes or test_tree_listings or test_tree_races"
waiting_tests="test_recovery or test_rails or test_many_clients or test_soak"
tests_on_6_1="test_drives or test_read_path or test_restricted_hosts or test_model_loading or \
test_tree_changes or test_tree_races"
tests_on_6_12="guest or test_tree_file_systems or not (test_tree_ or test_model_loading or \
test_loaders or test_containers or test_keys or test_streams or test_read_only or test_bad_input)"
effort=${PENSTOCK_EFFORT:-1}
passed=0
failed=0
failed_stages=()

as_root() {
	if ((EUID == 0)); then env "$@"; else sudo env PYTHONDONTWRITEBYTECODE=1 "$@"; fi
}

build() {
	[[ -e $1/build.ninja ]] || meson setup "$@" || return
	meson compile -C "$1"
}

build_plain() {
	build build
}

build_sanitized() {
	build build-asan -Db_sanitize=address,undefined
}

build_for_threads() {
	CC=clang build build-tsan -Db_sanitize=thread -Db_lundef=false -Dtests=disabled
}

# Nothing is compiled here: meson test builds the targets, and the programs are not needed.
prepare_fuzzers() {
	[[ -e build-fuzz/build.ninja ]] || CC=clang meson setup build-fuzz -Dfuzz=true -Dtests=disabled \
		-Db_sanitize=address,undefined -Db_lundef=false
}

meson_tests() {
	local report=$1/meson-logs/testlog.junit.xml status=0
	rm -f "$report"
	ASAN_OPTIONS=abort_on_error=1 UBSAN_OPTIONS=halt_on_error=1:abort_on_error=1:print_stacktrace=1 \
		meson test -C "$@" --print-errorlogs --timeout-multiplier "$effort" || status=$?
	cp "$report" "$reports/$1.xml" && return "$status"
}

unit_tests() {
	meson configure "$1" -Dtests=enabled && meson_tests "$1"
}

fuzz_tests() {
	meson_tests build-fuzz --suite fuzz \
		--test-args="-seed=${PENSTOCK_SEED:-1} -max_total_time=$((3 * effort))"
}

system_tests() {
	as_root PENSTOCK_BUILD="$1" PENSTOCK_LOADER_PYTHON="${PENSTOCK_LOADER_PYTHON-}" \
		PENSTOCK_PACKAGES="$PENSTOCK_PACKAGES" "${pytest[@]}" --junitxml="$reports/system.xml" "${@:2}" "${pytest_arguments[@]}"
}

guest_tests() {
	# shellcheck disable=SC2016 # expanded in the guest
	PENSTOCK_BUILD=build tests/guest/run.sh --kernel "$1" --out "$reports" \
		sh -c 'exec "$@" --junitxml="$PENSTOCK_GUEST_OUT/guest-$(uname -r).xml"' sh \
		"${pytest[@]}" "${@:2}" "${pytest_arguments[@]}"
}

build_packages() (
	tests/copy.sh "$PENSTOCK_PACKAGES/penstock" && cd "$PENSTOCK_PACKAGES/penstock" &&
		DEB_BUILD_OPTIONS='nocheck noopt noautodbgsym' DPKG_DEB_COMPRESSOR_LEVEL=1 \
			dpkg-buildpackage --build=binary --no-sign >/dev/null && rm -r "$PWD"
)

install_loaders() {
	[[ -z ${PENSTOCK_LOADER_PYTHON-} ]] || return 0
	local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/penstock/loaders
	local wanted=examples/loaders/environment.yml
	PENSTOCK_LOADER_PYTHON=$prefix/bin/python
	cmp -s "$wanted" "$prefix/environment.yml" && return
	micromamba create --yes --quiet --prefix "$prefix" --file "$wanted" && cp "$wanted" "$prefix"
}

run_stage() {
	local status=0
	case $1 in
	unit)
		{ build_plain && unit_tests build; } || status=$?
		build_sanitized && unit_tests build-asan && return "$status"
		;;
	fuzz) prepare_fuzzers && fuzz_tests ;;
	host) build_plain && system_tests build -k "unsanitized or not ($waiting_tests)" ;;
	sanitized) build_sanitized && system_tests build-asan ;;
	unsanitized) build_plain && system_tests build -m unsanitized ;;
	threads) build_for_threads && system_tests build-tsan -k "$threaded_tests" ;;
	threads-all) build_for_threads && system_tests build-tsan ;;
	guest-*) tests/packages.sh guest && build_plain && guest_tests "${1#guest-}" ;;
	guests)
		tests/packages.sh guest && build_plain || return
		guest_tests 6.1 -k "$tests_on_6_1" || status=$?
		guest_tests 6.12 -k "$tests_on_6_12" && return "$status"
		;;
	install)
		tests/packages.sh guest install && build_plain && build_packages || return
		system_tests build -m install || status=$?
		guest_tests 6.1 -m install -o python_files=test_systemd.py && return "$status"
		;;
	cluster) tests/packages.sh install cluster && build_plain && system_tests build -m cluster ;;
	heavy) install_loaders && build_plain && system_tests build --heavy -m heavy ;;
	esac
}

# Prints how many cases of the JUnit reports in a folder passed, and how many failed.
count_results() {
	/usr/bin/python3 - "$1" <<'END'
import pathlib, sys, xml.etree.ElementTree as xml
outcomes = [{child.tag for child in case} for report in pathlib.Path(sys.argv[1]).glob("*.xml")
            for case in xml.parse(report).iter("testcase")]
print(sum(not tags & {"failure", "error", "skipped"} for tags in outcomes),
      sum(bool(tags & {"failure", "error"}) for tags in outcomes))
END
}

stages=()
lint=false
while (($#)) && [[ $1 != -- ]]; do
	case $1 in
	unit | fuzz | host | sanitized | unsanitized | threads | threads-all | guest-6.1 | guest-6.12 | \
		guests | install | cluster | heavy) stages+=("$1") ;;
	--lint) lint=true ;;
	-h | --help) usage && exit ;;
	*) echo "tests: no stage '$1': see $0 --help" >&2 && exit 2 ;;
	esac
	shift
done
pytest_arguments=("${@:2}")
((${#stages[@]})) || stages=("${default_stages[@]}")

tests/packages.sh build test
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PENSTOCK_PACKAGES=$scratch/packages

# The lint needs the processor, and much of the system suite only waits, so they overlap.
if $lint; then
	nice -n 19 tests/lint.sh >"$scratch/lint" 2>&1 &
	linter=$!
fi

for stage in "${stages[@]}"; do
	echo "== $stage"
	reports=$(mktemp -d -p "$scratch")
	status=0
	run_stage "$stage" || status=$?
	read -r stage_passed stage_failed < <(count_results "$reports" || echo 0 1)
	# A build that breaks, a guest that does not boot and a stage without tests are failures too.
	if ((stage_failed == 0 && (status != 0 || stage_passed == 0))); then
		stage_failed=1
	fi
	((stage_failed == 0)) || failed_stages+=("$stage")
	passed=$((passed + stage_passed))
	failed=$((failed + stage_failed))
done

if $lint; then
	if wait "$linter"; then passed=$((passed + 1)); else failed=$((failed + 1)) failed_stages+=(lint); fi
	cat "$scratch/lint"
fi

((failed == 0)) || echo "Failures in: ${failed_stages[*]}"
echo "$passed passed, $failed failed"
((failed == 0))
