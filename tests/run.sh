#!/bin/bash
# Builds Penstock and runs its tests, installing what is missing.
set -euo pipefail

usage() {
	cat <<'END'
usage: tests/run.sh [--lint] [STAGE]... [-- PYTEST_ARGUMENT...]

The default stages:
  rdma        the system tests that depend on RDMA, in a guest with Linux 6.12
  unit        the unit tests and the simulation, plain and under ASan and UBSan
  fuzz        each libFuzzer target, for three seconds
  sanitized   the system suite over TCP, under ASan and UBSan
  unsanitized the few tests that the sanitizers would distort

The wider ones, which .ci/run adds. "wide" stands for them all:
  rdma-more   keys, bad input, streams, rails and what else needs that guest
  second-kernel
              the tests that depend most on the kernel, over RDMA with Linux 6.1
  numa        where workers are placed, in a guest with four NUMA nodes and udev
  containers  the tests of the mount, with each mount in a PID namespace of its own
  threads     the tests that keep most threads busy, under TSan
  install     meson install, the Debian packages, and those under systemd in the guest

On demand:
  host        the system suite over TCP, in the plain build
  guest-6.12  the whole system suite over RDMA with Linux 6.12
  guest-6.1   the system suite over RDMA with Linux 6.1
  threads-all the whole system suite under TSan
  cluster     Slurm, Kubernetes, the image, the RPMs and the client on older libraries; needs
              micromamba, and a Debian mirror
  arm64       a cross-build, and its unit tests under qemu-user with pages of 4 and 64 KiB
  heavy       a million files, and the loaders with their real libraries; needs micromamba,
              or a Python with those libraries in $PENSTOCK_LOADER_PYTHON

The system suite needs root, and uses sudo to get it. PENSTOCK_JOBS=N runs N of its files at once.
PENSTOCK_SEED=N starts unit and fuzz from another seed, and PENSTOCK_EFFORT=N makes them run N times
as long.
--lint runs tests/lint.sh too, and counts it as one test.
END
}

cd "$(dirname "$(realpath "$0")")/.."
# Guests come first: each leaves most of a core idle, which builds the later stages meanwhile.
default_stages=(rdma unit fuzz sanitized unsanitized)
wide_stages=(rdma-more second-kernel numa containers threads install)
other_stages=(host guest-6.12 guest-6.1 threads-all cluster arm64 heavy)
pytest=(/usr/bin/python3 -m pytest -q tests/system)
rdma_tests="over_rdma or test_drives or test_read_path or test_recovery"
further_rdma_tests="guest or test_rails or test_library or test_keys or test_bad_input or \
test_streams or test_checksums or test_life_cycle or test_stored_pages or test_tree_remembering"
kernel_tests="test_drives or test_read_path or test_restricted_hosts or test_model_loading or \
test_waiting_readers or test_tree_changes or test_tree_races or test_tree_cuts or \
test_takeover or test_tree_following or test_tree_xattrs or test_tree_idmaps or \
(test_tree_permissions and not contained)"
mount_tests="test_tree_ or test_drives or test_read_path or test_life_cycle or \
test_waiting_readers or test_reload or test_stats or test_takeover or test_remount"
contained_tests="$mount_tests or test_options or test_model_loading or test_read_only or \
test_mount_helper or test_recovery or test_failing_drives"
# Most of a system test is waiting.
jobs=${PENSTOCK_JOBS:-$(($(nproc) < 4 ? 3 * $(nproc) : 12))}
effort=${PENSTOCK_EFFORT:-1}
marker=
guest_options=()
passed=0
failed=0
failed_stages=()
times=()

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

build_fuzzers() {
	[[ -e build-fuzz/build.ninja ]] || CC=clang meson setup build-fuzz -Dfuzz=true -Dtests=disabled \
		-Db_sanitize=address,undefined -Db_lundef=false || return
	ninja -C build-fuzz meson-test-prereq
}

meson_tests() {
	local report=$1/meson-logs/testlog.junit.xml status=0
	rm -f "$report"
	ASAN_OPTIONS=abort_on_error=1 UBSAN_OPTIONS=halt_on_error=1:abort_on_error=1:print_stacktrace=1 \
		meson test -C "$@" --print-errorlogs --timeout-multiplier "$effort" || status=$?
	cp "$report" "$(mktemp -p "$reports" --suffix .xml)" && return "$status"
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
		PENSTOCK_PACKAGES="$PENSTOCK_PACKAGES" PENSTOCK_CONTAINER="${PENSTOCK_CONTAINER-}" \
		"${pytest[@]}" --junitxml="$(mktemp -u -p "$reports" --suffix .xml)" "${@:2}" \
		"${pytest_arguments[@]}"
}

# Runs the files side by side, and then the tests marked alone. Either part may be empty.
# $marker narrows both.
parallel_tests() {
	local status=0 no_tests=5 only=${marker:+ and $marker}
	system_tests "$@" -m "not alone$only" --numprocesses "$jobs" --dist loadfile \
		--max-worker-restart 0 || (($? == no_tests)) || status=1
	system_tests "$@" -m "alone$only" || (($? == no_tests)) || status=1
	return "$status"
}

