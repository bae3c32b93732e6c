"""Threads and spinning follow the cpuset and the CPU quota, not the machine."""

import os

import pytest

from support.cgroups import Cgroup
from support.data import open_raw, read_at, write_pattern
from support.machine import MIB, scaled
from support.speaker import server_stats

pytestmark = pytest.mark.alone  # a cgroup's weight takes the processor from all others

CPUS = sorted(os.sched_getaffinity(0))
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="one core cannot be limited further")


@pytest.fixture(scope="module")
def image(module_rig):
    return write_pattern(module_rig.path / "image", MIB)


def read_in_small_steps(mount):
    with open_raw(mount / "image", direct=True) as file:
        for step in range(scaled(2000, 100)):
            read_at(file, 4096, step * 7919 * 4096 % MIB)


@needs_two_cpus
@pytest.mark.parametrize("limit", ["cpuset", "quota"])
def test_with_one_cores_worth_of_time_there_is_one_worker_and_no_spinning(rig, image, limit):
    prepare = (Cgroup(rig, quota=1.5).enter if limit == "quota"
               else lambda: os.sched_setaffinity(0, CPUS[:1]))
    server = rig.serve(image, prepare=prepare)
    mount = rig.mount(server, how={"prepare": prepare}, threads=None)
    read_in_small_steps(mount)
    assert server_stats(server)["workers"] == mount.stats()["threads"] == 1
    assert mount.counter("polls") == 0
    if limit == "cpuset":
        for daemon in server, mount:
            # Linux 6.1 gives io_uring's own threads the whole NUMA node.
            for thread in set(daemon.threads()) - set(daemon.threads("iou-")):
                assert os.sched_getaffinity(thread) == {CPUS[0]}


@needs_two_cpus
@pytest.mark.host  # the guest is too slow for spinning to pay
def test_a_high_weight_is_no_limit(rig, image):
    group = Cgroup(rig, weight=10000)
    mount = rig.mount(rig.serve(image, prepare=group.enter), how={"prepare": group.enter})
    read_in_small_steps(mount)
    assert mount.counter("polls") > 0
