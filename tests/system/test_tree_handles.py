"""File handles, which nfsd and virtiofsd keep: each opens the same file, or gives ESTALE."""

import os

import pytest

from support.data import assert_pattern, write_pattern
from support.machine import scaled
from support.sources import forget, unless_stale
from support.syscalls import handle_of, opened, opened_by_handle, read_to_end, read_whole
from support.waiting import wait_for

COUNT = scaled(500, 40)


@pytest.fixture(scope="module")
def tree(module_rig):
    """Each file holds its own path, and each directory one name that no other has."""
    tree = module_rig.file_system("tmpfs")
    for group in "first", "other":
        for number in range(COUNT):
            (tree / group / f"{number}.d" / f"{group}{number}").mkdir(parents=True)
            (tree / group / f"{number}.file").write_text(f"{group}/{number}.file")
    return tree


@pytest.fixture(scope="module")
def server(module_rig, tree):
    return module_rig.serve(f"tree={tree}")


def contents(descriptor, suffix):
    return os.listdir(descriptor) if suffix == ".d" else read_to_end(descriptor)


def take_handles(mount, group, suffix):
    """{handle: what it is to show}"""
    handles = {}
    for number in range(COUNT):
        path = mount / group / f"{number}{suffix}"
        with opened(path) as descriptor:
            handles[handle_of(path)] = contents(descriptor, suffix)
    return handles


def assert_same_or_stale(mount, handles, suffix):
    assert len(handles) == COUNT
    for handle, expected in handles.items():
        with unless_stale(), opened_by_handle(mount.path, handle) as descriptor:
            assert contents(descriptor, suffix) == expected


@pytest.mark.parametrize("suffix", [".file", ".d"])
def test_a_handle_of_what_the_kernel_forgot_opens_nothing_else(rig, server, suffix):
    mount = rig.mount(server, "/tree", attr_timeout=600)
    handles = take_handles(mount, "first", suffix)
    forget(mount)
    wait_for(lambda: mount.stats()["inodes"] < 10, "the inodes to be forgotten")
    others = take_handles(mount, "other", suffix)
    assert_same_or_stale(mount, handles, suffix)
    assert not handles.keys() & others.keys()


@pytest.mark.parametrize("suffix", [".file", ".d"])
def test_a_handle_from_an_earlier_mount_opens_nothing_else(rig, server, suffix):
    # Random addresses must not be what keeps the two mounts apart.
    options = {"how": {"prefix": ["setarch", "--addr-no-randomize"]}, "threads": 1}
    earlier = rig.mount(server, "/tree", **options)
    handles = take_handles(earlier, "first", suffix)
    earlier.unmount()
    later = rig.mount(server, "/tree", at=earlier.path, **options)
    others = take_handles(later, "other", suffix)
    assert_same_or_stale(later, handles, suffix)
    assert not handles.keys() & others.keys()


@pytest.mark.parametrize("suffix", [".file", ".d"])
def test_a_handle_of_what_is_in_use_opens(rig, tree, server, suffix):
    mount, name = rig.mount(server, "/tree"), f"first/0{suffix}"
    with opened(mount / name), opened(tree / name) as local:
        handle = handle_of(mount / name)
        forget(mount)
        with opened_by_handle(mount.path, handle) as descriptor:
            assert contents(descriptor, suffix) == contents(local, suffix)


@pytest.mark.parametrize("looked_up", [False, True], ids=["unnoticed", "noticed"])
def test_a_handle_never_opens_the_file_that_took_the_name(rig, looked_up):
    source = rig.file_system("ext4")
    mount = rig.mount(rig.serve(f"tree={source}"), "/tree", attr_timeout=600)
    handles = []
    for turn in range(scaled(30, 5)):
        # Unless the server holds the old file, ext4 gives the new one its inode number.
        (source / "file").unlink(missing_ok=True)
        write_pattern(source / "file", 5000, label=str(turn))
        if looked_up:
            assert_pattern(read_whole(mount / "file"), str(turn), 5000)
        for earlier, handle in enumerate(handles):
            with unless_stale(), opened_by_handle(mount.path, handle) as descriptor:
                assert_pattern(read_to_end(descriptor), str(earlier), 5000)
        assert_pattern(read_whole(mount / "file"), str(turn), 5000)
        handles.append(handle_of(mount / "file"))
    assert len(set(handles)) == len(handles)
