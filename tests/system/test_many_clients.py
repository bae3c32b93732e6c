"""Many clients share one server, and none can hurt the others. tests/bench/neighbours.py has the
ratios; these tests check what must hold at any speed."""

import contextlib
import resource
import selectors
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.checks import assert_refused
from support.data import assert_pattern, open_raw, read_range, sparse_file, write_pattern
from support.machine import GIB, KIB, MIB, PATIENCE, REPOSITORY, TRANSPORT, scaled
from support.processes import run
from support.readers import Reader, seeking, streaming, wait_for_progress
from support.speaker import READ, STATUS_IO, Speaker, server_stats
from support.waiting import wait_for
from support.wire import OPEN, WINDOW

pytestmark = pytest.mark.one_kernel

SIZE = scaled(256, 32) * MIB


@pytest.fixture(scope="module")
def image(module_rig):
    return write_pattern(module_rig.path / "image", SIZE)


@pytest.fixture(scope="module")
def zeros(module_rig):
    return sparse_file(module_rig.path / "zeros", 4 * GIB)


def read_on_500_connections(server):
    speakers = [Speaker(server).log_in().open("image") for _ in range(500)]
    assert server_stats(server)["connections"] == 501

    selector = selectors.DefaultSelector()
    for index, speaker in enumerate(speakers):
        speaker.ask([index % 256], 256 * KIB)
        selector.register(speaker.connection, selectors.EVENT_READ, speaker)
    for _ in range(500):
        reply = selector.select(PATIENCE)[0][0].data.reply()
        assert_pattern(reply.payload, "image", 256 * KIB, reply.tag * MIB)


@pytest.mark.host
def test_500_connections_read_at_once(rig, image):
    read_on_500_connections(rig.serve(image, "--memory", "16M"))


@pytest.mark.host
@pytest.mark.unsanitized
def test_500_connections_take_little_memory(rig, image):
    server = rig.serve(image, "--memory", "16M")
    idle = server.memory()
    read_on_500_connections(server)
    assert server.memory("VmHWM") - idle < 500 * 32 * KIB


@pytest.mark.guest
def test_many_rdma_connections_all_come_back_after_a_restart(rig, image):
    """They dial at once, and the server needs longer for all than one dial may take."""
    server = rig.serve(image, "--memory", "16M")
    mounts = [rig.mount(server, transport="rdma", threads=16, depth=2) for _ in range(4)]
    with server.dead():
        pass
    wait_for(lambda: server_stats(server)["connections"] == 65 and
             all(mount.counter("reconnects") for mount in mounts), "all to connect again")
    for mount in mounts:
        assert_pattern(read_range(mount / "image", 4 * MIB), "image", 4 * MIB)


def test_256_streams_on_one_mount(rig, image):
    mount = rig.share(image, depth=16)
    part, step = SIZE // 256, scaled(64, 32) * KIB
    all_open = threading.Barrier(256)

    def stream(start):
        with open_raw(mount / "image") as file:
            file.seek(start)
            all_open.wait()
            for offset in range(start, start + part, step):
                assert_pattern(file.read(step), "image", step, offset)

    def stream_all():
        with ThreadPoolExecutor(256) as pool:
            list(pool.map(stream, range(0, SIZE, part)))

    rig.fork(stream_all).result(3 * PATIENCE)
    stats = mount.stats()
    assert stats["in_flight_peak"] <= 16
    assert stats["counters"]["read_bytes"] < 2 * SIZE


def test_bad_neighbours_hold_nobody_up_and_are_dropped(rig, image, zeros):
    """Each of those that stop reading asks for far more than the server's memory."""
    server = rig.serve(image, zeros, "--memory", "16M")
    mount = rig.mount(server, threads=1, depth=4)
    stopped = rig.mount(server, threads=1, depth=4)
    stopped_reader = Reader(rig, streaming, stopped / "image", scaled(0.01, 0.1))
    wait_for_progress([stopped_reader])

    with stopped.frozen():
        Speaker(server)
        Speaker(server).greet()
        deaf = [Speaker(server).log_in().open(name) for name in ["image", "zeros"] * 2]
        for speaker in deaf:
            speaker.ask(list(range(32)) * 2)
        readers = [Reader(rig, kind, mount / "image", scaled(0.01, 0.1))
                   for kind in (streaming, seeking)]
        wait_for_progress(readers, steps=10)
        assert "stopped reading" not in server.log()

        def all_are_dropped():
            for speaker in deaf:
                with contextlib.suppress(OSError):
                    speaker.ping()
            time.sleep(0.3)
            return server.log().count("stopped reading") == len(deaf)

        wait_for(all_are_dropped, "those that only ping to be dropped", 10 + PATIENCE)
    assert server.log().count("did not finish the handshake") == 1
    assert server_stats(server)["counters"]["clients_dropped"] == len(deaf) + 3
    wait_for_progress([*readers, stopped_reader], steps=10)
    assert mount.counter("reconnects") == 0


