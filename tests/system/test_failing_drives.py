"""A drive's trouble reaches only the reads that ask for the bytes in question."""

import errno
import time

import pytest

from support.checks import fails_with
from support.data import assert_pattern, open_raw, read_at, read_range, write_pattern
from support.machine import IN_GUEST, KIB, MIB, scaled
from support.mapper import MappedDrive
from support.processes import run
from support.readers import Reader, seeking, streaming, wait_for_progress
from support.speaker import Speaker, server_stats
from support.waiting import wait_for

SIZE = 8 * MIB
STEP = 64 * KIB


@pytest.fixture(scope="module")
def healthy(module_rig):
    return write_pattern(module_rig.path / "healthy", SIZE)


@pytest.fixture(scope="module")
def drive(module_rig):
    return MappedDrive(module_rig, "drive", SIZE)


def failing_steps(path, label, size, step=STEP, direct=False):
    """Read all of it in order. Returns the offsets that gave EIO; all others must be right."""
    failed = []
    with open_raw(path, direct) as file:
        for offset in range(0, size, step):
            try:
                data = read_at(file, step, offset)
                # The page cache hands over what lies before a bad page, and fails the next read.
                if len(data) < step:
                    data += read_at(file, step - len(data), offset + len(data))
            except OSError as error:
                assert error.errno == errno.EIO
                failed.append(offset)
            else:
                assert_pattern(data, label, step, offset)
    return failed


@pytest.mark.guest
def test_a_bad_sector_fails_only_the_reads_that_ask_for_it(rig, drive):
    bad = 3 * MIB + 5 * STEP + 512
    server = rig.serve(drive.export, "--memory", "16M")
    with drive.with_bad_sector(bad):
        for cache, direct in ("none", False), ("none", True), ("always", False):
            mount = rig.mount(server, cache=cache, depth=8)
            assert failing_steps(mount / "drive", "drive", 5 * MIB, direct=direct) == [bad - 512]
        for offset in bad - 512, bad + 512:
            assert_pattern(read_range(mount / "drive", 512, offset, True), "drive", 512, offset)
    assert failing_steps(mount / "drive", "drive", 5 * MIB) == []
    assert server.log().count("drive: cannot read: Input/output error") == 1


@pytest.mark.guest
def test_a_small_file_with_a_bad_sector_opens_and_its_other_pages_read(rig):
    drive = MappedDrive(rig, "volume", SIZE)
    run("mkfs.ext4", "-q", "-b4096", "-I256", "-O^has_journal", drive.path)
    tree = rig.mount_point()
    run("mount", drive.path, tree)
    write_pattern(tree / "file", 32 * KIB)
    run("mount", "-o", "remount,ro", tree)
    block = int(run("debugfs", "-R", "bmap file 3", drive.path))
    mount = rig.share(f"tree={tree}")
    with drive.with_bad_sector(block * 4096):
        assert failing_steps(mount / "tree/file", "file", 32 * KIB, 4096) == [3 * 4096]


@pytest.mark.guest
@pytest.mark.one_kernel
def test_a_drive_that_dies_and_returns_leaves_the_other_exports_alone(rig, drive, healthy):
    mount = rig.share(drive.export, healthy, depth=8)
    neighbour = Reader(rig, streaming, mount / "healthy", 0.1)
    with open_raw(mount / "drive", direct=True) as file:
        with drive.dead():
            for offset in range(0, SIZE, MIB):
                with fails_with(errno.EIO):
                    read_at(file, 4096, offset)
            wait_for_progress([neighbour])
        with drive.flaky():
            outcomes = set()

            def has_worked_and_failed():
                outcomes.add(bool(failing_steps(mount / "drive", "drive", 4 * STEP)))
                return len(outcomes) == 2

            wait_for(has_worked_and_failed, "the drive to work and to fail")
        assert_pattern(read_at(file, MIB), "drive", MIB)
    wait_for_progress([neighbour])
    assert mount.server.log().count("cannot read") == 1
    assert mount.counter("reconnects") == 0


@pytest.mark.guest
@pytest.mark.one_kernel
def test_a_small_read_passes_another_clients_deep_queue(rig, drive):
    server = rig.serve(drive.export, "--memory", "8M")
    mount = rig.mount(server, depth=2)
    deep = Speaker(server).log_in().open("drive")
    with drive.slow(0.5), open_raw(mount / "drive", direct=True) as file, deep:
        deep.ask(list(range(8)) * 15, STEP)
        assert_pattern(read_at(file, 4096), "drive", 4096)
        assert server_stats(server)["counters"]["reads"] < 60


class BorrowedDrive:
    """For a host without device mapper: a loop device over a mount, which hangs with its server."""

    def __init__(self, rig):
        mount = rig.share(write_pattern(rig.path / "drive", SIZE), cache="none")
        self.export = f"drive={rig.loop(mount / 'drive', 512, '--read-only')}"
        self.hung = mount.server.frozen


@pytest.mark.parametrize("memory, depth", [("8M", 64), ("128M", 4)],
                         ids=["server-is-short", "mount-is-short"])
def test_a_hung_drive_is_waited_for_and_holds_no_other_export_up(
        request, rig, healthy, memory, depth):
    drive = request.getfixturevalue("drive") if IN_GUEST else BorrowedDrive(rig)
    server = rig.serve(drive.export, healthy, "--memory", memory)
    mount = rig.mount(server, depth=depth, threads=1)
    pause = scaled(0.01, 0.2)
    waiting = [Reader(rig, seeking, mount / "drive", pause, seed) for seed in range(10)]
    wait_for_progress(waiting, steps=1)

    with drive.hung():
        began = time.monotonic()
        wait_for(lambda: mount.stats()["in_flight"] >= min(depth, 10), "the reads to pile up")
        for each in mount, rig.mount(server, depth=2):
            assert_pattern((each / "healthy").read_bytes(), "healthy", SIZE)
        # Longer than a dead server gets. Once is enough.
        if depth == 4:
            time.sleep(max(0, began + 3 - time.monotonic()))
    wait_for_progress(waiting)
    assert mount.counter("reconnects") == 0
    assert "dropped" not in server.log()
