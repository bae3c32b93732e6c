"""Where files are read whole one after another, the next is fetched from its open on."""

import contextlib
import mmap
import os

import pytest

from support.data import (assert_pattern, let_age, open_raw, pattern, read_at, sparse_file,
                          write_pattern)
from support.machine import KIB, MIB
from support.waiting import wait_for

pytestmark = pytest.mark.one_kernel
SIZE = MIB + 300_001
LESSONS = "first", "second", "third"


@pytest.fixture(scope="module")
def server(module_rig):
    tree = module_rig.directory()
    for name in *LESSONS, "next", "last", "elsewhere/next":
        newest = write_pattern(tree / name, SIZE, label=name)
    let_age(newest)
    return module_rig.serve(f"tree={tree}")


def taught(rig, server, length=SIZE, **options):
    """One worker takes a close before the open that follows it."""
    mount = rig.mount(server, "/tree", threads=1, **options)
    for name in LESSONS:
        with open_raw(mount / name) as file:
            assert_pattern(read_at(file, length), name, length)
    return mount


def fetched_by_opening(mount, name, direct=False):
    with mount.counting() as growth:
        open_raw(mount / name, direct).close()
    return growth["read_ahead_bytes"]


def test_the_open_fetches_the_file_and_its_reads_fetch_nothing_more(rig, server):
    mount = taught(rig, server)
    with mount.counting() as whole:
        with mount.counting() as opening:
            file = open_raw(mount / "next")
        with file:
            assert_pattern(file.readall(), "next", SIZE)
    assert opening["read_ahead_bytes"] == whole["read_bytes"] == SIZE


def test_one_wrong_guess_ends_the_guessing(rig, server):
    mount = taught(rig, server)
    assert [fetched_by_opening(mount, name) for name in ("next", "last")] == [SIZE, 0]


@pytest.mark.host
def test_other_directories_and_direct_opens_fetch_nothing(rig, server):
    mount = taught(rig, server)
    assert fetched_by_opening(mount, "elsewhere/next") == 0
    assert fetched_by_opening(mount, "next", direct=True) == 0


@pytest.mark.host
@pytest.mark.parametrize("lesson", [{"length": 4 * KIB}, {"readahead": 0}, {"cache": "none"}],
                         ids=["headers", "readahead=0", "cache=none"])
def test_what_teaches_nothing(rig, server, lesson):
    assert fetched_by_opening(taught(rig, server, **lesson), "next") == 0


@pytest.mark.host
def test_a_file_that_may_be_cached_waits_for_its_first_miss(rig, server):
    mount = taught(rig, server)
    assert fetched_by_opening(mount, "first") == 0
    with open_raw(mount / "first") as file, mount.counting() as growth:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert_pattern(read_at(file, KIB), "first", KIB)
    assert growth["read_ahead_bytes"] > MIB


@pytest.mark.host
def test_files_that_are_opened_long_before_they_are_read_leave_room_for_a_stream(rig):
    tree = rig.directory()
    for name in LESSONS:
        write_pattern(tree / name, SIZE)
    waiting = [sparse_file(tree / str(number), SIZE).name for number in range(150)]
    sparse_file(tree / "large", 64 * MIB)
    mount = taught(rig, rig.serve(f"tree={tree}"))
    with contextlib.ExitStack() as files:
        for name in waiting:
            files.enter_context(open_raw(mount / name))
        assert mount.stats()["buffers_in_use"] <= 2 + mount.stats()["memory"] / MIB / 2
        with open_raw(mount / "large", direct=True) as large, mount.counting() as growth:
            for offset in 0, MIB:
                read_at(large, MIB, offset)
    assert growth["read_ahead_bytes"] == 2 * MIB


@pytest.mark.host
def test_a_second_open_takes_nothing_that_the_first_fetched_of_an_unsettled_file(rig):
    tree = rig.file_system("tmpfs")
    for name in *LESSONS, "next":
        write_pattern(tree / name, SIZE)
    mount = taught(rig, rig.serve(f"tree={tree}"))
    with open(tree / "next", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        # Only the first store to a page sets the file's times, so the version stays from here on.
        mapping[:] = pattern("old", SIZE)
        before = mount.counter("read_bytes")
        with open_raw(mount / "next"):
            wait_for(lambda: mount.counter("read_bytes") == before + SIZE, "the guess to land")
            mapping[:] = pattern("new", SIZE)
            assert_pattern((mount / "next").read_bytes(), "new", SIZE)
