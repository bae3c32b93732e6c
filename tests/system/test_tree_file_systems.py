"""Trees on each kind of file system, and on several at once."""

import os

import pytest

from support.data import assert_pattern, open_raw, read_at, sparse_file, write_pattern
from support.machine import MIB
from support.processes import run
from support.sources import overlay
from support.trees import build_sampler, describe, fill_folder, seek_answers, walk


def assert_inode_numbers_are_unique(root):
    numbers = [status.st_ino for _, status in walk(root)]
    assert len(set(numbers)) == len(numbers)


@pytest.mark.parametrize("kind", ["ext4", "tmpfs", *(
    pytest.param(kind, marks=pytest.mark.guest) for kind in ("xfs", "btrfs", "overlay"))])
def test_a_tree_is_faithful_and_follows_changes(rig, kind):
    if kind == "overlay":
        source = overlay(rig, build_sampler(rig.directory()))
    else:
        source = build_sampler(rig.file_system(kind))
    fill_folder(source / "many", 150)
    os.sync()
    remote = rig.share(f"tree={source}") / "tree"
    assert describe(remote) == describe(source)
    assert seek_answers(remote / "sparse") == seek_answers(source / "sparse")

    size = MIB + 1
    name = f"sizes/{size}"
    write_pattern(source / name, size, label="rewritten")
    with open_raw(remote / name, direct=True) as held:
        assert_pattern(read_at(held, 2 * MIB), "rewritten", size)
        (source / name).unlink()
        write_pattern(source / name, size, label="recreated")
        assert_pattern((remote / name).read_bytes(), "recreated", size)
        assert_pattern(read_at(held, 2 * MIB), "rewritten", size)


def test_file_systems_mounted_inside_an_export(rig):
    source = rig.directory()
    for name, kind in ("one", "ext4"), ("two", "ext4"), ("memory", "tmpfs"), ("two/deep", "tmpfs"):
        (source / name).mkdir()
        write_pattern(rig.file_system(kind, source / name) / "file", 5000, label=name)
    os.sync()
    remote = rig.share(f"tree={source}") / "tree"
    assert describe(remote) == describe(source)
    assert_inode_numbers_are_unique(remote)
    for name in "one", "memory":
        here, there = os.statvfs(source / name), os.statvfs(remote / name)
        assert there.f_blocks * there.f_frsize == here.f_blocks * here.f_frsize


@pytest.mark.guest
def test_btrfs_subvolumes_and_snapshots(rig):
    # A snapshot's files have the inode numbers and generations of the original's.
    source = rig.file_system("btrfs")
    run("btrfs", "subvolume", "create", source / "live")
    size = MIB + 5000
    write_pattern(source / "live/file", size, label="old")
    run("btrfs", "subvolume", "snapshot", "-r", source / "live", source / "snapshot")
    write_pattern(source / "live/file", size, label="new")
    remote = rig.share(f"tree={source}") / "tree"
    with open_raw(remote / "snapshot/file") as old, open_raw(remote / "live/file") as new:
        assert_pattern(old.readall(), "old", size)
        assert_pattern(new.readall(), "new", size)
    assert_inode_numbers_are_unique(remote)

    (source / "live").rename(source / "retired")
    run("btrfs", "subvolume", "snapshot", source / "snapshot", source / "live")
    assert_pattern((remote / "live/file").read_bytes(), "old", size)


def test_an_image_that_is_mounted_over_its_own_folder(rig):
    folder = rig.directory()
    run("mkfs.ext4", "-q", sparse_file(folder / "image", 8 * MIB))
    run("mount", folder / "image", rig.mount_point(folder))
    (folder / "image").write_text("another file of that name")
    assert (rig.share(f"tree={folder}") / "tree/image").read_text() == "another file of that name"