def test_small_replies_that_never_end_do_not_starve_a_large_one(rig, zeros):
    speaker = Speaker(rig.serve(zeros, "--workers", 1)).log_in().open("zeros")
    speaker.connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KIB)
    small = WINDOW * 3 // 4
    speaker.ask(range(small), 64 * KIB)
    speaker.request(READ, small, 0, 128 * KIB)
    for _ in range(4 * WINDOW):
        tag = speaker.reply().tag
        if tag == small:
            return
        speaker.ask([tag], 64 * KIB)
        time.sleep(0.001)  # so that the link is the limit
    pytest.fail("the large reply never came")


def test_a_client_that_oversteps_its_window_is_dropped(rig, zeros):
    server = rig.serve(zeros, "--memory", "8M")
    speaker = Speaker(server).log_in().open("zeros")
    with contextlib.suppress(OSError):
        speaker.ask(range(2 * WINDOW))
    wait_for(lambda: f"dropped {speaker.name}: it broke the protocol" in server.log(), "the drop")


def test_past_the_limit_of_connections_comes_a_clear_refusal(rig, image):
    server = rig.serve(image, "--memory", "8M", limits={resource.RLIMIT_NOFILE: 100})
    full = rig.mount(server, threads=19, depth=2)
    wait_for(lambda: server_stats(server)["connections"] == 20, "the mount's first to close")
    result = rig.try_mount(*rig.client_arguments(server, threads=4, transport=TRANSPORT))
    assert_refused(result, 1, "limit of connections", "open files")
    assert server.log().count("limit of connections") == 1
    assert_pattern(read_range(full / "image", MIB), "image", MIB)
    full.unmount()
    rig.mount(server, threads=4, depth=2)


@pytest.mark.host
def test_connections_that_never_log_in_keep_nobody_out(rig, image):
    server = rig.serve(image, "--memory", "8M", limits={resource.RLIMIT_NOFILE: 100})
    for _ in range(50):
        Speaker(server)
    mount = rig.mount(server, threads=2, depth=2)
    assert_pattern(read_range(mount / "image", MIB), "image", MIB)


@pytest.mark.host
def test_a_server_out_of_descriptors_says_so_and_takes_no_file_for_gone_or_changed(rig):
    """Each step of an open runs out in turn, also that which identifies the drive under a file."""
    path = write_pattern(rig.file_system("ext4") / "file", 100)
    identity = Speaker(rig.serve(path, "--memory", "8M")).log_in().open("file").identity
    server = rig.serve(path, "--memory", "8M")
    speaker = Speaker(server).log_in()
    usual = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
    for limit in range(server.descriptors() + 20):
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (limit, usual[1]))
        speaker.request(OPEN, path="file")
        if (reply := speaker.reply()).status != STATUS_IO:
            break
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, usual)
    assert (reply.status, reply.body[:16]) == (0, identity)
    assert "out of file descriptors" in server.log() and "cannot reach" not in server.log()


@pytest.mark.host
@pytest.mark.unsanitized  # a sanitizer's library must be loaded first
def test_an_idle_file_whose_close_hangs_keeps_nobody_out(rig, zeros):
    clock, later = rig.path / "clock.so", rig.path / "later"
    run("cc", "-shared", "-fPIC", "-o", clock, REPOSITORY / "tests/system/support/leaping_clock.c")
    server = rig.serve(zeros, "--memory", "8M", env={"LD_PRELOAD": clock, "LEAP_WHEN": later})
    with Speaker(server).log_in() as speaker:
        speaker.open("zeros")
    with server.hanging("close", zeros) as wait_until_hung:
        later.touch()
        Speaker(server)  # wakes the main thread, which finds the sweep due
        wait_until_hung()
        Speaker(server).log_in()
