"""Bits that flip on the way are caught, counted, logged and fetched again."""

import errno
import os
import struct

import pytest

from support.checks import fails_with
from support.data import assert_pattern, open_raw, pattern, read_at, read_range, write_pattern
from support.machine import KIB, MIB, scaled

pytestmark = pytest.mark.one_kernel

SIZE = 4 * MIB
SMALL_SIZE = 12345
FOR_EVER = 10 ** 9


def marker(label, offset):
    return pattern(label, 16, offset)


@pytest.fixture(scope="module")
def exports(module_rig):
    tree = module_rig.path / "tree"
    write_pattern(tree / str(SMALL_SIZE), SMALL_SIZE)
    return write_pattern(module_rig.path / "image", SIZE), tree


@pytest.fixture
def proxy(rig, exports):
    proxy = rig.proxy()
    rig.serve(*exports, "--memory", "16M", behind=proxy)
    return proxy


def test_without_checksums_a_flipped_bit_reaches_the_reader(rig, proxy):
    mount = rig.mount(proxy, checksum="off")
    proxy.to_client.flip(marker("image", MIB))
    assert read_range(mount / "image", 4096, MIB, direct=True) != pattern("image", 4096, MIB)


@pytest.mark.parametrize("name, size, offset", [
    ("image", SIZE, 3 * MIB), (f"tree/{SMALL_SIZE}", SMALL_SIZE, 512)], ids=["read", "open"])
def test_damaged_data_is_read_again(rig, proxy, name, size, offset):
    mount = rig.mount(proxy)
    label = os.path.basename(name)
    proxy.to_client.flip(marker(label, offset), times=3)
    assert_pattern((mount / name).read_bytes(), label, size)
    assert mount.counter("checksum_errors") == proxy.to_client.flips == 3
    assert (mount.counter("errors"), mount.counter("reconnects")) == (0, 0)
    assert mount.log().count("checksum") == 1


def test_damage_that_lasts_is_eio_for_the_reads_that_it_hits(rig, proxy):
    mount = rig.mount(proxy)
    bad = 2 * MIB + 128 * KIB
    proxy.to_client.flip(marker("image", bad), times=FOR_EVER)
    with fails_with(errno.EIO):
        read_range(mount / "image", 4096, bad)
    with open(mount / "image", "rb", buffering=0) as file:
        for offset in range(0, bad, 64 * KIB):
            assert_pattern(file.read(64 * KIB), "image", 64 * KIB, offset)
    proxy.to_client.flip(b"", times=0)
    assert_pattern((mount / "image").read_bytes(), "image", SIZE)


def test_damaged_names_attributes_and_requests_are_never_believed(rig, proxy):
    mount = rig.mount(proxy, attr_timeout=0)
    path = mount / f"tree/{SMALL_SIZE}"
    proxy.to_client.flip(struct.pack("<Q", SMALL_SIZE))
    assert path.stat().st_size == SMALL_SIZE
    proxy.to_client.flip(path.name.encode())
    assert path.name in os.listdir(path.parent)
    proxy.to_server.flip(path.name.encode())
    assert path.stat().st_size == SMALL_SIZE
    assert (proxy.to_client.flips, proxy.to_server.flips) == (2, 1)
    assert mount.counter("checksum_errors") == 2
    assert "checksum" in proxy.server.log()


def test_a_read_that_one_rail_damages_takes_another_and_the_log_names_it(rig, proxy):
    server = proxy.server
    rail = f"{proxy.address}:{proxy.port}"
    mount = rig.mount(server, transport="tcp", rail=rail, threads=1)
    # Every sector of the pattern but its first word is made of the same filler.
    proxy.to_client.flip(pattern("image", 16, 64), times=FOR_EVER)
    for _ in range(scaled(10, 2)):
        assert_pattern(read_range(mount / "image", SIZE, direct=True), "image", SIZE)
    assert proxy.to_client.flips > 0
    assert mount.counter("errors") == 0
    assert f"{rail}: data failed its checksum" in mount.log()


@pytest.mark.parametrize("sizes", [(24,), (24, 4096)], ids=["message", "payload"])
def test_a_damaged_frame_costs_a_reconnect_and_no_read(rig, proxy, sizes):
    """No checksum covers the two sizes that start a TCP frame. Here they are a READ's reply's."""
    mount = rig.mount(proxy, threads=1)
    with open_raw(mount / "image", direct=True) as file:
        proxy.to_client.flip(struct.pack(f"<{len(sizes)}I", *sizes)[:-2])
        assert_pattern(read_at(file, 4096, MIB), "image", 4096, MIB)
    assert (proxy.to_client.flips, mount.counter("reconnects")) == (1, 1)
