"""A file that has a writer is not settled, however long ago its times last moved."""

import multiprocessing
import os

import pytest

from support.data import assert_pattern, let_age, pattern, read_and_pin, write_pattern
from support.machine import KIB, MIB, PATIENCE, scaled
from support.sources import STRANGER, overlay
from support.syscalls import Mapping, bind, read_whole
from support.trees import fill_folder
from support.writers import Writer, write_haltingly

SIZES = {"small": 64 * KIB, "large": 2 * MIB}
# A direct read waits for a write() and cleans mapped pages. With data=journal, ext4 has none.
KINDS = ["tmpfs", "journalled", *scaled(["ext4", "overlay"], [])]
WAYS = ["path", "bound", "held"]


def one_long_write(path, size, pause):
    """The file's times move only when the write() begins."""
    write_haltingly(path, pattern("final", size), 0, pause)


def stores_to_a_mapping(path, size, pause):
    """Only the first store to a page moves the file's times. No descriptor stays open."""
    with Mapping(path, size, writable=True) as mapping:
        mapping.write(pattern("draft", size))
        pause()
        mapping.write(pattern("final", size))


CASES = [(kind, write, size, way)
         for kind in KINDS for write in (one_long_write, stores_to_a_mapping)
         for size in SIZES for way in (WAYS if kind == "tmpfs" else WAYS[:1])
         # On an overlay, a lease does not show a mapping whose descriptor is closed.
         if (kind, write) != ("overlay", stores_to_a_mapping)]


def name_of(case):
    kind, write, size, way = case
    return f"{kind}/{write.__name__}-{size}-{way}"


@pytest.fixture(scope="module")
def tree(module_rig):
    tree = module_rig.directory()
    for kind in KINDS:
        (path := tree / kind).mkdir()
        if kind == "overlay":
            overlay(module_rig, module_rig.directory(), path)
        elif kind == "journalled":
            module_rig.file_system("ext4", path, "data=journal")
        else:
            module_rig.file_system(kind, path)
    fill_folder(tree / "tmpfs/contended", scaled(300, 30), 100)
    write_pattern(tree / "tmpfs/foreign", SIZES["large"])
    return tree


@pytest.fixture(scope="module")
def writers(module_rig, tree):
    def start(write, name, size):
        return Writer(module_rig, write, write_pattern(tree / name, size), size)

    writers = {name_of(case): start(case[1], name_of(case), SIZES[case[2]]) for case in CASES}
    writers["again"] = start(stores_to_a_mapping, "tmpfs/again", 2 * MIB)
    let_age(tree / "tmpfs/again")
    return writers


@pytest.fixture(scope="module")
def mount(module_rig, tree, writers):
    return module_rig.mount(module_rig.serve(f"tree={tree}"), "/tree", attr_timeout=600)


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_opens_after_a_slow_writer_has_closed_see_its_last_bytes(rig, mount, writers, case):
    kind, write, size, way = case
    size, remote = SIZES[size], mount / name_of(case)
    if way == "bound":
        remote = bind(rig, remote)
    if way == "held":
        rig.defer(os.close, os.open(remote, os.O_RDONLY))

    early = rig.fork(lambda: len(read_whole(remote)))
    early.wait(PATIENCE if kind == "tmpfs" or write is stores_to_a_mapping else scaled(0.2, 2))
    writers[name_of(case)].finish()
    assert early.result() == size
    for _ in range(2):
        assert_pattern(read_whole(remote), "final", size)


def assert_is_cached(rig, mount, name, label, size):
    for _ in range(2):
        assert_pattern(read_whole(mount / name), label, size)
    read_and_pin(rig, mount / name)
    with mount.counting() as growth:
        assert_pattern(read_whole(mount / name), label, size)
    assert growth["read_bytes"] == 0


def test_a_file_is_cached_again_once_its_writer_has_gone(rig, mount, writers):
    assert_pattern(read_whole(mount / "tmpfs/again"), "draft", 2 * MIB)
    writers["again"].finish()
    assert_is_cached(rig, mount, "tmpfs/again", "final", 2 * MIB)


def test_a_server_that_may_not_look_for_writers_goes_by_the_times(rig, tree, writers):
    # A lease is for the file's owner, or takes CAP_LEASE.
    mount = rig.mount(rig.serve(f"tree={tree}", user=STRANGER), "/tree", key=rig.key)
    assert_is_cached(rig, mount, "tmpfs/foreign", "foreign", SIZES["large"])


def test_looking_for_writers_harms_neither_them_nor_the_server(rig, tree, mount):
    # A writer that arrives while the server has a lease waits for it, and sends it SIGIO.
    names, turn = os.listdir(tree / "tmpfs/contended"), multiprocessing.RawValue("i")

    def open_for_writing():
        while (number := turn.value) < len(names):
            os.close(os.open(tree / "tmpfs/contended" / names[number], os.O_WRONLY))

    writer = rig.fork(open_for_writing)
    for name in names:
        assert_pattern(read_whole(mount / "tmpfs/contended" / name), name, 100)
        turn.value += 1
    writer.result()
