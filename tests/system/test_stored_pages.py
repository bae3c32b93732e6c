"""What the mount fetches and stores for programs that map and probe. Counted, never timed."""

import contextlib
import mmap
import os
import random
import signal
import time

import pytest

from support.cgroups import MemoryCgroup
from support.data import (assert_pattern, assert_same, let_age, open_raw, pattern, read_at,
                          sparse_file, write_pattern)
from support.machine import GIB, KIB, MIB, scaled
from support.namespaces import libc
from support.processes import Process
from support.waiting import wait_for

SIZE = scaled(32, 8) * MIB + 1234
PAGE = mmap.PAGESIZE
PAGES = range(0, SIZE, PAGE)
RECORD = 27 * PAGE
SHARDS, SHARD_SIZE = 48, 4 * MIB
MCL_CURRENT, MCL_ONFAULT = 1, 4
either_export = pytest.mark.parametrize("path", ["tree/data", "drive"])


@pytest.fixture(scope="module")
def folder(module_rig):
    folder = module_rig.directory()
    for name in "data", "rewritten", "cut", "grown":
        write_pattern(folder / name, SIZE, label="data")
    for number in range(SHARDS):
        sparse_file(folder / f"shard{number}", SHARD_SIZE)
    let_age(sparse_file(folder / "huge", 1024 * GIB))
    return folder


@pytest.fixture(scope="module")
def server(module_rig, folder):
    return module_rig.serve(f"tree={folder}", f"drive={folder / 'data'}")


def mapped(path, advice=mmap.MADV_RANDOM):
    with open_raw(path) as file:
        mapping = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ)
    mapping.madvise(advice)
    return mapping


def shuffled(items):
    return random.Random(0).sample(items, len(items))


def touch(mapping, offsets):
    for offset in offsets:
        mapping[offset]


@either_export
@pytest.mark.parametrize("order", [list, reversed, shuffled], ids=["up", "down", "shuffled"])
def test_faults_of_single_pages_are_mostly_spared(rig, server, path, order):
    mount = rig.mount(server)
    with mount.counting() as growth, mapped(mount / path) as mapping:
        touch(mapping, order(PAGES))
        assert_pattern(mapping[:], "data", SIZE)
    assert growth["requests"] < len(PAGES) / 4
    assert growth["stored_bytes"] > SIZE / 2
    assert SIZE <= growth["read_bytes"] < 1.25 * SIZE


def test_records_of_a_file_beyond_memory_come_in_about_one_round_trip(rig, server):
    mount, records = rig.mount(server), scaled(400, 150)
    with mapped(mount / "tree/huge") as mapping, mount.counting() as growth:
        for start in random.Random(0).sample(range(0, len(mapping) - RECORD, RECORD), records):
            touch(mapping, range(start, start + RECORD, PAGE))
    assert growth["reads"] <= 2 * records
    assert growth["read_bytes"] <= 1.5 * records * RECORD


def test_a_stream_stores_nothing(rig, server):
    mount = rig.mount(server)
    with mount.counting() as growth:
        assert_pattern((mount / "tree/data").read_bytes(), "data", SIZE)
    assert growth["stored_bytes"] == 0


