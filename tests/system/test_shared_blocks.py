"""Readers of the same block of a settled file share one read of the drive."""

import os

import pytest

from support.data import assert_pattern, let_age, open_raw, pattern, read_at, write_pattern
from support.drives import bytes_read
from support.machine import KIB, MIB, scaled
from support.processes import run
from support.speaker import READ, Speaker, server_stats
from support.syscalls import opened

BLOCKS = 4
CHANGES = ["rewritten", "cut", "written-to", "unleased"]
CROWD_SIZE = scaled(64, 16) * MIB + 12345
NOBODY = 65534


@pytest.fixture(scope="module")
def tree(module_rig):
    root = module_rig.file_system("ext4", size=scaled(192, 96) * MIB)
    write_pattern(root / "crowded", CROWD_SIZE)
    write_pattern(root / "scanned", 24 * MIB)
    for name in ["hot", *CHANGES]:
        write_pattern(root / name, BLOCKS * MIB)
    run("sync", "-f", root)
    let_age(root / CHANGES[-1])
    return root


def shared_bytes(server):
    return server_stats(server)["counters"]["shared_bytes"]


def fetch(speaker, block, length=MIB, start=0):
    speaker.request(READ, 0, block * MIB + start, length)
    reply = speaker.reply()
    assert reply.status == 0
    return reply.payload


def read_together(speakers):
    return [{fetch(speaker, block) for speaker in speakers} for block in range(BLOCKS)]


def crowd(server, path):
    return [Speaker(server).log_in().open(path) for _ in range(3)]


def blocks_of(label):
    return [{pattern(label, MIB, block * MIB)} for block in range(BLOCKS)]


@pytest.mark.over_rdma
@pytest.mark.parametrize("as_drive", [False, True])
def test_mounts_that_read_one_file_together_read_the_drive_once(rig, tree, as_drive):
    export, name = (tree / "crowded", "crowded") if as_drive else (f"tree={tree}", "tree/crowded")
    server = rig.serve(export, "--workers", 2, "--memory", "48M")
    files = [open_raw(rig.mount(server, depth=4, threads=1) / name) for _ in range(scaled(6, 3))]
    before = bytes_read(tree)
    for offset in range(0, CROWD_SIZE, MIB):
        for file in files:
            assert_pattern(read_at(file, MIB, offset), "crowded", min(MIB, CROWD_SIZE - offset),
                           offset)
    for file in files:
        file.close()
    assert CROWD_SIZE <= bytes_read(tree) - before <= 1.5 * CROWD_SIZE


def test_a_scan_leaves_shared_blocks_and_is_not_kept_itself(rig, tree):
    server = rig.serve(f"tree={tree}", "--workers", 1, "--memory", "16M")
    readers = crowd(server, "tree/hot")
    assert read_together(readers) == blocks_of("hot")
    scanner, count = crowd(server, "tree/scanned")[0], (tree / "scanned").stat().st_size // MIB
    shared = shared_bytes(server)
    scanner.ask(range(count))
    assert all(scanner.reply().status == 0 for _ in range(count))
    fetch(scanner, count - 1)
    assert shared_bytes(server) == shared

    before = bytes_read(tree)
    assert read_together(readers) == blocks_of("hot")
    assert_pattern(fetch(readers[0], 1, 4 * KIB, 777), "hot", 4 * KIB, MIB + 777)
    assert bytes_read(tree) == before


def test_a_file_that_changed_is_read_from_the_drive(rig, tree):
    server = rig.serve(f"tree={tree}", "--workers", 2)
    rewritten, cut = crowd(server, "tree/rewritten"), crowd(server, "tree/cut")
    for _ in range(2):
        shared = shared_bytes(server)
        assert read_together(rewritten) == blocks_of("rewritten")
        assert read_together(cut) == blocks_of("cut")
    assert shared_bytes(server) - shared == 2 * 3 * BLOCKS * MIB

    times = (tree / "rewritten").stat()
    write_pattern(tree / "rewritten", BLOCKS * MIB, label="new")
    os.utime(tree / "rewritten", ns=(times.st_atime_ns, times.st_mtime_ns))
    os.truncate(tree / "cut", MIB + 5)
    assert read_together(rewritten) == blocks_of("new")
    assert_pattern(fetch(cut[0], 1), "cut", 5, MIB)


def test_a_file_with_a_writer_is_not_shared(rig, tree):
    server = rig.serve(f"tree={tree}")
    with opened(tree / "written-to", os.O_WRONLY):
        assert read_together(crowd(server, "tree/written-to")) == blocks_of("written-to")
    assert shared_bytes(server) == 0
    assert read_together(crowd(server, "tree/written-to")) == blocks_of("written-to")
    assert shared_bytes(server) > 0


def test_nothing_is_shared_where_the_server_cannot_see_writers(rig, tree):
    server = rig.serve(tree / "unleased", "--workers", 1, "--memory", "4M", user=NOBODY)
    assert read_together(crowd(server, "unleased")) == blocks_of("unleased")
    assert shared_bytes(server) == 0
