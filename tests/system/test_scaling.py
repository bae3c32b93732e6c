"""What a mount does with many workers, and on a fast NIC, which is made up."""

import contextlib
import errno
import os
import socket
from pathlib import Path

import pytest
import seccomp

from support import namespaces
from support.daemons import unmount
from support.data import assert_pattern, read_range, write_pattern
from support.machine import GIB, KIB, MIB, scaled

SIZE = scaled(32, 8) * MIB
FUSE_DEV_IOC_CLONE = 0x8004e500

pytestmark = pytest.mark.over_rdma


@pytest.fixture(scope="module")
def server(module_rig):
    return module_rig.serve(write_pattern(module_rig.path / "image", SIZE))


@contextlib.contextmanager
def covered(rig, path, files):
    """In the body, this run sees a folder with only these files at `path`."""
    folder = rig.directory("cover")
    for name, value in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{value}\n")
    namespaces.mount(folder, path, namespaces.MS_BIND)
    try:
        yield
    finally:
        unmount(path)


def fast_nics(rig, gbits):
    facts = {"operstate": "up", "speed": 1000 * gbits, "device/numa_node": 0}
    return covered(rig, "/sys/class/net", {f"{nic}/{name}": value for name, value in facts.items()
                                           for _, nic in socket.if_nameindex()})


def choices(mount):
    stats = mount.stats()
    return [stats[name] for name in ("rail_bandwidth", "depth", "memory", "threads_per_stream")]


def test_a_fast_nic_gets_a_larger_mount_beside_it_and_more_connections_for_a_stream(rig, server):
    with fast_nics(rig, 200):
        mount = rig.mount(server, memory=None, threads=2, readahead="16M")
    assert choices(mount) == [25_000_000_000, 96, 192 * MIB, 2]
    stats = mount.stats()
    assert stats["numa_node_mask"] == 1
    near = {core for core in os.sched_getaffinity(0)
            if Path(f"/sys/devices/system/node/node0/cpu{core}").exists()}
    if len(near) >= 2:
        assert stats["thread_cores"] == len(near)
        assert [os.sched_getaffinity(worker) for worker in mount.threads("worker-")] == [near] * 2
    assert_pattern((mount / "image").read_bytes(), "image", SIZE)
    assert mount.counter("handed_reads") > 0


def test_on_a_slow_nic_a_stream_is_not_handed_round(rig, server):
    with fast_nics(rig, 25):
        mount = rig.mount(server, memory=None, threads=2, readahead="16M")
    assert choices(mount) == [0, 64, 128 * MIB, 1]
    assert_pattern((mount / "image").read_bytes(), "image", SIZE)
    assert mount.counter("handed_reads") == 0


def test_a_cgroups_memory_limit_holds_the_mount_back(rig, server):
    limits = {"memory.max": GIB, "memory/memory.limit_in_bytes": GIB}
    with fast_nics(rig, 200), covered(rig, "/sys/fs/cgroup", limits):
        mount = rig.mount(server, memory=None, threads=2)
    assert choices(mount) == [25_000_000_000, 64, 128 * MIB, 2]
    assert "held back by the size of the memory" in mount.log()


def forbid_cloning():
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    rules.add_rule(seccomp.ERRNO(errno.EPERM), "ioctl",
                   seccomp.Arg(1, seccomp.MASKED_EQ, 0xffffffff, FUSE_DEV_IOC_CLONE))
    rules.load()


@pytest.mark.parametrize("how, count", [({}, 3), ({"prepare": forbid_cloning}, 1)],
                         ids=["cloned", "shared"])
def test_each_worker_has_its_own_descriptor_where_it_can(rig, server, how, count):
    mount = rig.mount(server, threads=3, how=how)
    devices = [each for each in mount.proc("fd").iterdir() if each.resolve() == Path("/dev/fuse")]
    assert len(devices) == mount.stats()["fuse_descriptors"] == count

    def read_all(step):
        return b"".join(read_range(mount / "image", step, offset)
                        for offset in range(0, 2 * MIB, step))

    readers = [rig.fork(read_all, step) for step in [64 * KIB, 256 * KIB, MIB] * 2]
    for reader in readers:
        assert_pattern(reader.result(), "image", 2 * MIB)
    mount.stop()
