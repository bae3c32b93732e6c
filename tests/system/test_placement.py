"""Where workers and their buffers are, in the guest with four NUMA nodes and udev."""

import os
import re
import resource
from pathlib import Path

import pytest

from support.data import assert_pattern, read_range, write_pattern
from support.machine import ADDRESSES, MIB, NVME
from support.processes import run, unused_users
from support.waiting import wait_for

pytestmark = [pytest.mark.numa, pytest.mark.guest]
SLOW, FAST = ADDRESSES
SLOW_NODE, FAST_NODE = 1, 3
PEER = {"prefix": ["nsenter", "--net=/run/netns/peer"]}
SIZE = 2 * MIB


@pytest.fixture(scope="module")
def image(module_rig):
    return write_pattern(module_rig.path / "image", SIZE)


def serve(rig, *arguments, address=None, **how):
    return rig.serve(*arguments, "--workers", 2, address=address, memory="8M", **how)


def mount_and_read(rig, server, address, **options):
    server.address = address
    mount = rig.mount(server, memory="4M", **options)
    assert_pattern(read_range(mount / "image", SIZE, direct=True), "image", SIZE)
    return mount


def thread_nodes(server):
    threads = server.threads("worker") + server.threads("stand-in")
    return {cpu // 2 for thread in threads for cpu in os.sched_getaffinity(thread)}


def buffer_nodes(server):
    """Of the pages that the rings read into."""
    mappings = {int(line.split()[0], 16): line
                for line in server.proc("numa_maps").read_text().splitlines()}
    return {int(node) for address, _ in server.ring_buffers() for node in re.findall(
        r" N(\d+)=", mappings[max(start for start in mappings if start <= address)])}


def nodes(server):
    return thread_nodes(server), buffer_nodes(server)


def registered_with(server):
    domains = run("rdma", "resource", "show", "pd")
    return set(re.findall(rf"dev (\w+) .* pid {server.pid} ", domains))


def test_workers_follow_their_clients_over_rdma_and_over_tcp(rig, image):
    server = serve(rig, image)
    assert nodes(server) == ({FAST_NODE}, {FAST_NODE})
    idle = len(os.listdir(server.proc("fd")))

    mount = mount_and_read(rig, server, SLOW, transport="rdma")
    wait_for(lambda: nodes(server) == ({SLOW_NODE}, {SLOW_NODE}), "the move to the slow NIC")
    mount.unmount()
    # The one that is left is the image's.
    wait_for(lambda: len(os.listdir(server.proc("fd"))) <= idle + 1, "the connections to end")

    mount_and_read(rig, server, FAST, transport="tcp", how=PEER)
    wait_for(lambda: nodes(server) == ({FAST_NODE}, {FAST_NODE}), "the move to the fast NIC")
    assert "without its buffers" not in server.log()


def test_a_nic_that_is_not_listened_on_gets_no_worker_and_no_buffers(rig, image):
    server = serve(rig, image, address=SLOW)
    assert nodes(server) == ({SLOW_NODE}, {SLOW_NODE})
    assert registered_with(server) == {"rxe0"}


def test_workers_keep_the_cores_that_they_were_given(rig, image):
    server = serve(rig, image, "--cpus", "4,5")
    mount_and_read(rig, server, SLOW, transport="tcp", how=PEER)
    assert nodes(server) == ({2}, {2})


def test_a_worker_without_room_for_new_buffers_serves_from_its_old_ones(rig, image):
    server = serve(rig, image, "--transport", "tcp", user=next(unused_users),
                   limits={resource.RLIMIT_MEMLOCK: 10 * MIB})
    mount_and_read(rig, server, SLOW, transport="tcp", how=PEER, key=rig.key)
    wait_for(lambda: server.log().count("without its buffers") == 2, "both moves")
    assert nodes(server) == ({SLOW_NODE}, {FAST_NODE})


def test_a_user_serves_a_drive_by_its_udev_name_on_a_device_that_udev_adds_later(rig):
    address, user = "198.18.8.1", next(unused_users)
    write_pattern(NVME[0], SIZE, label="image")
    run("udevadm", "settle")
    name = next(Path("/dev/disk/by-id").glob("nvme-QEMU*_drive0"))
    os.chown(name, user, -1)
    rig.defer(os.chown, name, 0, -1)
    run("ip", "link", "add", "late0", "up", "mtu", "9000", "type", "dummy")
    rig.defer(run, "ip", "link", "delete", "late0")
    run("ip", "address", "add", f"{address}/24", "dev", "late0")
    rig.defer(run, "rdma", "link", "delete", "late0")
    server = serve(rig, f"image={name}", user=user, limits={resource.RLIMIT_MEMLOCK: 64 * MIB})
    run("rdma", "link", "add", "late0", "type", "rxe", "netdev", "late0")
    mount_and_read(rig, server, address, transport="rdma", key=rig.key)
    assert "late0" in registered_with(server)


def test_a_nic_that_is_down_gets_no_worker_and_no_buffers(rig, image):
    run("ip", "link", "set", "nic1", "down")
    rig.defer(run, "ip", "link", "set", "nic1", "up")
    server = serve(rig, image)
    assert nodes(server) == ({SLOW_NODE}, {SLOW_NODE})
    assert registered_with(server) == {"rxe0"}
