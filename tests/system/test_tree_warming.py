"""Cold opens make the server look at their neighbours, and at no more than they have earned."""

import ctypes
import os
import struct

import pytest

from support.daemons import libc
from support.processes import run
from support.trees import fill_folder
from support.waiting import wait_for

# Any mount on the machine can make a lookup of cached names fail.
pytestmark = [pytest.mark.one_kernel, pytest.mark.alone]

SYS_OPENAT2, RESOLVE_CACHED = 437, 0x20


def is_cached(path):
    how = struct.pack("QQQ", os.O_PATH, 0, RESOLVE_CACHED)
    folder = os.open(path.parent, os.O_PATH)
    descriptor = libc.syscall(SYS_OPENAT2, folder, path.name.encode(), how,
                              ctypes.c_size_t(len(how)))
    os.close(folder)
    if descriptor >= 0:
        os.close(descriptor)
    return descriptor >= 0


def cached(files):
    return sum(map(is_cached, files))


@pytest.fixture
def cold(rig):
    """A mount, and the source's files by folder. The server's kernel has cached none of them."""
    tree = rig.file_system("ext4")
    folders = {name: [tree / name / file for file in fill_folder(tree / name, count)]
               for name, count in (("small", 40), ("other", 40), ("large", 1000))}
    # The guest's root file system never counts as cached, so the path must not lead through it.
    server = rig.serve("tree=.", prepare=lambda: os.chdir(tree))
    mount = rig.mount(server, attr_timeout=0)  # or it would survey the folder by itself
    mount.server = server
    run("mount", "-o", "remount,ro", tree)  # this forgets the names
    assert not cached(folders["small"])
    return mount, folders


def open_cold(mount, files, count):
    for _ in range(count):
        if file := next((file for file in files if not is_cached(file)), None):
            (mount / "tree" / file.parent.name / file.name).open().close()


def test_a_few_opens_warm_their_folder_and_no_other(cold):
    mount, folders = cold
    open_cold(mount, folders["small"], 3)
    wait_for(lambda: cached(folders["small"]) == 40, "the folder to be warm")
    assert not cached(folders["other"])


def test_one_open_warms_nothing(cold):
    mount, folders = cold
    open_cold(mount, folders["small"], 1)
    mount.server.stop()  # which waits for any warming
    assert cached(folders["small"]) == 1


@pytest.mark.host  # a batch is limited in time too
def test_a_large_folder_is_warmed_in_step_with_its_opens(cold):
    mount, folders = cold
    opens = 0
    while cached(folders["large"]) < 700:
        open_cold(mount, folders["large"], 4)
        opens += 4
    assert 12 <= opens <= 200
