"""The tuned path, by counts and not by the clock: what moves, who reads it, what it costs."""

import os
import re
import time
from pathlib import Path

import pytest

from support.data import assert_pattern, open_raw, read_at, read_range, sparse_file, write_pattern
from support.machine import GIB, KIB, MIB, scaled
from support.processes import run
from support.waiting import wait_for

SIZE = scaled(32, 8) * MIB


@pytest.fixture(scope="module")
def image(module_rig):
    return write_pattern(module_rig.path / "image", SIZE)


@pytest.fixture(scope="module")
def mount(module_rig, drives, image):
    return module_rig.share(*(drive.path for drive in drives), image)


def stream(path, label, length, step=MIB):
    with open_raw(path) as file:
        for offset in range(0, length, step):
            assert_pattern(file.read(step), label, step, offset)


def test_no_drive_read_goes_to_io_urings_worker_threads(rig, drives):
    mount = rig.share(*(drive.path for drive in drives))
    for drive in drives:
        stream(mount / drive.name, drive.name, 2 * MIB)
        # These threads linger for seconds after their last job.
        assert not mount.server.threads("iou-wrk"), drive


@pytest.mark.guest
def test_nor_does_one_with_64_reads_in_flight_on_any_nvme_drive(rig, drives):
    server = rig.serve(*(drive.path for drive in drives), memory=None)
    for drive in drives[0], drives[4], drives[6]:  # one of each geometry
        result = rig.run("penstock", "bench", *rig.client_arguments(server, f"/{drive.name}"),
                         "--from", 64, "--seconds", 0.01)
        assert result.returncode == 0, result.stderr
        assert not server.threads("iou-wrk"), drive


def test_the_server_reads_past_its_page_cache(mount, image):
    with open_raw(image) as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    stream(mount / "image", "image", SIZE)
    assert run("fincore", "--noheadings", "--output=PAGES", image).split() == ["0"]


def test_buffers_are_pinned_once_and_in_huge_pages(mount):
    def pinned():
        return mount.server.ring_buffers(), mount.server.memory("VmPin"), mount.memory("VmPin")

    before = pinned()
    assert {(address % (2 * MIB), size) for address, size in before[0]} == {(0, 2 * MIB)}
    stream(mount / "image", "image", SIZE)
    assert pinned() == before
    if "[never]" not in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
        for end in mount.server, mount:
            assert end.memory("AnonHugePages", "smaps_rollup") + end.memory("HugetlbPages") > 0


@pytest.mark.guest  # elsewhere memory may be too fragmented
def test_all_of_both_arenas_is_in_huge_pages(mount):
    def advised(end):
        """The size of each mapping that asked for huge pages, and how much of it got them."""
        mappings = re.findall(r"^Size: +(\d+).*?^AnonHugePages: +(\d+).*?^VmFlags:(.*?)$",
                              end.proc("smaps").read_text(), re.M | re.S)
        return [(int(size) * KIB, int(huge) * KIB) for size, huge, flags in mappings
                if "hg" in flags.split()]

    assert advised(mount.server) == [(sum(size for _, size in mount.server.ring_buffers()),) * 2]
    assert advised(mount) == [(mount.stats()["memory"],) * 2]


def test_server_workers_are_pinned(mount):
    workers = mount.server.threads("worker-")
    assert workers
    assert all(len(os.sched_getaffinity(worker)) == 1 for worker in workers)


def test_a_stream_moves_each_byte_once_in_1_mib_requests(mount):
    with mount.counting() as growth:
        run("dd", f"if={mount / 'image'}", "of=/dev/null", "bs=1M", "iflag=direct")
    assert growth["read_bytes"] == SIZE
    assert growth["reads"] == SIZE // MIB
    assert growth["fuse_requests"] <= SIZE // MIB + 12


def test_a_random_4_kib_read_moves_4_kib(mount):
    offsets = [block * 4 * KIB for block in (900, 17, 1500, 333, 1999, 600, 1201, 77)]
    with open_raw(mount / "image", direct=True) as file, mount.counting() as growth:
        for offset in offsets:
            assert_pattern(read_at(file, 4 * KIB, offset), "image", 4 * KIB, offset)
    assert growth["read_bytes"] == len(offsets) * 4 * KIB


def test_many_readers_on_many_mounts(mount, rig, drives):
    mounts = [mount] + [rig.mount(mount.server, depth=4) for _ in range(scaled(7, 2))]
    readers = [rig.fork(stream, each / drive.name, drive.name, drive.extents[0][0], 256 * KIB)
               for each in mounts for drive in drives[::scaled(2, 3)]]
    for reader in readers:
        reader.result()


def test_without_direct_io_the_server_reads_buffered_and_says_so_once(rig):
    # No kernel's ramfs accepts O_DIRECT.
    tree = rig.file_system("ramfs")
    size = 2 * MIB + 3
    files = [write_pattern(tree / name, size) for name in ("one", "two", "three")]
    mount = rig.share(f"tree={tree}")
    for file in files:
        assert_pattern((mount / "tree" / file.name).read_bytes(), file.name, size)
    assert len(re.findall(r".*(buffered|direct).*", mount.server.log(), re.I)) == 1

    mount = rig.share(files[0])
    for direct in False, True:
        assert_pattern(read_range(mount / "one", 3 * MIB, 1, direct), "one", size - 1, 1)
    assert len(re.findall(r".*(buffered|direct).*", mount.server.log(), re.I)) == 1


@pytest.mark.unsanitized
def test_memory_stays_within_the_option_plus_32_mib(rig):
    server = rig.serve(sparse_file(rig.path / "zeros", GIB), "--memory", "32M")
    mount = rig.mount(server, memory="16M", depth=8)
    readers = [rig.spawn("dd", f"if={mount / 'zeros'}", "of=/dev/null", "bs=1M", "status=none",
                         f"skip={64 * index}", f"count={scaled(64, 6)}")
               for index in range(scaled(16, 8))]
    assert [reader.wait() for reader in readers] == [0] * len(readers)
    assert mount.memory("VmHWM") <= (16 + 32) * MIB
    assert server.memory("VmHWM") <= (32 + 32) * MIB


def test_the_watchdog_of_an_idle_mount_rests(mount):
    def wakes():
        before = re.findall(r"voluntary.*", mount.proc("status").read_text())
        time.sleep(0.3)
        return before != re.findall(r"voluntary.*", mount.proc("status").read_text())

    read_range(mount / "image", MIB)
    wait_for(lambda: not wakes(), "the main thread to stay asleep")


@pytest.mark.unsanitized
@pytest.mark.alone
def test_idle_ends_use_under_1_percent_of_a_core(mount):
    seconds = 2
    read_range(mount / "image", MIB)
    ends = mount.server, mount
    time.sleep(0.2)
    before = [end.cpu_seconds() for end in ends]
    time.sleep(seconds)
    shares = [(end.cpu_seconds() - start) / seconds for end, start in zip(ends, before)]
    assert max(shares) < 0.01, shares