guest_tests() {
	tests/packages.sh guest && build_plain || return
	# This compiles the tests, which would take the guest long.
	"${pytest[@]}" --collect-only >/dev/null || true
	# shellcheck disable=SC2016 # expanded in the guest
	PENSTOCK_BUILD=build tests/guest/run.sh --kernel "$1" "${guest_options[@]}" --out "$reports" \
		sh -c 'exec "$@" --junitxml="$PENSTOCK_GUEST_OUT/guest-$(uname -r).xml"' sh \
		"${pytest[@]}" -p no:xdist -p no:xdist.looponfail "${@:2}" "${pytest_arguments[@]}"
}

build_packages() (
	! compgen -G "$PENSTOCK_PACKAGES/*.changes" >/dev/null || return 0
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

is_guest() {
	[[ $1 == rdma* || $1 == second-kernel || $1 == numa || $1 == guest-* ]]
}

# Does ahead of time what the stage would do first. It leaves alone build/, which a guest runs from.
build_ahead() {
	case $1 in
	unit) build_sanitized && ninja -C build-asan meson-test-prereq ;;
	fuzz) build_fuzzers ;;
	sanitized | containers) build_sanitized ;;
	threads*) build_for_threads ;;
	install) build_packages ;;
	esac
}

# The output of a build is dropped, since its stage repeats whatever has failed.
start_background() {
	set -m
	(
		renice --priority 19 --pid "$BASHPID"
		for stage in "${stages[@]}"; do build_ahead "$stage" || true; done
		! $lint || tests/lint.sh >"$scratch/lint" 2>&1
	) </dev/null >/dev/null 2>&1 &
	background=$!
	set +m
}

finish_background() {
	[[ -z $background ]] || wait "$background" || lint_status=$?
	background=
}

# shellcheck disable=SC2317 # called by the trap
clean_up() {
	[[ -z $background ]] || kill -- "-$background" 2>/dev/null || true
	finish_background
	rm -rf "$scratch"
}

run_stage() {
	local status=0
	case $1 in
	unit)
		{ build_plain && unit_tests build; } || status=$?
		build_sanitized && unit_tests build-asan && return "$status"
		;;
	fuzz) build_fuzzers && fuzz_tests ;;
	host) build_plain && parallel_tests build ;;
	sanitized) build_sanitized && parallel_tests build-asan ;;
	unsanitized) build_plain && marker=unsanitized parallel_tests build ;;
	containers)
		build_sanitized && PENSTOCK_CONTAINER=1 parallel_tests build-asan -k "$contained_tests"
		;;
	threads) build_for_threads && parallel_tests build-tsan -k "$mount_tests" ;;
	threads-all) build_for_threads && parallel_tests build-tsan ;;
	rdma) guest_tests 6.12 -k "$rdma_tests" ;;
	rdma-more) guest_tests 6.12 -k "($further_rdma_tests) and not ($rdma_tests)" ;;
	second-kernel) guest_tests 6.1 -k "$kernel_tests" ;;
	numa)
		local guest_options=(--shape numa --udev)
		guest_tests 6.12 -m numa -o python_files=test_placement.py
		;;
	guest-*) guest_tests "${1#guest-}" ;;
	install)
		tests/packages.sh guest install && build_plain && build_packages || return
		system_tests build -m install || status=$?
		guest_tests 6.1 -m install -o python_files=test_systemd.py && return "$status"
		;;
	arm64)
		tests/packages.sh arm64 && tests/arm64.sh build-arm64 && build build-arm64 || return
		local effort=$((4 * effort)) # only for the time limits
		meson_tests build-arm64 || status=$?
		QEMU_PAGESIZE=65536 meson_tests build-arm64 && return "$status"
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
	wide) stages+=("${wide_stages[@]}") ;;
	--lint) lint=true ;;
	-h | --help) usage && exit ;;
	*)
		[[ " ${default_stages[*]} ${wide_stages[*]} ${other_stages[*]} " == *" $1 "* ]] ||
			{ echo "tests: no stage '$1': see $0 --help" >&2 && exit 2; }
		stages+=("$1")
		;;
	esac
	shift
done
pytest_arguments=("${@:2}")
((${#stages[@]})) || stages=("${default_stages[@]}")

groups=(build test)
! $lint || groups+=(lint)
[[ ${stages[*]} != *install* ]] || groups+=(install)
tests/packages.sh "${groups[@]}"
scratch=$(mktemp -d)
background=
lint_status=0
trap clean_up EXIT
export PENSTOCK_PACKAGES=$scratch/packages
if is_guest "${stages[0]}" || $lint; then start_background; fi

for stage in "${stages[@]}"; do
	began=$SECONDS
	echo "== $stage"
	is_guest "$stage" || finish_background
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
	times+=("$stage $((SECONDS - began))")
done
finish_background

if $lint; then
	if ((lint_status)); then failed=$((failed + 1)) failed_stages+=(lint); else passed=$((passed + 1)); fi
	cat "$scratch/lint"
fi

echo "Seconds: $(printf '%s, ' "${times[@]}")in all $SECONDS"
((failed == 0)) || echo "Failures in: ${failed_stages[*]}"
echo "$passed passed, $failed failed"
((failed == 0))
