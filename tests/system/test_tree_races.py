"""Files that change on the server while several readers open or follow them."""

import contextlib
import itertools
import os
import random
import time

import pytest

from support.aio import reading_asynchronously
from support.data import assert_pattern, open_raw, pattern, write_pattern
from support.machine import KIB, MIB, scaled
from support.sources import CONTAINED, unless_stale

READERS, OPENERS = 4, 16


def append(path, size):
    with open(path, "ab") as file:
        file.write(pattern("file", 1, size - 1))


def replace(path, size):
    write_pattern(path.with_name("new"), size, label="file").rename(path)


@pytest.mark.parametrize(**CONTAINED)
@pytest.mark.parametrize("attr_timeout", [None, 0])
@pytest.mark.parametrize("change", [append, replace], ids=lambda change: change.__name__)
@pytest.mark.alone
def test_readers_that_open_a_restless_file_together_all_see_the_present(
        rig, change, attr_timeout, contained):
    source = write_pattern(rig.directory() / "file", 1)
    remote = rig.share(f"tree={source.parent}", attr_timeout=attr_timeout,
                       contained=contained) / "tree/file"

    def write():
        for size in itertools.count(2):
            change(source, size)

    def read():
        for _ in range(scaled(40, 4)):
            known = source.stat().st_size
            with open_raw(remote) as file:
                assert_pattern(file.read(known), "file", known)

    writer = rig.fork(write)
    for reader in [rig.fork(read) for _ in range(OPENERS)]:
        reader.result()
    writer.kill()


@pytest.mark.alone
def test_followers_of_a_growing_file_get_no_zeros_from_behind_its_old_end(rig):
    # The kernel takes long to drop so many pages, and gets to the last one last.
    size, step = scaled(32, 4) * MIB + 100, 300
    source = write_pattern(rig.directory() / "log", size)
    remote = rig.share(f"tree={source.parent}", attr_timeout=0.05) / "tree/log"

    def follow(file, offset):
        while not (data := os.pread(file.fileno(), step, offset)):
            pass
        assert_pattern(data, "log", len(data), offset)

    with open_raw(remote) as file:
        for offset in range(size, size + scaled(10, 2) * step, step):
            file.seek(0)
            assert len(file.readall()) == offset
            followers = [rig.fork(follow, file, offset) for _ in range(2)]
            time.sleep(0.01)
            write_pattern(source, step, offset)
            for follower in followers:
                follower.result()


@pytest.mark.parametrize("length", [4 * KIB, 64 * KIB])
def test_reads_that_are_under_way_when_a_file_is_cut_yield_no_zeros(rig, length):
    source = write_pattern(rig.directory() / "file", 8 * MIB)
    mount = rig.share(f"tree={source.parent}", attr_timeout=600)
    offsets, end = range(7 * MIB, 0, -MIB), MIB + 77
    with open_raw(mount / "tree/file") as file:
        os.truncate(source, end)
        with mount.server.frozen():
            for offset in offsets:
                os.posix_fadvise(file.fileno(), offset, length, os.POSIX_FADV_WILLNEED)
        for offset in offsets:
            with unless_stale():
                assert_pattern(os.pread(file.fileno(), length, offset), "file",
                               max(end - offset, 0), offset)
        assert_pattern(os.pread(file.fileno(), MIB, 0), "file", MIB)
    assert_pattern((mount / "tree/file").read_bytes(), "file", end)


def test_a_cut_yields_no_zeros_beside_an_asynchronous_direct_read(rig):
    # The server reads files in memory in the order in which they were asked for.
    source = write_pattern(rig.file_system("tmpfs") / "file", 8 * MIB)
    mount = rig.share(f"tree={source.parent}", attr_timeout=600, threads=1)
    with open_raw(mount / "tree/file") as file, open_raw(mount / "tree/file", True) as direct:
        os.truncate(source, MIB)
        with contextlib.ExitStack() as later, mount.server.frozen():
            later.enter_context(reading_asynchronously(direct.fileno(), 4 * KIB, [0]))
            os.posix_fadvise(file.fileno(), 2 * MIB, 4 * KIB, os.POSIX_FADV_WILLNEED)
        with unless_stale():
            assert os.pread(file.fileno(), 4 * KIB, 2 * MIB) == b""


