"""Close-to-open: what readers see after the tree changes on the server."""

import errno
import mmap
import os
import shutil
import time

import pytest

from support.checks import assert_no_misses, despite_evictions, fails_with
from support.data import (assert_pattern, assert_same, let_age, open_raw, pattern, read_and_pin,
                          read_at, write_pattern)
from support.machine import KIB, MIB, scaled
from support.processes import run
from support.waiting import wait_for

SIZES = {"small": 20 * KIB, "large": MIB + 256 * KIB}


def replace(path, size):
    write_pattern(path.with_name("new"), size).rename(path)


def recreate(path, size):
    # ext4 gives the new file the old one's inode number.
    path.unlink()
    write_pattern(path, size, label="new")


def rewrite(path, size):
    write_pattern(path, size, label="new")


def rewrite_keeping_times(path, size):
    before = path.stat()
    rewrite(path, size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def rewrite_mapped(path, size):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:] = pattern("new", size)


def grow(path, size):
    write_pattern(path, 100 * KIB + 1, size, label="new")


def cut(path, size):
    os.truncate(path, size // 2 + 1)


CHANGES = [replace, recreate, rewrite, rewrite_keeping_times, rewrite_mapped, grow, cut]
AGED = [f"{change.__name__}-{size}" for change in CHANGES for size in SIZES]
AGED += [f"{name}-{size}" for name in ("delete", "held-replace", "held-recreate") for size in SIZES]


@pytest.fixture(scope="module")
def tree(module_rig):
    """Holds files that are old enough for the mount to cache them."""
    tree = module_rig.directory()
    for name in AGED:
        write_pattern(tree / name / "file", SIZES[name.rpartition("-")[2]])
    (module_rig.path / "current").symlink_to(write_pattern(module_rig.path / "v1/file", 99).parent)
    newest = write_pattern(tree / "attributes", 100)
    let_age(newest)
    return tree


@pytest.fixture(scope="module")
def mount(module_rig, tree):
    return module_rig.share(f"tree={tree}", module_rig.path / "current")


@pytest.fixture(scope="module")
def remote(mount):
    return mount / "tree"


def assert_next_open_sees(remote, source):
    expected = source.read_bytes()
    with open_raw(remote) as file:
        assert os.fstat(file.fileno()).st_size == len(expected)
        assert_same(file.readall(), expected)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change.__name__)
def test_the_next_open_sees_a_change(tree, remote, change, size):
    name = f"{change.__name__}-{size}/file"
    with open_raw(remote / name) as earlier:
        assert_pattern(earlier.readall(), "file", SIZES[size])
        change(tree / name, SIZES[size])
        assert_next_open_sees(remote / name, tree / name)


def test_changes_within_one_clock_tick_are_all_seen(tree, remote):
    for turn in range(scaled(300, 20)):
        write_pattern(tree / "restless", 3000, label=str(turn))
        assert_pattern((remote / "restless").read_bytes(), str(turn), 3000)


@pytest.mark.host
def test_pages_from_before_a_file_settled_are_kept_by_no_open_until_they_are_surely_gone(rig):
    source, size = rig.file_system("tmpfs"), SIZES["large"]
    remote = rig.share(f"tree={source}") / "tree/file"
    path = write_pattern(source / "file", size)
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        # Only the first store to a page sets the file's times, so the version stays from here on.
        mapping[:] = pattern("unsettled", size)
        assert_next_open_sees(remote, path)
        mapping[:] = pattern("settled", size)
        let_age(path)
        with open_raw(remote) as first:
            assert_pattern(first.readall(), "settled", size)
            # The mount cannot tell these pages from old ones that `first` has yet to drop.
            mapping[:] = pattern("unseen", size)
            assert_next_open_sees(remote, path)


def test_changes_by_common_tools(tree, remote, rig):
    target = write_pattern(tree / "tools/file", 5000)
    for turn, tool in enumerate([["cp", "-p"], ["rsync", "-aI"], ["rsync", "-aI", "--inplace"]]):
        assert_next_open_sees(remote / "tools/file", target)
        new = write_pattern(rig.path / "new", 5000, label=str(turn))
        os.utime(new, ns=(0, target.stat().st_mtime_ns))
        run(*tool, new, target)
        assert_pattern((remote / "tools/file").read_bytes(), str(turn), 5000)


