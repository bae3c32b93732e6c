"""penstock bench reads what it says, and its figures agree with each other and with the server."""

import json
import re

import pytest

from support.checks import assert_refused
from support.data import write_pattern
from support.machine import ADDRESSES, GIB, KIB, MIB, TRANSPORT, scaled
from support.reading import SMALL, arguments, as_nobody

pytestmark = pytest.mark.one_kernel
BRIEFLY = "--seconds", scaled(0.05, 0.1)


@pytest.fixture(scope="module")
def server(module_rig):
    images = [write_pattern(module_rig.path / name, size)
              for name, size in {"one": 4 * MIB, "two": 3 * MIB + 5, "tiny": 100}.items()]
    return module_rig.serve(*SMALL, *images, f"tree={module_rig.directory()}")


def bench(rig, server, path, *flags, how=None, **options):
    return rig.run("penstock", "bench", *arguments(rig, server, path, **options), *BRIEFLY, *flags,
                   **how or {})


def report_of(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def bytes_served(rig, server):
    result = rig.run("penstock", "stats", *arguments(rig, server, "/"), "--json")
    return report_of(result)["counters"]["read_bytes"]


@pytest.mark.alone
def test_the_default_sweep(rig, server):
    served, spent = bytes_served(rig, server), server.cpu_seconds()
    report = report_of(bench(rig, server, "/", "--json", *scaled([], ["--block", "32k"])))
    served, spent = bytes_served(rig, server) - served, server.cpu_seconds() - spent
    steps = report["steps"]
    assert [report[name] for name in ("transport", "pattern", "block", "sources")] == [
        TRANSPORT, "random", scaled(MIB, 32 * KIB), 2]
    assert [step["in_flight"] for step in steps] == [4, 8, 16, 32, 64]

    # The rest is the warm-up.
    assert served / 4 < sum(step["bytes"] for step in steps) < served
    assert spent / 8 < sum(step["cpu_ms_per_gib"]["server"] / 1000 * step["bytes"] / GIB
                           for step in steps) < spent
    for step in steps:
        latency = step["latency_us"]
        assert step["gib_per_second"] == pytest.approx(step["bytes"] / GIB / step["seconds"], 1e-3)
        assert 0 < latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["p99.9"]
        assert latency["p50"] / 2.02 < latency["mean"] < latency["p99.9"] * 1.1
        assert step["cpu_ms_per_gib"]["client"] > 0
        # Little's law, less the start and the drain.
        in_flight = latency["mean"] / 1e6 * step["reads"] / step["seconds"]
        assert step["in_flight"] / 8 < in_flight <= step["in_flight"]

    peak = max(step["gib_per_second"] for step in steps)
    assert report["peak_gib_per_second"] == peak
    assert report["smallest_depth_at_peak"] == min(
        step["depth"] for step in steps if step["gib_per_second"] >= 0.97 * peak)


@pytest.mark.host
def test_the_table_ends_by_naming_a_depth(rig, server):
    result = bench(rig, server, "/one", f"{server.address}:/two", "--block", "4k", depth=12)
    assert (result.returncode, result.stderr) == (0, "")
    assert "random reads of 4 KiB from 2 sources" in result.stdout
    assert re.findall(r"^ +(\d+)(?: +[\d.]+){9}$", result.stdout, re.M) == ["4", "8", "12"]
    assert re.search(r"depth=(4|8|12)\n\Z", result.stdout)


def test_reads_that_cross_blocks_on_several_threads(rig, server):
    report = report_of(bench(rig, server, "/", "--json", "--block", "1028k", "--from", 3,
                             "--pattern", "sequential", depth=3, threads=2, checksum="on"))
    step, = report["steps"]
    assert (report["threads"], step["in_flight"], step["depth"]) == (2, 3, 6)
    assert step["bytes"] == step["reads"] * 1028 * KIB > 0


@pytest.mark.guest
def test_the_sweep_ends_where_the_memlock_limit_does(rig, server):
    options, how = as_nobody(rig, server)
    result = bench(rig, server, "/", "--json", how=how, **options)
    assert [step["in_flight"] for step in report_of(result)["steps"]] == [4]
    assert re.search(r"raise it to \d+ KiB", result.stderr)


@pytest.mark.host
@pytest.mark.parametrize("path, flags, status, complaint", [
    ("/tiny", [], 1, "only 100 bytes"), ("/tree", [], 1, "no drive or file"),
    ("/", ["--pattern", "zigzag"], 2, r"random\|sequential"), ("/", ["--seconds", 0], 2, "seconds"),
    ("/", ["--block", "64M"], 2, "depth=16"), ("/", [f"{ADDRESSES[1]}:/"], 2, "different hosts")])
def test_bad_input(rig, server, path, flags, status, complaint):
    assert_refused(bench(rig, server, path, *flags, transport="auto"), status, complaint)
