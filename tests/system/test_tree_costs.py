"""Small files and walks, counted in round trips and bytes."""

import os

import pytest

from support.data import assert_pattern, let_age, open_raw, read_range, write_pattern
from support.machine import KIB, MIB, scaled
from support.trees import fill_folder, walk
from support.waiting import wait_for

FILES, FILE_SIZE = scaled(100, 15), 100 * KIB
LISTED = scaled(3000, 600)
LARGE = 6 * MIB


@pytest.fixture(scope="module")
def tree(module_rig):
    tree = module_rig.directory()
    write_pattern(tree / "large", LARGE)
    names = fill_folder(tree / "samples", FILES, FILE_SIZE)
    fill_folder(tree / "listed", LISTED)
    let_age(tree / "samples" / names[-1])
    return tree


@pytest.fixture(scope="module")
def server(module_rig, tree):
    return module_rig.serve(f"tree={tree}")


def read_samples(mount, names):
    for name in names:
        assert_pattern((mount / "samples" / name).read_bytes(), name, FILE_SIZE)


def test_a_small_file_costs_one_round_trip_once_its_name_is_known(rig, server):
    mount = rig.mount(server, "/tree", attr_timeout=600)
    names = os.listdir(mount / "samples")
    for name in names:
        (mount / "samples" / name).stat()
    with mount.counting() as growth:
        read_samples(mount, names)
    assert growth["requests"] == FILES
    assert growth["read_bytes"] == FILES * FILE_SIZE


def test_a_second_epoch_moves_no_file_data(rig, server, tree):
    mount = rig.mount(server, "/tree")
    names = os.listdir(tree / "samples")

    def epoch():
        with mount.counting() as growth:
            read_samples(mount, names)
            assert_pattern((mount / "large").read_bytes(), "large", LARGE)
        return growth

    first = epoch()
    assert first["read_bytes"] == FILES * FILE_SIZE + LARGE
    # A lookup and an open for each name that the kernel does not know yet.
    assert first["requests"] <= 2 * FILES + 20
    assert epoch()["read_bytes"] == 0


def test_listings_bring_attributes_in_bulk(rig, server):
    mount = rig.mount(server, "/tree/listed", attr_timeout=600)
    with mount.counting() as growth:
        assert len(dict(walk(mount.path))) == LISTED
    assert growth["requests"] <= LISTED / 100 + 5


def test_lookups_in_one_directory_run_in_parallel(rig, server, tree):
    mount = rig.mount(server, "/tree/listed", attr_timeout=600)
    mount.path.stat()
    before = mount.counter("requests")
    with server.frozen():
        askers = [rig.fork(os.stat, mount / name) for name in os.listdir(tree / "listed")[:6]]
        wait_for(lambda: mount.counter("requests") >= before + 6, "six lookups to be sent")
    assert mount.counter("reconnects") == 0
    assert [asker.result().st_size for asker in askers] == [0] * 6


def test_a_stuck_directory_delays_no_stream(rig, server, tree):
    # The slow directory is another mount, whose server is frozen.
    slow = rig.mount(server, "/tree", attr_timeout=0)
    mount = rig.share(f"slow={slow.path}", f"tree={tree}", f"drive={tree / 'large'}")
    with open_raw(mount / "tree/large") as file:
        before = slow.counter("requests")
        with server.frozen():
            askers = [rig.fork(os.listdir, mount / "slow/listed")]
            askers += [rig.fork(os.stat, mount / "slow/large") for _ in range(3)]
            wait_for(lambda: slow.counter("requests") > before, "the server to be stuck")
            assert_pattern(rig.fork(file.readall).result(), "large", LARGE)
            assert_pattern(rig.fork(read_range, mount / "drive", LARGE).result(), "large", LARGE)
            assert [asker.wait(0) for asker in askers] == [None] * 4
    assert len(askers[0].result()) == LISTED
