"""Model loaders map large files, from many processes and at random. Counted in bytes fetched."""

import hashlib
import mmap
import random

import pytest

from support.data import assert_pattern, let_age, open_raw, read_at, sparse_file, write_pattern
from support.machine import GIB, KIB, MIB, scaled

SIZE = scaled(64, 16) * MIB
HUGE = 64 * GIB
PAGE = 4 * KIB
either_export = pytest.mark.parametrize("path", ["tree/weights", "drive"])
either_mapping = pytest.mark.parametrize("flags", [mmap.MAP_SHARED, mmap.MAP_PRIVATE],
                                         ids=["shared", "private"])


@pytest.fixture(scope="module")
def weights(module_rig):
    weights = write_pattern(module_rig.directory() / "weights", SIZE)
    let_age(weights)
    return weights


@pytest.fixture(scope="module")
def server(module_rig, weights):
    return module_rig.serve(f"tree={weights.parent}", f"drive={weights}")


@pytest.fixture
def mount(rig, server):
    return rig.mount(server)


def map_file(path, flags):
    with open_raw(path) as file:
        return mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ)


def far_apart():
    """Pages in no order, none of which is near enough to another to be fetched with it."""
    return random.Random(1).sample(range(77 * PAGE, HUGE, MIB), 64)


@either_mapping
def test_eight_processes_that_map_one_file_fetch_it_once(rig, mount, weights, flags):
    def load():
        return hashlib.md5(map_file(mount / "tree/weights", flags)).digest()

    with mount.counting() as growth:
        loaders = [rig.fork(load) for _ in range(8)]
        digests = {loader.result() for loader in loaders}
    assert digests == {hashlib.md5(weights.read_bytes()).digest()}
    # Faults that overtake each other can start a short second stream.
    assert SIZE <= growth["read_bytes"] <= SIZE * 1.1


def test_shards_of_one_file_are_not_fetched_into_each_other(mount):
    shard = SIZE // 4
    with mount.counting() as growth, open_raw(mount / "tree/weights") as file:
        for offset in reversed(range(0, SIZE, shard)):
            assert_pattern(read_at(file, shard, offset), "weights", shard, offset)
    assert growth["read_bytes"] <= SIZE * 1.2


@pytest.fixture(scope="module")
def huge_server(module_rig):
    """So large that a few dozen misses are no reason to fetch all of it."""
    file = sparse_file(module_rig.directory() / "weights", HUGE)
    for offset in far_apart():
        write_pattern(file, PAGE, offset)
    let_age(file)
    return module_rig.serve(f"tree={file.parent}", f"drive={file}")


@pytest.fixture
def huge_mount(rig, huge_server):
    return rig.mount(huge_server)


@either_export
@either_mapping
def test_a_random_touch_of_a_mapping_fetches_at_most_256_kib(rig, huge_mount, path, flags):
    def touch():
        mapping = map_file(huge_mount / path, flags)
        for offset in far_apart():
            assert_pattern(mapping[offset:offset + PAGE], "weights", PAGE, offset)

    with huge_mount.counting() as growth:
        rig.fork(touch).result()
    assert PAGE <= growth["read_bytes"] / len(far_apart()) <= 256 * KIB


@either_export
def test_a_random_buffered_pread_fetches_at_most_16_kib(huge_mount, path):
    with huge_mount.counting() as growth, open_raw(huge_mount / path) as file:
        for offset in far_apart():
            assert_pattern(read_at(file, PAGE, offset), "weights", PAGE, offset)
    assert PAGE <= growth["read_bytes"] / len(far_apart()) <= 16 * KIB