def test_misses_add_up_over_many_opens(rig, server):
    mount = rig.mount(server)
    with mount.counting() as growth:
        for offset in shuffled(PAGES)[:len(PAGES) // 4]:
            with open_raw(mount / "tree/data") as file:
                assert read_at(file, 1, offset) == pattern("data", 1, offset)
    assert growth["stored_bytes"] > SIZE / 2


def test_a_file_that_is_still_changing_is_not_stored(rig, server, folder):
    mount = rig.mount(server)
    with open(folder / "young", "wb") as writer:
        writer.write(pattern("young", 2 * MIB))
        writer.flush()
        with mount.counting() as growth, mapped(mount / "tree/young") as mapping:
            touch(mapping, reversed(range(0, 2 * MIB, PAGE)))
    assert growth["stored_bytes"] == 0


@pytest.mark.unsanitized
def test_a_file_is_not_bought_beyond_the_mounts_memory(rig, server, folder):
    let_age(sparse_file(folder / "large", 256 * MIB))
    mount = rig.mount(server, memory="32M", how={"prepare": MemoryCgroup(rig, 128 * MIB).enter})
    offsets = shuffled(range(0, 256 * MIB, 64 * KIB))[:scaled(2000, 500)]
    with mapped(mount / "tree/large") as mapping, mount.counting() as growth:
        touch(mapping, offsets)
    assert growth["read_bytes"] < 1.5 * len(offsets) * PAGE


@pytest.mark.unsanitized
def test_shards_that_fit_only_one_by_one_do_not_evict_each_other(rig, server):
    mount = rig.mount(server, memory="16M", how={"prepare": MemoryCgroup(rig, 80 * MIB).enter})
    chance = random.Random(0)
    with mount.counting() as growth:
        for _ in range(6 * SHARDS):
            with open_raw(mount / f"tree/shard{chance.randrange(SHARDS)}") as file:
                for _ in range(8):
                    read_at(file, 1, chance.randrange(SHARD_SIZE))
    assert growth["stored_bytes"] < SHARDS * SHARD_SIZE / 2


@pytest.mark.unsanitized
def test_a_reader_that_locks_its_pages_does_not_fill_the_mounts_cgroup(rig, server):
    mount = rig.mount(server, memory="16M", how={"prepare": MemoryCgroup(rig, 56 * MIB).enter})

    def lock_and_touch():
        mappings = [mapped(mount / f"tree/shard{number}") for number in range(12)]
        assert not libc.mlockall(MCL_CURRENT | MCL_ONFAULT)
        for mapping in mappings:
            touch(mapping, range(0, SHARD_SIZE, PAGE))

    rig.fork(lock_and_touch).result()
    assert 0 < mount.counter("stored_bytes") < 32 * MIB


def keep_faulting(path):
    """Keeps the mount storing: the pages are dropped again and again."""
    with open_raw(path) as file:
        while True:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            for offset in reversed(PAGES):
                with contextlib.suppress(OSError):
                    os.pread(file.fileno(), 1, offset)


def rewrite(path):
    """With the same size and mtime, so that the node stays."""
    times = path.stat()
    write_pattern(path, SIZE, label="new")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


CHANGES = {"rewritten": rewrite, "cut": lambda path: os.truncate(path, SIZE // 3),
           "grown": lambda path: write_pattern(path, MIB, SIZE)}


@pytest.mark.parametrize("name", CHANGES)
def test_an_open_after_a_change_sees_nothing_that_was_being_stored(rig, server, folder, name):
    mount = rig.mount(server, attr_timeout=0)
    with open_raw(mount / "tree" / name) as earlier:
        rig.fork(keep_faulting, mount / "tree" / name)
        wait_for(lambda: mount.counter("stored_bytes"), "a store")
        CHANGES[name](folder / name)
        for path in mount / "tree" / name, f"/proc/self/fd/{earlier.fileno()}":
            with open(path, "rb") as file:
                assert_same(file.read(), (folder / name).read_bytes())


def waits_in_a_store(mount):
    return any("fuse_notify" in (task / "stack").read_text() or
               "fuse_dev_do_write" in (task / "stack").read_text() and
               (task / "stat").read_text().rpartition(")")[2].split()[0] == "D"
               for task in mount.proc("task").iterdir())


def catch_in_a_store(rig, mount):
    """Leaves the mount stopped, with a thread that waits for a page whose READ is unanswered."""
    def caught_waiting():
        mount.signal(signal.SIGSTOP)
        time.sleep(0.03)
        return waits_in_a_store(mount) or mount.thaw()

    readers = [rig.fork(keep_faulting, mount / "tree/data") for _ in range(2)]
    wait_for(caught_waiting, "a store that waits for a read")
    return readers


def test_a_process_that_is_killed_while_it_stores_is_replaced_before_it_has_ended(rig, server):
    mount, old = rig.mount(server), Process()
    catch_in_a_store(rig, mount)
    old.pid = mount.pid
    mount.crash()
    wait_for(old.has_ended, "the old process to end")
    assert_pattern((mount / "tree/data").read_bytes(), "data", SIZE)


@pytest.mark.host
def test_the_next_mount_frees_the_readers_of_one_that_was_killed_whole_while_it_stored(rig, server):
    mount = rig.mount(server, contained=False)
    readers = catch_in_a_store(rig, mount)
    mount.kill(lingering=True)
    mount.launch(lambda: "dead client" in mount.log() and mount.processes.keeper())
    for reader in readers:
        reader.kill()
        assert reader.wait() == -signal.SIGKILL
    assert_pattern((mount / "tree/data").read_bytes(), "data", SIZE)
