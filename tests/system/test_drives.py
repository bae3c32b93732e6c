"""Drives: any range of any geometry, through the usual tools, with default options."""

import hashlib
import json
import mmap
import os
import random
import stat

import pytest

from support.data import (assert_pattern, assert_same, open_raw, pattern, read_at, read_range,
                          sparse_file, write_pattern)
from support.machine import GIB, KIB, MIB, scaled
from support.processes import run

IMAGE_SIZE = scaled(24, 3) * MIB + 12345
SMALL_SIZES = [0, 1, 511, 512, 4095, 4097, MIB - 1, MIB, MIB + 1]


@pytest.fixture(scope="module")
def mount(module_rig, drives):
    folder = module_rig.directory()
    images = [write_pattern(folder / f"size-{size}", size) for size in SMALL_SIZES]
    huge = write_pattern(sparse_file(folder / "huge", 5 * GIB + 1), 2 * MIB, 4 * GIB - MIB)
    image = write_pattern(folder / "image", IMAGE_SIZE)
    server = module_rig.serve(*(drive.path for drive in drives), *images, huge, image,
                              f"other name={image}", memory=None)
    return module_rig.mount(server, memory=None)


@pytest.fixture(scope="module")
def image():
    return pattern("image", IMAGE_SIZE)


both_paths = pytest.mark.parametrize("direct", [False, True], ids=["plain", "direct"])


def test_exports_are_named_after_their_paths_or_as_told(mount, drives):
    assert sorted(os.listdir(mount.path)) == sorted(
        [drive.name for drive in drives] + [f"size-{size}" for size in SMALL_SIZES]
        + ["huge", "image", "other name"])
    assert_pattern(read_range(mount / "other name", 100), "image", 100)
    assert not (mount / "absent").exists()


def test_drives_show_as_private_regular_files(mount, drives):
    for drive in drives:
        shown = (mount / drive.name).stat()
        assert (shown.st_mode, shown.st_uid, shown.st_size) == (stat.S_IFREG | 0o400, 0, drive.size)
    assert len({(mount / drive.name).stat().st_ino for drive in drives}) == 8


@pytest.mark.parametrize("cache, size", [("none", MIB), ("always", 4096)])
def test_programs_are_told_to_read_much_at_once_only_past_the_page_cache(rig, drives, cache, size):
    assert (rig.share(drives[0].path, cache=cache) / drives[0].name).stat().st_blksize == size


@both_paths
def test_all_eight_drives_from_start_to_end_and_past_4_gib(mount, drives, direct):
    assert {drive.block_size for drive in drives} == {512, 4096}
    assert any(drive.size > 4 * GIB for drive in drives)
    for drive in drives:
        with open_raw(mount / drive.name, direct) as file:
            for length, offset in drive.extents:
                assert_pattern(read_at(file, length, offset), drive.name, length, offset)


@both_paths
def test_any_offset_and_length(mount, drives, direct):
    edges = [(1, 0), (1, 511), (2, 511), (513, 4095), (2, MIB - 1), (MIB, 1), (MIB + 2, MIB - 1)]
    choose = random.Random(1).randrange
    for drive in {drive.block_size: drive for drive in drives}.values():
        scattered = [(choose(1, 100 * KIB), choose(2 * MIB)) for _ in range(scaled(200, 15))]
        with open_raw(mount / drive.name, direct) as file:
            for length, offset in edges + scattered:
                assert_pattern(os.pread(file.fileno(), length, offset), drive.name, length, offset)


@both_paths
def test_reads_are_short_only_at_the_end(mount, drives, direct):
    sizes = {drive.name: drive.size for drive in drives} | {"image": IMAGE_SIZE}
    for name, size in sizes.items():
        with open_raw(mount / name, direct) as file:
            assert file.seek(0, os.SEEK_END) == size
            assert_pattern(read_at(file, MIB, size - 777), name, 777, size - 777)
            assert read_at(file, 4096, size) == read_at(file, 4096, size + 8 * GIB) == b""


@both_paths
def test_small_and_unaligned_images(mount, direct):
    for size in SMALL_SIZES:
        name = f"size-{size}"
        assert_pattern(read_range(mount / name, 2 * MIB, direct=direct), name, size)


@both_paths
def test_an_image_past_4_gib(mount, direct):
    with open_raw(mount / "huge", direct) as file:
        assert_pattern(read_at(file, 20000, 4 * GIB - 9999), "huge", 20000, 4 * GIB - 9999)
        assert read_at(file, 4096, 5 * GIB - 1) == bytes(2)


