"""penstock doctor: on this machine as it is, and on made-up hardware in a mount namespace."""

import errno
import os
import re
import resource
import shlex
import socket
import threading
from collections import namedtuple
from pathlib import Path

import pytest
import seccomp

from support.checks import assert_refused
from support.daemons import free_port, libc
from support.data import write_pattern
from support.machine import ADDRESS, IN_GUEST, KIB, MIB, NVME
from support.processes import run
from support.wire import Peer, versions

CLONE_NEWNS, MS_BIND, MS_REC, MS_PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000

Finding = namedtuple("Finding", "verdict topic text fix")


def doctor(rig, *arguments, **how):
    """The findings. Each that is not ok must come with a fix that the shell can parse."""
    result = rig.run("penstock", "doctor", *arguments, **how)
    findings = [Finding(*match) for match in re.findall(
        r"^(ok|WARN|FAIL) +(\S+(?: \S+)?)  +(.*)(?:\n +fix:  (.*))?", result.stdout, re.M)]
    assert findings, result.stderr
    assert result.returncode == any(each.verdict == "FAIL" for each in findings), result.stderr
    for each in findings:
        assert bool(shlex.split(each.fix, comments=True)) == (each.verdict != "ok"), each
    return findings


def about(topic, findings, verdicts=("WARN", "FAIL")):
    return [each for each in findings if each.topic == topic and each.verdict in verdicts]


def assert_finds(findings, topic, text, fix):
    __tracebackhide__ = True
    found = about(topic, findings)
    assert any(re.search(text, each.text) and re.search(fix, each.fix) for each in found), found


def covering(trees):
    """For `prepare`: a private mount namespace, where each path shows the given folder."""
    def enter():
        assert not libc.unshare(CLONE_NEWNS)
        assert not libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None)
        for path, tree in trees.items():
            assert not libc.mount(os.fsencode(tree), os.fsencode(path), None, MS_BIND, None)
    return enter


BRIDGE = "devices/pci0000:00/0000:00:01.0"
NIC, PORT = "class/infiniband/mlx5_0/device", "class/infiniband/mlx5_0/ports/1"
DRIVE, QUEUE = "class/nvme/nvme0/device", "block/nvme0n1/queue"
OWN_CORE = min(os.sched_getaffinity(0))
HEALTHY = {
    **{f"{function}/{name}": value for function in (BRIDGE, NIC, DRIVE) for name, value in {
        "current_link_speed": "16.0 GT/s PCIe", "max_link_speed": "16.0 GT/s PCIe",
        "current_link_width": 16, "max_link_width": 16, "numa_node": 0,
        "iommu_group/type": "identity"}.items()},
    f"{PORT}/state": "4: ACTIVE", f"{PORT}/link_layer": "Ethernet", f"{PORT}/rate": "100 Gb/sec",
    f"{PORT}/gid_attrs/ndevs/0": "eth7", f"{PORT}/gid_attrs/types/0": "IB/RoCE v1",
    f"{PORT}/gid_attrs/types/1": "RoCE v2", "class/net/eth7/mtu": 9000,
    f"{QUEUE}/max_sectors_kb": 1280, f"{QUEUE}/max_hw_sectors_kb": 2048,
    f"{QUEUE}/scheduler": "[none] mq-deadline",
    f"devices/system/node/node0/cpu{OWN_CORE}": "", "devices/system/node/node0/cpulist": OWN_CORE,
    "devices/system/node/node1/cpulist": "900-903",
    "kernel/mm/transparent_hugepage/enabled": "always [madvise] never",
    "fs/cgroup/cpu.weight": 100, "fs/cgroup/cpu.max": "max 100000",
}
ROCE_MODE = "kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_mode"
NO_TRANSPARENT_PAGES = {"kernel/mm/transparent_hugepage/enabled": "always madvise [never]"}
LARGE_BASE_PAGES = {"kernel/mm/transparent_hugepage/hpage_pmd_size": 512 * MIB}
PAGES_OF_2_MIB = "kernel/mm/transparent_hugepage/hugepages-2048kB/enabled"


def on_made_up_machine(rig, changes, **how):
    """All findings but those on opening the NIC, which no made-up one allows."""
    tree = rig.directory("sys")
    for index, link in enumerate([tree / NIC, tree / DRIVE]):
        (function := tree / BRIDGE / f"0000:01:00.{index}").mkdir(parents=True)
        link.parent.mkdir(parents=True)
        link.symlink_to(os.path.relpath(function, link.parent))
    for name, value in {**HEALTHY, **changes}.items():
        if value is not None:
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).write_text(f"{value}\n")
    findings = doctor(rig, "-o", "memory=2M", prepare=covering({"/sys": tree}), **how)
    return [each for each in findings if each.topic != "rdma"]


@pytest.mark.host
@pytest.mark.parametrize("changes", [
    {}, {ROCE_MODE: "RoCE v2"}, {f"{QUEUE}/max_sectors_kb": 128, f"{QUEUE}/max_hw_sectors_kb": 128},
    {**LARGE_BASE_PAGES, PAGES_OF_2_MIB: "always [inherit] madvise never"},
    {**NO_TRANSPARENT_PAGES, "kernel/mm/hugepages/hugepages-2048kB/free_hugepages": 1}])
