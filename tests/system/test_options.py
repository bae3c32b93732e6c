"""Each mount option, and each tuning flag of the server, changes what it says."""

import contextlib
import errno
import mmap
import os
import re
import signal
import time

import pytest

from support.aio import reading_asynchronously
from support.checks import assert_refused, fails_with
from support.data import (assert_pattern, let_age, open_raw, read_at, read_range, sparse_file,
                          write_pattern)
from support.machine import GIB, IN_GUEST, KIB, MIB, TRANSPORT
from support.mapper import MappedDrive
from support.processes import run
from support.waiting import wait_for

SIZE = 4 * MIB
CPUS = sorted(os.sched_getaffinity(0))


@pytest.fixture(scope="module")
def exports(module_rig):
    return [write_pattern(module_rig.path / "tree/file", SIZE).parent,
            write_pattern(module_rig.path / "image", SIZE),
            sparse_file(module_rig.path / "zeros", 1024 * GIB)]


@pytest.fixture(scope="module")
def server(module_rig, exports):
    return module_rig.serve(*exports, memory=None)


def read_image(mount):
    assert_pattern((mount / "image").read_bytes(), "image", SIZE)


@pytest.mark.parametrize("depth", [3, None], ids=["3", "default"])
@pytest.mark.one_kernel
def test_one_cat_keeps_depth_reads_in_flight(rig, server, depth):
    mount = rig.mount(server, depth=depth, attr_timeout=600)
    depth = depth or 64
    with open(os.devnull, "wb") as sink:
        cat = rig.spawn("cat", mount / "zeros", stdout=sink)
    wait_for(lambda: mount.counter("fuse_reads"), "cat to start")

    def is_full():
        # Read-ahead doubles each time that its reader waits, and shrinks if it long has not. So
        # cat and the server take turns.
        with server.frozen():
            os.kill(cat.pid, signal.SIGCONT)
            time.sleep(0.1)
            os.kill(cat.pid, signal.SIGSTOP)
        stats = wait_for(lambda: (now := mount.stats())["in_flight"] == 0 and now, "a lull")
        return stats["in_flight_peak"] >= depth

    wait_for(is_full, f"{depth} reads in flight")
    stats = mount.stats()
    assert (stats["depth"], stats["in_flight_peak"]) == (depth, depth)


