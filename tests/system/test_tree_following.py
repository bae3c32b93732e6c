"""Descriptors that follow a growing file."""

import contextlib
import os
import signal
import subprocess
import time

import pytest

from support.data import assert_pattern, pattern, write_pattern
from support.machine import KIB, MIB, scaled
from support.sources import CONTAINED
from support.syscalls import opened, read_to_end, read_whole
from support.waiting import wait_for
from support.writers import Writer, write_haltingly

TIMEOUT = 0.05
# Too long for its data to come with the open.
LONG = 2 * MIB + 100


@pytest.fixture(scope="module")
def tree(module_rig):
    return module_rig.directory()


@pytest.fixture(scope="module")
def server(module_rig, tree):
    return module_rig.serve(f"tree={tree}")


@pytest.fixture
def log(tree, request):
    return write_pattern(tree / request.node.name, 5000, label="log")


def grow(path, length):
    start = path.stat().st_size
    write_pattern(path, length, start, label="log")
    return start


@pytest.mark.parametrize(**CONTAINED)
@pytest.mark.parametrize("cache", [None, "none"])
def test_a_loop_of_plain_reads_sees_what_is_appended(rig, server, log, cache, contained):
    mount = rig.mount(server, "/tree", cache=cache, attr_timeout=TIMEOUT, contained=contained)

    def assert_is_followed(path):
        for length in 1, 4 * KIB, MIB + 1:
            start = grow(path, length)
            # The kernel counts in ticks of up to 10 ms.
            time.sleep(TIMEOUT + 0.02)
            assert_pattern(read_to_end(descriptor), "log", length, start)

    with opened(mount / log.name) as descriptor:
        assert_pattern(read_to_end(descriptor), "log", 5000)
        assert_is_followed(log)
        # As in the rotation of logs, another file takes the name.
        rotated = log.rename(log.with_name(f"{log.name}.1"))
        write_pattern(log, 100, label="next")
        assert_pattern(read_whole(mount / log.name), "next", 100)
        assert_is_followed(rotated)


@contextlib.contextmanager
def tracing_new_threads(rig, mount):
    trace = rig.unique_path("trace")
    tracer = rig.spawn("strace", "-f", "-p", mount.pid, "-o", trace, "-e", "clone,clone3",
                       stderr=subprocess.PIPE)
    try:
        assert b"attached" in tracer.stderr.readline()
        yield trace
    finally:
        tracer.terminate()
        tracer.communicate()


def test_following_starts_no_thread_for_each_event(rig, server, log):
    mount, events = rig.mount(server, "/tree", attr_timeout=0), scaled(40, 12)
    with opened(mount / log.name) as descriptor, tracing_new_threads(rig, mount) as trace:
        assert_pattern(read_to_end(descriptor), "log", 5000)
        for _ in range(events):
            start = grow(log, 300)
            assert_pattern(read_to_end(descriptor), "log", 300, start)
    # Two leave room for threads that start at their first use.
    assert trace.read_text().count("CLONE_THREAD") <= 2


def reopen(descriptor):
    os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)


def assert_askers_can_be_killed(rig, descriptor):
    # This locks the last page, which a resize has to drop.
    os.posix_fadvise(descriptor, LONG - 1, 1, os.POSIX_FADV_WILLNEED)
    askers = [rig.fork(ask, descriptor) for ask in (os.fstat, read_to_end, reopen)]
    wait_for(lambda: all(asker.wait(0) is not None or asker.state() != "R" for asker in askers),
             "the questions to be asked")
    # Until the mount has taken a request, the kernel frees its caller by itself.
    time.sleep(scaled(0.2, 2))
    for asker in askers:
        asker.kill()
    statuses = [asker.wait() for asker in askers]
    # A mount may answer the others without waiting, but the reader needs the page.
    assert set(statuses) <= {0, -signal.SIGKILL} and statuses[1] == -signal.SIGKILL


def test_those_who_ask_a_frozen_server_for_the_new_size_can_be_killed(rig, server, log):
    mount = rig.mount(server, "/tree", attr_timeout=0, contained=False)
    with opened(mount / write_pattern(log, LONG, label="log").name) as descriptor:
        os.lseek(descriptor, LONG - 1, os.SEEK_SET)
        grow(log, 300)
        with server.frozen():
            assert_askers_can_be_killed(rig, descriptor)
        assert_pattern(os.pread(descriptor, 2 * LONG, 0), "log", LONG + 300)


def test_those_whose_resize_waits_for_a_read_can_be_killed(rig):
    # On ext4 a stalled append holds up the server's direct reads, while stat shows it growing.
    log = write_pattern(rig.file_system("ext4") / "log", LONG)
    mount = rig.share(f"tree={log.parent}", attr_timeout=0, contained=False)
    with opened(mount / "tree/log") as descriptor:
        os.lseek(descriptor, LONG - 1, os.SEEK_SET)
        writer = Writer(rig, write_haltingly, log, pattern("log", 8 * MIB, LONG), LONG)
        assert log.stat().st_size > LONG
        assert_askers_can_be_killed(rig, descriptor)
        writer.finish()
        assert_pattern(os.pread(descriptor, 16 * MIB, 0), "log", LONG + 8 * MIB)
