"""Listings follow POSIX, also while the directory changes."""

import collections
import ctypes
import itertools
import os
import random
import stat

import pytest

from support.daemons import libc
from support.machine import scaled
from support.trees import add_special_files, fill_folder

COUNT = scaled(6000, 1200)


class Entry(ctypes.Structure):
    _fields_ = [("inode", ctypes.c_uint64), ("offset", ctypes.c_int64), ("length", ctypes.c_ushort),
                ("type", ctypes.c_ubyte), ("name", ctypes.c_char * 256)]


libc.opendir.restype = ctypes.c_void_p
libc.readdir.restype = ctypes.POINTER(Entry)
libc.telldir.restype = ctypes.c_long


class Stream:
    """libc's directory stream, of which Python shows too little."""

    def __init__(self, path):
        self.handle = ctypes.c_void_p(libc.opendir(bytes(path)))
        assert self.handle

    def __enter__(self):
        return self

    def __exit__(self, *_):
        libc.closedir(self.handle)

    def entries(self):
        while True:
            ctypes.set_errno(0)
            if not (entry := libc.readdir(self.handle)):
                assert ctypes.get_errno() == 0
                return
            yield entry[0].name.decode(), entry[0].inode, entry[0].type

    def names(self, most=None):
        return [entry[0] for entry in itertools.islice(self.entries(), most)]

    def tell(self):
        return libc.telldir(self.handle)

    def seek(self, position):
        libc.seekdir(self.handle, ctypes.c_long(position))

    def rewind(self):
        libc.rewinddir(self.handle)


@pytest.fixture(scope="module")
def tree(module_rig):
    tree = module_rig.directory()
    fill_folder(tree / "many", COUNT)
    add_special_files(tree / "kinds")
    (tree / "kinds/folder").mkdir()
    (tree / "kinds/file").touch()
    (tree / "kinds/link").symlink_to("file")
    return tree


@pytest.fixture(scope="module")
def mount(module_rig, tree):
    return module_rig.share(f"tree={tree}", f"drive={tree / 'kinds/file'}")


@pytest.mark.parametrize("folder", ["", "tree", "tree/kinds", "tree/kinds/folder"])
def test_entries_include_the_dots_and_agree_with_stat(mount, folder):
    with Stream(mount / folder) as stream:
        entries = list(stream.entries())
    assert sorted(entry[0] for entry in entries) == sorted([".", "..", *os.listdir(mount / folder)])
    for name, inode, kind in entries:
        if folder or name != "..":
            status = os.lstat(f"{mount / folder}/{name}")
            assert (inode, kind) == (status.st_ino, stat.S_IFMT(status.st_mode) >> 12), name


def test_two_streams_each_list_every_name_once(tree, mount):
    with Stream(mount / "tree/many") as first, Stream(mount / "tree/many") as second:
        listings = [[], []]
        while len(listings[0]) < COUNT:
            listings[0] += first.names(300)
            listings[1] += second.names(170)
        listings = [listings[0] + first.names(), listings[1] + second.names()]
    for listing in listings:
        assert sorted(listing) == sorted([".", "..", *os.listdir(tree / "many")])


def test_seekdir_returns_to_what_telldir_said(mount):
    with Stream(mount / "tree/many") as stream:
        marks = []
        while True:
            position, names = stream.tell(), stream.names(97)
            marks.append((position, names[:5]))
            if not names:
                break
        random.Random(1).shuffle(marks)
        for position, names in marks[:scaled(40, 6)]:
            stream.seek(position)
            assert stream.names(5) == names


def test_rewinddir_shows_the_present(tree, mount):
    fill_folder(tree / "rewound", 1)
    with Stream(mount / "tree/rewound") as stream:
        assert len(stream.names()) == 3
        next((tree / "rewound").iterdir()).rename(tree / "rewound/new")
        stream.rewind()
        assert sorted(stream.names()) == [".", "..", "new"]


def test_names_that_stay_are_listed_once_while_others_come_and_go(tree, mount):
    folder = tree / "changing"
    names = fill_folder(folder, COUNT)
    doomed, staying = names[::3], set(names) - set(names[::3])
    seen = collections.Counter()
    with Stream(mount / "tree/changing") as stream:
        while batch := stream.names(COUNT // 10):
            seen.update(batch)
            for name in doomed[:COUNT // 30]:
                (folder / name).rename(folder / f"new-{name}")
            del doomed[:COUNT // 30]
            # Another reader's listing must not disturb this one.
            with Stream(mount / "tree/changing") as other:
                other.names(1)
    assert set(seen.values()) == {1}
    assert staying <= set(seen) <= {".", "..", *names, *(f"new-{name}" for name in names)}


def test_a_listing_goes_on_across_a_restart_of_the_server(tree, mount):
    with Stream(mount / "tree/many") as stream:
        names = stream.names(100)
        mount.server.kill()
        mount.server.start()
        names += stream.names()
    assert sorted(names) == sorted([".", "..", *os.listdir(tree / "many")])


@pytest.mark.parametrize("kind", ["tmpfs", "ext4", *(
    pytest.param(kind, marks=pytest.mark.guest) for kind in ("xfs", "btrfs"))])
def test_offsets_need_nothing_that_the_mount_or_the_server_remembers(rig, kind):
    source = rig.file_system(kind)
    names = fill_folder(source / "folder", 900)
    doomed, staying = names[::3], set(names) - set(names[::3])
    mount = rig.share(f"tree={source}")
    seen, position = collections.Counter(), 0
    for turn in itertools.count():
        with Stream(mount / "tree/folder") as stream:
            stream.seek(position)
            # Every other time, as telldir() gives it to a 32-bit program.
            batch, position = stream.names(150), stream.tell() & (-1 if turn % 2 else 2**32 - 1)
        if not batch:
            break
        seen.update(batch)
        for name in doomed[turn * 40:][:40]:
            (source / "folder" / name).rename(source / "folder" / f"new-{name}")
        if turn == 3:
            mount.server.kill()
            mount.server.start()
    assert {seen[name] for name in staying} == {1}


def test_the_list_of_exports_goes_on_from_any_offset(mount):
    with Stream(mount.path) as first, Stream(mount.path) as second:
        names = first.names(3)
        second.seek(first.tell())
        assert sorted(names + second.names()) == [".", "..", "drive", "tree"]