@pytest.mark.one_kernel
def test_depth_bounds_the_reads_of_many_readers(rig, server):
    mount = rig.mount(server, depth=2, attr_timeout=600)
    with open_raw(mount / "image", direct=True) as file:
        with server.frozen():
            readers = {offset: rig.fork(read_at, file, 4 * KIB, offset)
                       for offset in range(0, SIZE, SIZE // 8)}
            wait_for(lambda: all(reader.state() in "SD" for reader in readers.values())
                     and mount.stats()["in_flight"] >= 2, "the readers to queue up")
        for offset, reader in readers.items():
            assert_pattern(reader.result(), "image", 4 * KIB, offset)
    assert mount.stats()["in_flight_peak"] == 2


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.one_kernel
def test_a_thousand_small_reads_are_in_flight_within_the_default_memory(rig, server, threads):
    unanswered = server.frozen
    if IN_GUEST:  # there the mount would give a frozen server up before it has sent them all
        drive = MappedDrive(rig, "image", SIZE)
        server, unanswered = rig.serve(drive.export), drive.hung
    mount = rig.mount(server, memory=None, threads=threads, readahead=0, attr_timeout=600)
    offsets = range(0, 1000 * 4 * KIB, 4 * KIB)
    with open_raw(mount / "image", direct=True) as file, contextlib.ExitStack() as reads:
        sent = mount.counter("requests")
        with unanswered():
            data = reads.enter_context(reading_asynchronously(file.fileno(), 4 * KIB, offsets))
            wait_for(lambda: mount.counter("requests") >= sent + 1000, "all reads to be sent")
            stats = mount.stats()
    assert_pattern(data[:], "image", offsets.stop)
    assert (stats["in_flight"], stats["memory"]) == (1000, 128 * MIB)
    assert stats["buffers_in_use"] <= stats["depth"] == 64


@pytest.mark.parametrize("option, least, most", [(0, 0, 0), ("2M", 1, 2 * MIB)], ids=["0", "2M"])
@pytest.mark.one_kernel
def test_readahead_bounds_how_far_a_stream_runs_ahead(rig, server, option, least, most):
    mount = rig.mount(server, readahead=option)
    with open_raw(mount / "zeros", direct=True) as file:
        for offset in range(0, 12 * MIB, MIB):
            read_at(file, MIB, offset)
        stats = wait_for(lambda: (now := mount.stats())["in_flight"] == 0 and now, "a lull")
    assert least <= stats["counters"]["read_bytes"] - 12 * MIB <= most
    assert (stats["counters"]["read_ahead_bytes"] > 0) == (most > 0)


@pytest.mark.one_kernel
def test_memory_sizes_the_buffers(rig, server):
    plain = rig.mount(server, memory=None)
    assert plain.stats()["memory"] == 128 * MIB
    assert rig.mount(server, depth=5).stats()["memory"] == 10 * MIB
    small = rig.mount(server, memory="8M")
    assert small.stats()["memory"] == 8 * MIB
    read_image(small)
    assert plain.memory() - small.memory() >= 100 * MIB


@pytest.mark.parametrize("threads, cpu", [(1, CPUS[0]), (3, CPUS[-1])])
@pytest.mark.one_kernel
def test_threads_and_cpus(rig, server, threads, cpu):
    mount = rig.mount(server, threads=threads, cpus=cpu)
    assert mount.stats()["threads"] == threads
    assert [os.sched_getaffinity(worker) for worker in mount.threads("worker-")] == [
        {cpu}] * threads
    read_image(mount)


@pytest.mark.parametrize("separator", [",", ":"], ids=["comma", "colon"])
@pytest.mark.one_kernel
def test_cpus_takes_a_list(rig, server, separator):
    mount = rig.mount(server, cpus=f"{CPUS[0]}-{CPUS[0]}{separator}{CPUS[-1]}", threads=2)
    assert set().union(*map(os.sched_getaffinity, mount.threads("worker-"))) == {CPUS[0], CPUS[-1]}


def test_the_servers_workers_cpus_and_memory(rig, exports):
    server = rig.serve(*exports, "--workers", 3, "--cpus", CPUS[0], "--memory", "24M")
    assert [os.sched_getaffinity(worker) for worker in server.threads("worker-")] == [{CPUS[0]}] * 3
    read_image(rig.mount(server))
    assert sum(size for _, size in server.ring_buffers()) == 24 * MIB


@pytest.mark.one_kernel
@pytest.mark.alone
def test_poll_sets_how_long_workers_spin(rig, server):
    def turns(mount):
        read_image(mount)
        return mount.counter("polls")

    assert turns(rig.mount(server, poll=0)) == 0
    # On a busy machine this takes several reads, since a worker gives way to other threads.
    spinning = rig.mount(server, poll=20000)
    wait_for(lambda: turns(spinning) > 10, "the workers to spin")


def test_transport_tcp(rig, server):
    mount = rig.mount(server, transport="tcp")
    read_image(mount)
    assert f"pid={mount.pid}," in run("ss", "-Htnp", f"dport = :{server.port}")


@pytest.mark.guest
def test_transport_rdma_uses_no_tcp_connection(rig, server):
    mount = rig.mount(server, transport="rdma")
    read_image(mount)
    assert f"pid={mount.pid}," not in run("ss", "-Htnp")
    queue_pairs = run("rdma", "resource", "show", "qp")
    assert re.search(rf"type RC state RTS.* pid {mount.pid} ", queue_pairs)


def test_transport_auto_says_why_it_takes_tcp(rig, exports):
    mount = rig.mount(rig.serve(*exports, "--transport", "tcp"), transport="auto", expect="tcp")
    read_image(mount)
    assert len([line for line in mount.log().splitlines() if "RDMA" in line and "TCP" in line]) == 1


@pytest.mark.guest
def test_a_server_with_one_transport_refuses_the_other(rig, exports):
    for served, asked in ("tcp", "rdma"), ("rdma", "tcp"):
        server = rig.serve(*exports, "--transport", served)
        assert_refused(rig.try_mount(*rig.client_arguments(server, transport=asked)), 1, asked)


def test_tos_marks_both_directions_over_tcp(rig, exports):
    server = rig.serve(*exports)
    read_image(rig.mount(server, tos=0x68, transport="tcp"))
    for end in "sport", "dport":
        sockets = run("ss", "-Htn", "--tos", "state", "established", f"{end} = :{server.port}")
        assert set(re.findall(r"tos:(\w+)", sockets)) == {"0x68"}


@pytest.mark.host
def test_the_server_replaces_only_bbr_on_a_short_path(rig, exports):
    usual = run("sysctl", "-n", "net.ipv4.tcp_congestion_control").strip()
    server = rig.serve(*exports)
    read_image(rig.mount(server, transport="tcp"))
    sockets = run("ss", "-Htni", "state", "established", f"sport = :{server.port}")
    assert set(re.findall(r"(\w+) wscale:", sockets)) == {"reno" if usual == "bbr" else usual}


@pytest.mark.guest
def test_tos_marks_both_directions_over_rdma(rig, server):
    # Soft-RoCE's local packets never reach a capture. The connection manager's traffic class
    # goes into the path that both queue pairs use.
    trace = rig.file_system("tracefs") / "instances" / rig.path.name
    trace.mkdir()
    rig.defer(trace.rmdir)
    (trace / "events/rdma_cma/cm_send_req/enable").write_text("1")
    read_image(rig.mount(server, tos=0x68))
    requests = re.findall(rf"dst=\S+:{server.port} tos=(\d+)", (trace / "trace").read_text())
    assert set(requests) == {str(0x68)}


@pytest.mark.parametrize("cache, is_cached", [
    ("none", {"image": False, "tree/file": False}), ("always", {"image": True, "tree/file": True})],
    ids=["none", "always"])
def test_cache(rig, server, exports, cache, is_cached):
    mount = rig.mount(server, cache=cache)
    let_age(exports[0] / "file")
    for name, expected in is_cached.items():
        with open_raw(mount / name) as file:
            read_at(file, SIZE)
            with mount.counting() as growth:
                for offset in range(0, SIZE, SIZE // 32):
                    assert_pattern(read_at(file, 99, offset), os.path.basename(name), 99, offset)
        assert (growth["fuse_requests"] < 32) == expected, name


@pytest.mark.parametrize("option, is_on", [("on", True), ("off", False),
                                           ("auto", TRANSPORT == "tcp")])
@pytest.mark.one_kernel
def test_checksum(rig, server, option, is_on):
    mount = rig.mount(server, checksum=option)
    read_image(mount)
    counters = mount.stats()["counters"]
    assert counters["read_bytes"] >= SIZE
    assert counters["checksummed_bytes"] >= SIZE if is_on else counters["checksummed_bytes"] == 0
    assert counters["checksum_errors"] == 0


def test_timeout_ends_a_wait_with_eio_or_sigbus_and_the_mount_heals(rig, server):
    mount = rig.mount(server, timeout=1)
    with open_raw(mount / "image") as file, open_raw(mount / "tree/file") as mapped:
        with mmap.mmap(mapped.fileno(), 0, prot=mmap.PROT_READ) as mapping, server.frozen():
            faulting = rig.fork(lambda: mapping[-1])
            start = time.monotonic()
            with fails_with(errno.EIO):
                read_at(file, 4 * KIB, 2 * MIB)
            assert 1 <= time.monotonic() - start < 5
            assert faulting.wait() == -signal.SIGBUS
        assert_pattern(read_at(file, 4 * KIB, 2 * MIB), "image", 4 * KIB, 2 * MIB)
    assert_pattern(read_range(mount / "tree/file", SIZE), "file", SIZE)
