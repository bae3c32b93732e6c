"""Small files and walks, counted in round trips and bytes."""

import os

import pytest

from support.data import assert_pattern, let_age, open_raw, read_and_pin, read_range, write_pattern
from support.machine import KIB, MIB, scaled
from support.processes import run
from support.trees import fill_folder, walk
from support.waiting import wait_for

FILES, FILE_SIZE = scaled(100, 15), 100 * KIB
LISTED = scaled(3000, 600)
FOLDERS, WALKED = 12, scaled(50, 20)
LARGE = 6 * MIB


@pytest.fixture(scope="module")
def tree(module_rig):
    tree = module_rig.directory()
    write_pattern(tree / "large", LARGE)
    fill_folder(tree / "listed", LISTED)
    for number in range(FOLDERS):
        fill_folder(tree / "walked" / str(number), WALKED)
    names = fill_folder(tree / "samples", FILES, FILE_SIZE)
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


@pytest.mark.sees_callers
def test_a_loader_pays_one_round_trip_for_a_name_that_is_not_known(rig, server, tree):
    mount = rig.mount(server, "/tree/samples", attr_timeout=600)
    with mount.counting() as growth:
        for name in os.listdir(tree / "samples"):
            assert_pattern((mount / name).read_bytes(), name, FILE_SIZE)
    # Two for the first file, and for any whose reader was kept from running.
    assert FILES < growth["requests"] < 2 * FILES


def test_a_stat_never_stands_in_for_the_check_of_an_open(rig):
    source = rig.directory()
    mount = rig.mount(rig.serve(f"tree={source}"), "/tree", attr_timeout=600)
    for number in range(5):
        (source / f"habit{number}").write_text("read without a stat")
        (source / f"changed{number}").write_text("old")

    def reader(number):
        (mount / f"habit{number}").read_text()
        (mount / f"changed{number}").stat()
        (source / f"changed{number}").write_text("new, and longer")
        return (mount / f"changed{number}").read_text()

    assert {rig.fork(reader, number).result() for number in range(5)} == {"new, and longer"}


def test_a_reader_that_stats_first_fetches_little_twice(rig, server, tree):
    mount = rig.mount(server, "/tree/samples", attr_timeout=600)
    with mount.counting() as growth:
        for name in os.listdir(tree / "samples"):
            (mount / name).stat()
            (mount / name).read_bytes()
    assert growth["read_bytes"] <= 1.3 * FILES * FILE_SIZE


@pytest.mark.sees_callers
def test_only_walkers_that_stat_get_attributes(rig, server):
    names = rig.mount(server, "/tree/walked", attr_timeout=600)
    assert len(run("find", names.path, "-type", "f").split()) == FOLDERS * WALKED
    assert names.stats()["inodes"] < FOLDERS * WALKED / 2

    sizes = rig.mount(server, "/tree/walked", attr_timeout=600)
    with sizes.counting() as growth:
        assert len(run("find", sizes.path, "-type", "f", "-size", "0").split()) == FOLDERS * WALKED
    assert growth["requests"] <= 2 * FOLDERS


def test_a_second_epoch_moves_no_file_data(rig, server, tree):
    mount = rig.mount(server, "/tree")
    names = os.listdir(tree / "samples")

    def epoch():
        with mount.counting() as growth:
            for name in names:
                assert_pattern(read_and_pin(rig, mount / "samples" / name), name, FILE_SIZE)
            assert_pattern(read_and_pin(rig, mount / "large"), "large", LARGE)
        return growth

    first = epoch()
    # Reads that overtake each other, or a wrong guess at an open, can fetch a little twice.
    assert 1 <= first["read_bytes"] / (FILES * FILE_SIZE + LARGE) <= 1.3
    # A lookup and an open for each name that the kernel does not know yet.
    assert first["requests"] <= 2 * FILES + 20
    assert epoch()["read_bytes"] == 0


def test_opens_that_overlap_get_the_cache_back_after_a_change(rig):
    source = write_pattern(rig.directory() / "file", LARGE)
    mount = rig.share(f"tree={source.parent}")
    path = mount / "tree/file"
    path.read_bytes()
    source.chmod(0o644)  # moves only the ctime, so the node stays and its pages must go
    let_age(source)
    with open_raw(path) as first, open_raw(path):
        first.readall()
        with mount.counting() as growth:
            assert_pattern(path.read_bytes(), "file", LARGE)
    assert growth["read_bytes"] < LARGE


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
    slow = rig.mount(server, "/tree", attr_timeout=600)
    mount = rig.share(f"slow={slow.path}", f"tree={tree}", f"drive={tree / 'large'}")
    with open_raw(mount / "tree/large") as file:
        before = slow.counter("requests")
        with server.frozen():
            askers = [rig.fork(os.listdir, mount / "slow/listed")]
            askers += [rig.fork(os.stat, mount / "slow/walked/0") for _ in range(3)]
            wait_for(lambda: slow.counter("requests") > before, "the server to be stuck")
            assert_pattern(rig.fork(file.readall).result(), "large", LARGE)
            assert_pattern(rig.fork(read_range, mount / "drive", LARGE).result(), "large", LARGE)
            assert [asker.wait(0) for asker in askers] == [None] * 4
    assert len(askers[0].result()) == LISTED
