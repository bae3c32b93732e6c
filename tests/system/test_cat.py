"""penstock cat writes the right bytes in order, or ends with a status that says it has not."""

import os
import pty
import re
import signal
import time

import pytest

from support.checks import assert_refused
from support.data import assert_pattern, assert_same, pattern, write_pattern
from support.machine import ADDRESSES, IN_GUEST, MIB
from support.reading import SMALL, arguments, as_nobody, start_cat
from support.waiting import wait_for

pytestmark = pytest.mark.one_kernel
SIZE = 9 * MIB + 4321


@pytest.fixture(scope="module")
def server(module_rig):
    tree = write_pattern(module_rig.path / "tree/small", 1000).parent
    (tree / "empty").touch()
    (tree / "link").symlink_to("small")
    return module_rig.serve(*SMALL, tree, write_pattern(module_rig.path / "image", SIZE),
                            "--listen", ADDRESSES[1])


def assert_whole(cat, head=b"", label="image"):
    status, output, errors = cat.finish()
    assert status == 0, errors
    assert_pattern(head + output, label, SIZE)
    return errors


@pytest.mark.parametrize("options", [{}, {"depth": 1}, {"depth": 3, "checksum": "on"}])
def test_a_whole_drive(rig, server, options):
    assert assert_whole(start_cat(rig, server, "/image", **options)) == ""


def test_it_needs_no_privilege_and_fits_the_usual_memlock_limit(rig, server):
    options, how = as_nobody(rig, server)
    errors = assert_whole(start_cat(rig, server, "/image", how=how, **options))
    assert bool(re.search(r"memlock.*raise it to \d+ KiB", errors)) == IN_GUEST


def test_several_sources_on_several_hosts_come_in_order(rig, server):
    more = [f"{server.address}:/tree/empty", f"{server.address}:/image",
            f"{ADDRESSES[1]}:/tree/link"]
    status, output, errors = start_cat(rig, server, "/tree/small", *more).finish()
    assert (status, errors) == (0, "")
    assert_same(output, pattern("small", 1000) + pattern("image", SIZE) + pattern("small", 1000))


@pytest.mark.parametrize("offset, length", [
    (MIB - 1, 2 * MIB + 2), (5, 0), (SIZE - 7, None), (SIZE, None)])
def test_a_range(rig, server, offset, length):
    flags = ["--offset", offset] + ([] if length is None else ["--length", length])
    status, output, errors = start_cat(rig, server, "/image", *flags).finish()
    assert (status, errors) == (0, "")
    assert_pattern(output, "image", SIZE - offset if length is None else length, offset)


@pytest.mark.host
def test_a_range_beyond_the_end_is_a_failure(rig, server):
    status, output, errors = start_cat(rig, server, "/tree/small", "--length", "1k").finish()
    assert status == 1 and "only 1000 bytes" in errors
    assert_pattern(output, "small", 1000)


@pytest.mark.host
def test_nothing_follows_a_missing_source(rig, server):
    result = rig.run("penstock", "cat", *arguments(rig, server, "/missing", transport="auto"),
                     f"{server.address}:/image")
    assert_refused(result, 1, "missing: no such export")


@pytest.mark.host
@pytest.mark.parametrize("path, flags, status, complaint", [
    ("/tree", [], 1, "is a directory"), ("/image", ["--offset", "-1"], 2, "bad offset"),
    ("/image", ["image"], 2, "HOST:/PATH")])
def test_bad_input(rig, server, path, flags, status, complaint):
    assert_refused(rig.run("penstock", "cat", *arguments(rig, server, path), *flags), status,
                   complaint)


@pytest.mark.host
def test_a_file_that_shrinks_is_a_failure(rig):
    image = write_pattern(rig.path / "image", SIZE)
    cat = start_cat(rig, rig.serve(*SMALL, image), "/image", depth=2)
    head = cat.read(1)
    os.truncate(image, 7 * MIB)
    status, output, errors = cat.finish()
    assert status == 1 and "shrunk" in errors
    assert_pattern(head + output, "image", 7 * MIB)


@pytest.mark.host
@pytest.mark.parametrize("disposition, status", [
    (signal.SIG_DFL, -signal.SIGPIPE), (signal.SIG_IGN, 1)])
def test_a_closed_pipe_ends_it_quietly(rig, server, disposition, status):
    reading, writing = os.pipe()
    cat = start_cat(rig, server, "/image", how={
        "stdout": writing, "prepare": lambda: signal.signal(signal.SIGPIPE, disposition)})
    os.close(writing)
    os.read(reading, 1)
    os.close(reading)
    assert cat.finish() == (status, None, "")


@pytest.mark.host
def test_a_full_disk_is_a_failure(rig, server):
    with open("/dev/full", "wb") as full:
        status, _, errors = start_cat(rig, server, "/image", how={"stdout": full}).finish()
    assert status == 1 and "No space left" in errors


@pytest.mark.host
def test_a_non_blocking_output_is_waited_for(rig, server):
    assert_whole(start_cat(rig, server, "/image",
                           how={"prepare": lambda: os.set_blocking(1, False)}))


@pytest.mark.host
def test_a_terminal_shows_progress_and_rate(rig, server):
    screen, terminal = pty.openpty()
    rig.defer(os.close, screen)
    rig.defer(os.close, terminal)
    cat = start_cat(rig, server, "/image", how={"stderr": terminal})
    head = cat.read(1)
    time.sleep(0.3)
    assert_whole(cat, head)
    assert re.search(rb"\(\d\d%\).*\r9\.0 MiB of 9\.0 \(100%\).* MiB/s", os.read(screen, 4096))


def test_it_outlasts_a_restart(rig):
    server = rig.serve(*SMALL, write_pattern(rig.path / "image", SIZE))
    cat = start_cat(rig, server, "/image", depth=2)
    head = cat.read(1)
    server.kill()
    server.start()
    assert "reconnected" in assert_whole(cat, head)


@pytest.mark.host
def test_it_keeps_depth_reads_going_while_its_output_blocks(rig):
    proxy = rig.proxy()
    rig.serve(*SMALL, write_pattern(rig.path / "image", SIZE), behind=proxy)
    cat = start_cat(rig, proxy, "/image", depth=5)
    # One more has gone into the pipe.
    wait_for(lambda: proxy.to_client.bytes // MIB == 6, "six blocks to arrive")
    assert_whole(cat)


@pytest.mark.host
def test_it_uses_every_rail_and_reads_damaged_data_again(rig):
    proxy = rig.proxy()
    server = rig.serve(*SMALL, write_pattern(rig.path / "image", SIZE), behind=proxy)
    proxy.to_client.flip(pattern("image", 16, 8))  # filler, which recurs in every block
    errors = assert_whole(start_cat(rig, proxy, "/image", rail=f"{server.address}:{server.port}"))
    assert MIB < proxy.to_client.bytes < SIZE
    assert proxy.to_client.flips == 1 and "checksum" in errors