def test_sendfile_and_mmap_see_the_size_of_a_file_that_has_grown(tree, remote, rig):
    write_pattern(tree / "growing", 5000)
    assert_next_open_sees(remote / "growing", tree / "growing")
    write_pattern(tree / "growing", 90000)
    with open_raw(remote / "growing") as file, open(rig.path / "copy", "wb") as copy:
        assert os.sendfile(copy.fileno(), file.fileno(), 0, MIB) == 90000
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
            assert_pattern(mapping[:], "growing", 90000)


@pytest.mark.parametrize("size", SIZES)
def test_a_deleted_file_no_longer_opens(tree, remote, size):
    name = f"delete-{size}/file"
    assert_next_open_sees(remote / name, tree / name)
    (tree / name).unlink()
    with fails_with(errno.ENOENT):
        open_raw(remote / name)


def test_a_name_can_change_its_kind(tree, remote):
    path = write_pattern(tree / "kind", 100)
    assert_next_open_sees(remote / "kind", path)
    path.unlink()
    write_pattern(path / "inside", 100)
    wait_for((remote / "kind").is_dir, "the directory to show")
    assert_next_open_sees(remote / "kind/inside", path / "inside")
    shutil.rmtree(path)
    assert_next_open_sees(remote / "kind", write_pattern(path, 200))


def test_a_new_file_opens_at_once_and_is_listed_within_attr_timeout(tree, remote):
    write_pattern(tree / "arrivals/first", 100)
    assert os.listdir(remote / "arrivals") == ["first"]
    assert not (remote / "arrivals/second").exists()
    assert_next_open_sees(remote / "arrivals/second", write_pattern(tree / "arrivals/second", 100))
    (tree / "arrivals/first").rename(tree / "arrivals/third")
    wait_for(lambda: sorted(os.listdir(remote / "arrivals")) == ["second", "third"],
             "the new listing", timeout=1.05)


def test_a_directory_opened_long_ago_lists_the_present(tree, remote, rig):
    write_pattern(tree / "held/first", 100)
    folder = os.open(remote / "held", os.O_RDONLY)
    rig.defer(os.close, folder)
    write_pattern(tree / "held/second", 100)
    time.sleep(1.1)
    assert sorted(os.listdir(folder)) == ["first", "second"]


def point(link, target):
    link.with_name("next").symlink_to(target)
    link.with_name("next").rename(link)


def test_publishing_by_swapping_a_symlink(tree, remote):
    # Targets of unequal length, since the kernel cuts a target to the size that it knows.
    for version in "v1", "version-2", "v3":
        write_pattern(tree / "linked" / version / "file", 5000, label=version)
        point(tree / "linked/latest", version)
        assert_pattern((remote / "linked/latest/file").read_bytes(), version, 5000)


def test_publishing_by_renaming_a_directory(tree, remote):
    live = write_pattern(tree / "renamed/live/deep/file", 5000).parents[1]
    assert_pattern((remote / "renamed/live/deep/file").read_bytes(), "file", 5000)
    for version in "v1", "v2":
        for name in "file", version:
            write_pattern(tree / "renamed/staged/deep" / name, 5000, label=version)
        live.rename(live.with_name(f"before-{version}"))
        live.with_name("staged").rename(live)
        for name in version, "file":
            assert_pattern((remote / "renamed/live/deep" / name).read_bytes(), version, 5000)
        assert sorted(os.listdir(remote / "renamed/live/deep")) == ["file", version]
    assert_pattern((remote / "renamed/before-v2/deep/file").read_bytes(), "v1", 5000)


def test_a_mount_follows_the_name_of_its_source_but_a_symlink_in_it_only_once(tree, mount, rig):
    folder = write_pattern(tree / "sources/live/file", 100).parents[1]
    point(folder / "latest", "live")
    part = rig.mount(mount.server, "/tree/sources/latest")
    assert_pattern((part / "file").read_bytes(), "file", 100)
    point(folder / "latest", write_pattern(folder / "staged/file", 200, label="new").parent.name)
    assert_pattern((part / "file").read_bytes(), "file", 100)
    (folder / "live").rename(folder / "retired")
    (folder / "staged").rename(folder / "live")
    assert_pattern((part / "file").read_bytes(), "new", 200)


