"""What a real fabric brings and Soft-RoCE alone does not. support/fabric_faults.c plays it."""

import contextlib
import json
import resource

import pytest

from support.data import assert_pattern, read_range, write_pattern
from support.machine import ADDRESSES, MIB, PATIENCE, REPOSITORY
from support.processes import run, unused_users
from support.reading import arguments
from support.waiting import wait_for

pytestmark = pytest.mark.guest


@pytest.fixture(scope="module")
def faults(module_rig):
    """Gives the environment for a program with these faults."""
    library = module_rig.path / "faults.so"
    run("cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", library,
        REPOSITORY / "tests/system/support/fabric_faults.c")
    return lambda **variables: {"LD_PRELOAD": library, **variables}


@pytest.fixture(scope="module")
def image(module_rig):
    return write_pattern(module_rig.path / "image", MIB)


def assert_reads(mount):
    assert_pattern(read_range(mount / "image", MIB, direct=True), "image", MIB)


@pytest.mark.unsanitized  # a sanitizer's library must be loaded first
def test_a_server_cannot_write_before_it_has_proved_itself(rig, faults, image):
    """Not even with the key of a buffer, as its predecessor on that address had it."""
    note = rig.path / "note"
    server = rig.serve(image)
    mount = rig.mount(server, transport="rdma", threads=1, contained=False,
                      how={"env": faults(NOTE_KEY_IN=note)})
    assert_reads(mount)

    def start_of_buffers():
        with open(mount.proc("mem"), "rb", buffering=0) as memory:
            memory.seek(int(note.read_text().split()[1]))
            return memory.read(16)

    before = start_of_buffers()
    with server.dead():
        stranger = rig.serve(image, port=server.port, key=rig.new_key(),
                             env=faults(WRITE_EARLY=note.read_text()))
        wait_for(lambda: stranger.log().count("wrote early") >= 3, "some dials")
        assert start_of_buffers() == before
        stranger.stop()
    assert_reads(mount)


@pytest.mark.unsanitized
@pytest.mark.parametrize("function", ["rdma_resolve_route", "rdma_create_event_channel"])
def test_while_librdmacm_waits_a_mount_reads_over_tcp(rig, faults, image, function):
    (stall := rig.path / "stall").touch()
    mount = rig.mount(rig.serve(image), expect="tcp", threads=1,
                      how={"env": faults(STALL=function, STALL_WHILE=stall)})
    assert_reads(mount)
    stall.unlink()
    wait_for(lambda: mount.stats()["transport"] == "rdma", "the return to RDMA")
    assert_reads(mount)
    assert "lost" not in mount.log()


def test_a_device_node_that_is_gone_does_not_stall_the_server(rig, image):
    """Where /dev/char exists, librdmacm waits 5 s for udev to bring the node."""
    server = rig.serve(image, prefix=["unshare", "--mount"])
    inside = ["nsenter", "--mount", "--target", str(server.pid)]
    run(*inside, "sh", "-c", "mount -t tmpfs none /dev && mkdir /dev/char")
    assert_reads(rig.mount(server, expect="tcp", threads=1))
    assert "/dev/infiniband/rdma_cm: No such file" in server.log()


@pytest.mark.unsanitized
def test_a_device_that_refuses_the_buffers_sends_only_its_own_clients_to_tcp(rig, faults, image):
    server = rig.serve(image, address=None, env=faults(REFUSE="rxe1"))
    assert "rxe1: cannot register" in server.log()
    for server.address, transport in zip(ADDRESSES, ["rdma", "tcp"]):
        assert_reads(rig.mount(server, expect=transport, threads=1))


def test_a_memlock_limit_that_is_enough_for_one_of_the_devices_is_enough(rig, image):
    server = rig.serve(image, address=None, memory=None, user=next(unused_users),
                       limits={resource.RLIMIT_MEMLOCK: 7 * MIB})
    server.address = ADDRESSES[1]
    assert_reads(rig.mount(server, transport="rdma", threads=1, key=rig.key))


def add_interface(rig, name, *kind, address=None):
    run("ip", "link", "add", name, "mtu", "9000", "type", *kind)
    rig.defer(run, "ip", "link", "delete", name)
    if address:
        run("ip", "address", "add", f"{address}/24", "dev", name)
        run("ip", "link", "set", name, "up")