@pytest.mark.host
@pytest.mark.alone
def test_readers_amid_cuts_and_growth_never_get_zeros(rig):
    source, size = rig.directory() / "file", 16 * MIB
    source.write_bytes(b"x" * size)
    remote = rig.share(f"tree={source.parent}", attr_timeout=0.005) / "tree/file"

    def write():
        with open(source, "ab", buffering=0) as file:
            for end in iter(lambda: random.randrange(size), None):
                file.truncate(end)
                time.sleep(0.02)
                file.write(b"x" * (size - end))
                time.sleep(0.02)

    def read_somewhere(file, chance):
        os.fstat(file.fileno())
        os.posix_fadvise(file.fileno(), chance.randrange(size), MIB, os.POSIX_FADV_DONTNEED)
        data = b""
        with unless_stale():
            data = os.pread(file.fileno(), 70000, chance.randrange(size))
        assert b"\0" not in data
        return len(data)

    def read(seed):
        chance, until, good = random.Random(seed), time.monotonic() + 1.5, 0
        while time.monotonic() < until:
            # A descriptor stays stale from the lowest cut on, so it soon has little left to read.
            with open_raw(remote) as file:
                good += sum(read_somewhere(file, chance) for _ in range(100))
        return good

    readers = [rig.fork(read, seed) for seed in range(2 * READERS)]
    writer = rig.fork(write)
    assert all([reader.result() for reader in readers])
    writer.kill()


def test_the_first_read_after_attr_timeout_finds_what_was_appended(rig):
    source = write_pattern(rig.directory() / "log", 5000)
    remote = rig.share(f"tree={source.parent}", attr_timeout=0) / "tree/log"
    with open_raw(remote) as file:
        # Within the last page, to the first byte of a page, and on from there.
        for start, end in itertools.pairwise([0, 5000, 5001, 8193, 8200, 2 * MIB + 1]):
            write_pattern(source, end - start, start)
            assert_pattern(file.read(4 * MIB), "log", end - start, start)


@pytest.mark.parametrize("cache", [None, "none"])
def test_a_log_can_be_followed_after_it_was_emptied_in_place(rig, cache):
    source = write_pattern(rig.directory() / "log", MIB)
    remote = rig.share(f"tree={source.parent}", attr_timeout=0, cache=cache) / "tree/log"
    with open_raw(remote) as earlier, contextlib.ExitStack() as stack:
        os.truncate(source, 0)
        assert os.fstat(earlier.fileno()).st_size == 0
        # Through the page cache, following takes a descriptor from after the cut.
        file = earlier if cache == "none" else stack.enter_context(open_raw(remote))
        for start in range(0, 30000, 3000):
            write_pattern(source, 3000, start, label="new")
            rig.fork(os.fstat, file.fileno()).result()
            rig.fork(os.fstat, file.fileno()).result()
            assert_pattern(file.read(MIB), "new", 3000, start)


def test_sendfile_reaches_the_new_end_of_a_file_that_is_reopened_without_its_path(rig):
    source = write_pattern(rig.directory() / "log", 5000)
    remote = rig.share(f"tree={source.parent}", attr_timeout=600) / "tree/log"
    with open_raw(remote) as first, open(rig.path / "copy", "wb") as copy:
        assert_pattern(first.readall(), "log", 5000)
        write_pattern(source, 90 * KIB)
        # Python's own open() would call fstat, which refreshes the size.
        again = os.open(f"/proc/self/fd/{first.fileno()}", os.O_RDONLY)
        rig.defer(os.close, again)
        os.sendfile(copy.fileno(), again, 0, MIB)
    assert_pattern((rig.path / "copy").read_bytes(), "log", 90 * KIB)