def test_publishing_by_swapping_the_exports_own_symlink(module_rig, mount, rig):
    whole = rig.mount(mount.server, "/current")
    for path in mount / "current/file", whole / "file":
        assert_pattern(path.read_bytes(), "file", 99)
    point(module_rig.path / "current", write_pattern(rig.path / "v2/file", 77, label="v2").parent)
    for path in mount / "current/file", whole / "file":
        assert_pattern(path.read_bytes(), "v2", 77)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("change", [replace, recreate], ids=lambda change: change.__name__)
def test_an_open_descriptor_never_yields_another_files_bytes(tree, remote, change, size):
    name, length = f"held-{change.__name__}-{size}/file", SIZES[size]
    with open_raw(remote / name) as plain, open_raw(remote / name, direct=True) as direct:
        change(tree / name, length)
        assert_next_open_sees(remote / name, tree / name)
        for file in plain, direct:
            assert_pattern(read_at(file, length), "file", length)


def test_an_open_file_outlives_its_name(tree, remote):
    size = 3 * MIB
    path = write_pattern(tree / "moving", size)
    with open_raw(remote / "moving") as file:
        path.rename(tree / "moved")
        assert_pattern(read_at(file, size), "moving", size)


def test_an_open_file_that_grows_can_be_followed(tree, remote):
    path = write_pattern(tree / "log", 5000)
    with open_raw(remote / "log") as file:
        assert_pattern(file.readall(), "log", 5000)
        write_pattern(path, 7000, 5000)
        assert_pattern(wait_for(file.readall, "the new bytes"), "log", 7000, 5000)


def test_attr_timeout_sets_how_long_attributes_are_trusted(tree, mount, rig):
    path = tree / "attributes"
    views = [each / "tree/attributes" for each in (
        rig.mount(mount.server, attr_timeout=0), mount, rig.mount(mount.server, attr_timeout=600))]
    assert [view.stat().st_size for view in views] == [100, 100, 100]
    os.truncate(path, 7)
    assert views[0].stat().st_size == 7
    time.sleep(1.1)
    assert [view.stat().st_size for view in views] == [7, 7, 100]
    assert_next_open_sees(views[2], path)


def test_negative_timeout_sets_how_long_a_missing_name_is_trusted(tree, mount, rig):
    views = [each / "tree/awaited" for each in (
        mount, *(rig.mount(mount.server, negative_timeout=time) for time in (0.2, 600)))]
    assert not any(view.exists() for view in views)
    path = write_pattern(tree / "awaited", 100)
    assert_next_open_sees(views[0], path)
    wait_for(views[1].exists, "the name to show")
    with fails_with(errno.ENOENT):
        open_raw(views[2])


@despite_evictions
def test_immutable_skips_all_checks(tree, mount, rig):
    names = {f"immutable-{size}/file": length for size, length in SIZES.items()}
    for name, length in names.items():
        os.truncate(write_pattern(tree / name, length), length)
    frozen = rig.mount(mount.server, "/tree", immutable=True)

    def epoch():
        for name, length in names.items():
            assert os.listdir((frozen / name).parent) == ["file"]
            assert_pattern(read_and_pin(rig, frozen / name), "file", length)

    epoch()
    for name, length in names.items():
        replace(tree / name, length + 1)
    time.sleep(1.1)
    with frozen.counting() as growth:
        epoch()
    assert_no_misses(growth["requests"])


def test_a_grown_file_reopened_without_its_path_has_its_new_end(rig):
    source = rig.directory()
    (source / "log").write_bytes(b"first")
    mount = rig.share(f"tree={source}", cache="none", attr_timeout=600)
    with open_raw(mount / "tree/log") as file:
        (source / "log").write_bytes(b"first and second")
        again = os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDONLY)
        try:
            assert os.read(again, 100) == b"first and second"
        finally:
            os.close(again)


def test_an_open_that_fails_on_its_second_try_weakens_no_later_one(rig):
    source = rig.directory()
    for name in "swapped", "one", "two", "three":
        (source / name).write_text("old")
    mount = rig.share(f"tree={source}", attr_timeout=600) / "tree"
    (mount / "swapped").read_text()
    (source / "swapped").unlink()
    (source / "swapped").mkdir()
    with fails_with(errno.EISDIR):
        (mount / "swapped").read_text()
    for name in "one", "two", "three":
        (mount / name).stat()
        (source / name).write_text("new, and longer")
        assert (mount / name).read_text() == "new, and longer"