def test_reading_backwards_and_in_interleaved_streams(mount, image):
    step = 192 * KIB
    forwards = range(0, IMAGE_SIZE // 2, step)
    interleaved = [start + half for start in forwards for half in (0, IMAGE_SIZE // 2)]
    with open_raw(mount / "image") as file:
        for offset in [*reversed(forwards), *interleaved]:
            assert_same(read_at(file, step, offset), image[offset:offset + step])


def test_cat(mount, image):
    assert_same(run("cat", mount / "image", text=False), image)


def test_cp(mount, image, rig):
    run("cp", mount / "image", rig.path / "copy")
    assert_same((rig.path / "copy").read_bytes(), image)


def test_sha256sum(mount, image):
    assert run("sha256sum", mount / "image").split()[0] == hashlib.sha256(image).hexdigest()


def test_sendfile(mount, image, rig):
    with open_raw(mount / "image") as source, open(rig.path / "copy", "wb") as copy:
        while os.sendfile(copy.fileno(), source.fileno(), None, GIB):
            pass
    assert_same((rig.path / "copy").read_bytes(), image)


@pytest.mark.parametrize("block, skip, count, flags", [
    (MIB, 0, 99, []), (MIB, 1, 99, ["iflag=direct"]), (16 * MIB, 0, 99, ["iflag=direct"]),
    (1028 * KIB, 1, 99, []), (4096, 250, 50, ["iflag=direct"]), (1000, 1040, 50, []),
    (1, MIB - 20, 40, [])], ids=str)
def test_dd(mount, image, block, skip, count, flags):
    output = run("dd", f"if={mount / 'image'}", f"bs={block}", f"skip={skip}", f"count={count}",
                 *flags, text=False)
    assert_same(output, image[skip * block:(skip + count) * block])


def test_fio_engines_verify_what_they_read(rig):
    size = scaled(16, 2) * MIB
    common = ["fio", "--output-format=json", "--bs=64k", f"--size={size}", "--verify=crc32c",
              "--verify_state_save=0"]
    run(*common, f"--filename={rig.path / 'fio'}", "--name=fill", "--rw=write", "--do_verify=0")
    mount = rig.share(rig.path / "fio")
    engines = [("psync", 0), ("libaio", 0), ("libaio", 1), ("io_uring", 0), ("io_uring", 1),
               ("mmap", 0)]
    jobs = [word for engine, direct in engines for word in (
        f"--name={engine}", f"--ioengine={engine}", f"--direct={direct}",
        f"--iodepth={8 if 'io' in engine else 1}")]
    report = run(*common, "--readonly", "--thread", f"--filename={mount / 'fio'}",
                 "--rw=randread", *jobs)
    assert [(job["error"], job["read"]["io_bytes"]) for job in json.loads(report)["jobs"]] == [
        (0, size)] * len(engines)


@pytest.mark.parametrize("flags", [mmap.MAP_SHARED, mmap.MAP_PRIVATE], ids=["shared", "private"])
def test_mmap(mount, image, rig, flags):
    def compare():
        with open_raw(mount / "image") as file:
            mapping = mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ)
        assert_same(mapping[-5000:], image[-5000:])
        assert_same(mapping[:], image)

    rig.fork(compare).result()


def test_a_private_mapping_can_be_written_and_changes_nothing(mount):
    with open_raw(mount / "image") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as copy:
        copy[:4] = b"mine"
        assert copy[:8] == b"mine" + pattern("image", 4, 4)
        assert_pattern(read_at(file, 8), "image", 8)


def test_ls_stat_and_df(mount, drives):
    lines = [line.split() for line in run("ls", "-l", mount.path).splitlines()[1:]]
    listed = {words[-1]: (words[0], int(words[4])) for words in lines}
    for drive in drives:
        assert listed[drive.name] == ("-r--------", drive.size)
    assert run("stat", "-c", "%F %s", mount / "image") == f"regular file {IMAGE_SIZE}\n"
    assert run("df", "--output=fstype,target", mount.path).split()[-2:] == [
        "fuse.penstock", str(mount.path)]


def test_a_file_system_on_a_remote_drive_mounts_through_losetup(rig):
    contents = write_pattern(rig.directory() / "inside", MIB + 1).parent
    run("mkfs.ext4", "-q", "-d", contents, sparse_file(rig.path / "disk", 16 * MIB))
    device = rig.loop(rig.share(rig.path / "disk") / "disk", 512, "-r")
    inner = rig.mount_point()
    run("mount", "-o", "ro", "-t", "ext4", device, inner)
    assert_pattern((inner / "inside").read_bytes(), "inside", MIB + 1)


def test_each_open_of_a_drive_sees_its_present_bytes(rig):
    device = rig.loop(sparse_file(rig.path / "image", 4 * MIB))
    for cache in "auto", "always":
        mount = rig.share(f"drive={device}", cache=cache)
        for label in f"first {cache}", f"second {cache}":
            write_pattern(device, 4 * MIB, label=label)
            with open_raw(mount / "drive") as file:
                for offset in range(0, 3 * MIB, MIB // 2):
                    assert_pattern(file.read(MIB // 2), label, MIB // 2, offset)