def add_device(rig, interface):
    run("rdma", "link", "add", interface, "type", "rxe", "netdev", interface)
    rig.defer(run, "rdma", "link", "delete", interface)


def wait_until_served(server, times):
    wait_for(lambda: server.log().count("RDMA is served now") == times, "the RDMA listener")


def test_a_device_that_comes_late_is_served_and_so_is_its_successor(rig, image):
    address = "198.18.8.1"
    add_interface(rig, "late0", "dummy", address=address)
    add_interface(rig, "late1", "dummy", address="198.18.7.1")
    add_device(rig, "late1")
    server = rig.serve(image, address=address)
    assert "(TCP)" in server.log()
    run("rdma", "link", "add", "late0", "type", "rxe", "netdev", "late0")
    wait_until_served(server, 1)

    # Unlike a NIC's driver, Soft-RoCE finishes a removal only when its users have ended.
    removal = rig.spawn("rdma", "link", "delete", "late0")
    wait_for(lambda: "device is gone" in server.log(), "the news of the removal")
    run("ip", "address", "delete", f"{address}/24", "dev", "late0")
    run("ip", "address", "add", f"{address}/24", "dev", "late1")
    wait_until_served(server, 2)
    mount = rig.mount(server, transport="rdma", threads=1)
    assert_reads(mount)
    mount.unmount()
    server.stop()
    assert removal.wait(PATIENCE) == 0


@pytest.mark.parametrize("listen", [None, "198.18.6.1"])
def test_a_mount_reads_over_rdma_again_after_the_servers_adapter_is_reset(rig, image, listen):
    """The adapter comes back as another device with the same address."""
    address = "198.18.6.1"
    add_interface(rig, "old0", "dummy", address=address)
    add_interface(rig, "new0", "dummy", address="198.18.5.1")
    run("rdma", "link", "add", "old0", "type", "rxe", "netdev", "old0")
    with contextlib.ExitStack() as daemons:
        server = rig.serve(image, "--transport", "rdma", address=listen)
        daemons.callback(server.stop)
        server.address = address
        mount = rig.mount(server, transport="rdma", threads=1)
        daemons.callback(mount.unmount)
        assert_reads(mount)
        removal = rig.spawn("rdma", "link", "delete", "old0")
        wait_for(lambda: "lost" in mount.log(), "the news of the removal")
        run("ip", "address", "delete", f"{address}/24", "dev", "old0")
        run("ip", "address", "add", f"{address}/24", "dev", "new0")
        add_device(rig, "new0")
        assert_reads(mount)
        assert mount.stats()["transport"] == "rdma"
    assert removal.wait(PATIENCE) == 0


def test_the_listener_follows_a_bond_that_fails_over(rig, image):
    add_interface(rig, "pair0", "bond", "mode", "active-backup", "fail_over_mac", "active",
                  "miimon", "100", address="198.18.9.1")
    for name in "first0", "second0":
        add_interface(rig, name, "dummy")
        run("ip", "link", "set", name, "master", "pair0")
    add_device(rig, "pair0")
    server = rig.serve(image, "--transport", "rdma", address="198.18.9.1")
    run("ip", "link", "set", "pair0", "type", "bond", "active_slave", "second0")
    wait_until_served(server, 1)
    assert "failed over" in server.log()
    assert_reads(rig.mount(server, transport="rdma", threads=1))


@pytest.mark.one_kernel
@pytest.mark.unsanitized
@pytest.mark.parametrize("write, finding", [
    (1, "failed their checksum: 1"), (2, "when read by the library over RDMA")])
def test_check_finds_a_bit_that_flips_on_the_way(rig, faults, image, write, finding):
    """The first read has a checksum, and the second, as usual over RDMA, has none."""
    server = rig.serve(image, env=faults(DAMAGE_WRITE=str(write)))
    result = rig.run("penstock", "check", *arguments(rig, server, "/", depth=4), "--seconds", 0.02,
                     "--json", timeout=3 * PATIENCE)
    assert result.returncode == 4 and finding in json.loads(result.stdout)["summary"]
