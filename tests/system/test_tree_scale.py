"""Many files: time, memory and descriptors."""

import contextlib
import os
import resource
import time

import pytest

from support.data import assert_pattern, open_raw, read_at, write_pattern
from support.machine import KIB, MIB, scaled
from support.processes import run
from support.sources import forget
from support.trees import fill_folder
from support.waiting import wait_for

pytestmark = pytest.mark.one_kernel

KEPT_LISTINGS_SIZE = 64 * MIB
BYTES_FOR_EACH_INODE = 300


def count_files(folder):
    """Walk with a stat of each file."""
    return len(run("find", folder, "-type", "f", "-size", "0", "-printf", "."))


def grow_tree(root, folders, files):
    for index in range(folders):
        fill_folder(root / f"class-{index:04}", files)
    return root


@pytest.mark.unsanitized
@pytest.mark.time_limit(600)
@pytest.mark.parametrize("folders, files", [
    pytest.param(40, 1000, marks=pytest.mark.host),
    pytest.param(1000, 1000, marks=[pytest.mark.host, pytest.mark.heavy])])
def test_memory_for_each_inode_is_small_and_is_freed_on_forget(rig, folders, files):
    source = rig.file_system("tmpfs", options="nr_inodes=0")
    for name in "first", "second":
        grow_tree(source / name, folders // (1 if name == "first" else 2), files)
    mount = rig.share(f"tree={source}", depth=2, threads=2)
    count_files(mount / "tree/second/class-0000")

    def memory_without_listings():
        kept = mount.stats()["kept_listings"]
        assert kept <= KEPT_LISTINGS_SIZE
        return mount.own_memory() - kept

    before = memory_without_listings()
    assert count_files(mount / "tree/first") == folders * files
    inodes, full = mount.stats()["inodes"], memory_without_listings()
    print(f"{(full - before) / inodes:.0f} bytes for each of {inodes} inodes")
    assert inodes >= folders * files
    assert full - before <= BYTES_FOR_EACH_INODE * inodes

    forget(mount)
    wait_for(lambda: mount.stats()["inodes"] < 10, "the inodes to be forgotten")
    count_files(mount / "tree/second")
    assert memory_without_listings() - full < (full - before) / 4


@pytest.mark.time_limit(600)
@pytest.mark.parametrize("folders, files", [
    (1, scaled(20000, 2000)), pytest.param(1, 100000, marks=[pytest.mark.host, pytest.mark.heavy]),
    pytest.param(1000, 1000, marks=[pytest.mark.host, pytest.mark.heavy])])
@pytest.mark.alone
def test_the_work_of_a_walk_grows_linearly(rig, folders, files):
    source = rig.file_system("tmpfs", options="nr_inodes=0")
    tenth = (folders // 10, files) if folders > 1 else (1, files // 10)
    grow_tree(source / "tenth", *tenth)
    grow_tree(source / "all", folders, files)
    mount = rig.share(f"tree={source}", attr_timeout=600, poll=0)

    def work(name, count):
        """Round trips, and the CPU time of both ends, which other load hardly changes."""
        start, began = mount.cpu_seconds() + mount.server.cpu_seconds(), time.monotonic()
        with mount.counting() as growth:
            assert count_files(mount / "tree" / name) == count
        seconds = mount.cpu_seconds() + mount.server.cpu_seconds() - start
        print(f"{count} files: {time.monotonic() - began:.2f} s, {seconds:.2f} s of CPU")
        return growth["requests"], seconds

    small, large = work("tenth", folders * files // 10), work("all", folders * files)
    assert large[0] <= 11 * small[0]
    # Linear is 10 times, quadratic is 100.
    assert large[1] <= 40 * small[1]
    forget(mount)
    wait_for(lambda: mount.stats()["inodes"] < 10, "the inodes to be forgotten")


def test_neither_end_needs_a_descriptor_or_a_buffer_for_each_open_file(rig):
    count, size = scaled(600, 150), 2 * MIB
    source = rig.directory()
    for index in range(count):
        write_pattern(source / str(index), 4 * KIB, size - 4 * KIB)
    few = {"limits": {resource.RLIMIT_NOFILE: 100}}
    server = rig.serve(f"tree={source}", "--workers", 2, **few)
    mount = rig.mount(server, "/tree", how=few, depth=2, threads=2)

    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open_raw(mount / str(index), direct=True))
                 for index in range(count)]
        assert mount.counter("read_bytes") == 0
        for index, file in enumerate(files):
            assert_pattern(read_at(file, 4 * KIB, size - 4 * KIB), str(index), 4 * KIB,
                           size - 4 * KIB)
        # The server still has room for a new client.
        assert len(os.listdir(rig.mount(server, "/tree").path)) == count


@pytest.mark.unsanitized
def test_small_files_that_are_open_but_unread_hold_no_memory(rig):
    count, size = scaled(500, 60), 200 * KIB
    names = fill_folder(rig.path / "tree", count, size)
    mount = rig.share(rig.path / "tree", depth=2, threads=2)
    before = mount.own_memory()
    with contextlib.ExitStack() as stack:
        files = {name: stack.enter_context(open_raw(mount / "tree" / name)) for name in names}
        assert mount.own_memory() - before < 4 * MIB + count * 4 * KIB
        for name, file in files.items():
            assert_pattern(file.readall(), name, size)