def test_a_healthy_machine(rig, changes):
    findings = on_made_up_machine(rig, changes)
    assert [each for each in findings if each.verdict != "ok"] == []
    assert {each.topic for each in findings} == {
        "port", "mtu", "roce", "pcie", "iommu", "numa", "drive", "memlock", "huge pages",
        "io_uring", "fuse", "cgroup"}


@pytest.mark.host
@pytest.mark.parametrize("topic, changes, text, fix", [
    ("port", {f"{PORT}/state": "1: DOWN"}, "mlx5_0/1.*DOWN", "^ip link set dev eth7 up"),
    ("port", {f"{PORT}/state": "1: DOWN", f"{PORT}/gid_attrs/ndevs/0": None,
              f"{NIC}/net/a;b'c/mtu": 1}, "DOWN", re.escape(r"dev 'a;b'\''c' up")),
    ("port", {f"{PORT}/state": "2: INIT", f"{PORT}/link_layer": "InfiniBand"}, "INIT", "opensm"),
    ("mtu", {"class/net/eth7/mtu": 1500}, "1500", "^ip link set dev eth7 mtu 9000"),
    ("roce", {ROCE_MODE: "IB/RoCE v1"}, "v1", f"^echo 'RoCE v2' > /sys/{ROCE_MODE}$"),
    ("roce", {f"{PORT}/gid_attrs/types/1": None}, "no RoCE v2", "eth7"),
    ("pcie", {f"{NIC}/current_link_width": 8}, "mlx5_0.*x8.*x16", "^setpci -s 0000:00:01.0 "),
    ("pcie", {f"{DRIVE}/current_link_speed": "2.5 GT/s", f"{BRIDGE}/max_link_speed": "2.5 GT/s"},
     "nvme0.*2.5 GT/s.*16 GT/s", "move the card"),
    ("iommu", {f"{DRIVE}/iommu_group/type": "DMA-FQ"}, "1 of 2.*nvme0", "iommu.passthrough=1"),
    ("numa", {f"{DRIVE}/numa_node": 1}, "nvme0 is on node 1", "to node 0"),
    ("numa", {f"{DRIVE}/numa_node": 1, f"{NIC}/numa_node": 1}, "no core", "^taskset -c 900-903"),
    ("drive", {f"{QUEUE}/max_sectors_kb": 64}, "64 KiB", f"^echo 1024 > /sys/{QUEUE}/max_sec"),
    ("drive", {f"{QUEUE}/scheduler": "none [bfq]"}, "bfq", f"^echo none > /sys/{QUEUE}/sched"),
    ("huge pages", NO_TRANSPARENT_PAGES, "off", "^echo madvise > "),
    ("huge pages", LARGE_BASE_PAGES, "2 MiB", "^echo 1 > .*hugepages-2048kB/nr_hugepages$"),
    ("huge pages", {**LARGE_BASE_PAGES, PAGES_OF_2_MIB: "always inherit madvise [never]"},
     "2 MiB", f"^echo madvise > /sys/{PAGES_OF_2_MIB}$"),
    ("cgroup", {"fs/cgroup/cpu.weight": 5000}, "5000", "^echo 100 > /sys/fs/cgroup/cpu.weight"),
    ("cgroup", {"fs/cgroup/cpu.weight": 1}, "neighbour", "^echo 100 > "),
    ("cgroup", {"fs/cgroup/cpu.max": "50000 100000"}, "0.5 cores", "^echo max > .*cpu.max"),
])
def test_one_fault_gives_one_finding(rig, topic, changes, text, fix):
    findings = on_made_up_machine(rig, changes)
    assert_finds(findings, topic, text, fix)
    assert sum(each.verdict != "ok" for each in findings) == 1


@pytest.mark.host
def test_hardware_iwarp_needs_its_port_mapper(rig):
    """In a PID namespace, which shows no iwpmd but ours."""
    hardware = {"class/infiniband/mlx5_0/node_type": "4: RNIC"}
    software = {**hardware, "class/infiniband/mlx5_0/node_desc": "Software iWARP stack"}
    assert_finds(on_made_up_machine(rig, hardware, contained=True),
                 "iwarp", "mlx5_0.*collide", "^systemctl start iwpmd")
    assert not about("iwarp", on_made_up_machine(rig, software, contained=True))
    beside_mapper = ["sh", "-c", 'printf iwpmd > /proc/self/comm; "$@"; exit $?', "sh"]
    findings = on_made_up_machine(rig, hardware, contained=True, prefix=beside_mapper)
    assert about("iwarp", findings, ["ok"]) and not about("iwarp", findings)


@pytest.fixture(scope="module")
def server(module_rig):
    return module_rig.serve(write_pattern(module_rig.path / "image", KIB), "--memory", "4M")


@pytest.mark.host
def test_a_confined_process(rig, server):
    hide_devices = covering({"/dev": rig.directory()})

    def confine():
        hide_devices()
        rules = seccomp.SyscallFilter(seccomp.ALLOW)
        rules.add_rule(seccomp.ERRNO(errno.EPERM), "io_uring_setup")
        rules.load()

    findings = doctor(rig, prepare=confine, user=4242, limits={resource.RLIMIT_MEMLOCK: 8 * MIB})
    assert_finds(findings, "io_uring", "forbidden", "seccomp")
    assert_finds(findings, "memlock", "8192 KiB", "memlock unlimited")
    assert_finds(findings, "fuse", "No such file", "^modprobe fuse")
    assert_finds(findings, "rdma", "no RDMA device", "^modprobe")
    assert not about("io_uring", doctor(rig, *rig.client_arguments(server), prepare=confine))


def test_the_way_to_a_server(rig, server):
    findings = doctor(rig, *rig.client_arguments(server))
    for topic in "server", "key", "version":
        assert about(topic, findings, ["ok"]) and not about(topic, findings)
    if IN_GUEST:
        assert "over RDMA" in about("transport", findings, ["ok"])[0].text
        server = rig.serve(write_pattern(rig.path / "image", KIB), "--transport", "tcp",
                           "--memory", "4M")
        findings = doctor(rig, *rig.client_arguments(server))
    assert_finds(findings, "transport", "over TCP: .*RDMA", "doctor")
    assert_finds(doctor(rig, *rig.client_arguments(server, key=rig.new_key())),
                 "key", "refused", f"^ssh -- {ADDRESS} .*install -D -m 600")


def test_a_server_without_privileges(rig, server):
    findings = doctor(rig, *rig.client_arguments(server))
    assert about("leases", findings, ["ok"]) and about("xattrs", findings, ["ok"])

    humble = rig.serve(rig.directory(), "--memory", "4M", user=4242)
    findings = doctor(rig, *rig.client_arguments(humble, key=rig.key))
    assert_finds(findings, "leases", "middle of a write", "add CAP_LEASE")
    assert_finds(findings, "xattrs", "overlay.*deleted files", "add CAP_SYS_ADMIN")


@pytest.mark.host
def test_what_else_may_be_in_the_way(rig, server):
    def asking(path="/", to=server, **options):
        return doctor(rig, *rig.client_arguments(to, path, **options))

    assert not about("transport", asking(transport="tcp"))
    assert about("rdma", asking(transport="rdma"), ["FAIL"])
    assert_finds(asking(port=free_port()), "server", "refused", f"^ping -c 1 -- {ADDRESS} ")
    assert_finds(asking(rail=f"{ADDRESS}:{free_port()}"), "transport", "rail", "^ping")
    assert_finds(asking("/absent"), "server", "no such export", "journalctl")
    assert_finds(asking(key=rig.path / "it is absent"), "key", "cannot read", "/it is absent'$")
    assert_refused(rig.run("penstock", "doctor", "host"), 2, "HOST:/")

    proxy = rig.proxy()
    proxy.server = server
    assert_finds(asking(to=proxy), "server", "does not own", f"--alias {ADDRESS}:{proxy.port}")

    (key := rig.new_key(like=server.key)).chmod(0o644)
    run("sh", "-c", about("key", asking(key=key))[0].fix)
    assert not about("key", asking(key=key))


@pytest.mark.host
def test_a_server_from_the_future(rig, server):
    def greet():
        with Peer(listener.accept()[0]) as peer:
            peer.receive()
            peer.send(versions(90, 91) + bytes(52))
            peer.receive()

    with socket.create_server((ADDRESS, 0)) as listener:
        threading.Thread(target=greet, daemon=True).start()
        findings = doctor(rig, *rig.client_arguments(server, port=listener.getsockname()[1]))
    assert_finds(findings, "version", "90 to 91", "upgrade")


@pytest.mark.guest
def test_the_fixes_fix_real_devices(rig):
    # Devices of its own, since one that has been down may never connect again.
    first, second = "doctor0", "doctor1"
    for number, name in enumerate([first, second]):
        run("ip", "link", "add", name, "mtu", "9000", "up", "type", "dummy")
        rig.defer(run, "ip", "link", "delete", name)
        run("ip", "address", "add", f"198.18.{number}.1/24", "dev", name)
        run("rdma", "link", "add", name, "type", "rxe", "netdev", name)
        rig.defer(run, "rdma", "link", "delete", name)
    limit = Path("/sys/block", Path(NVME[0]).resolve().name, "queue/max_sectors_kb")
    rig.defer(limit.write_text, limit.read_text())
    limit.write_text("16")
    run("ip", "link", "set", first, "mtu", "1500")
    run("ip", "link", "set", second, "down")

    findings = doctor(rig)
    for topic in "mtu", "port", "drive":
        (found,) = about(topic, findings)
        run("sh", "-c", found.fix)
    findings = doctor(rig)
    for topic, count in {"rdma": 4, "port": 4, "mtu": 4, "roce": 4, "drive": 8}.items():
        assert len(about(topic, findings, ["ok"])) == count and not about(topic, findings), findings
