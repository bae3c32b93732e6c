"""The packages under real systemd, in the guest, set up with the commands that the docs show."""

import contextlib
import json
import os
import re
from pathlib import Path

import pytest

from support.cgroups import ROOT
from support.data import assert_pattern, open_raw, read_at, read_range, write_pattern
from support.machine import ADDRESS, MIB, NVME
from support.processes import run
from support.sandbox import Sandbox, shown
from support.waiting import wait_for

pytestmark = [pytest.mark.install, pytest.mark.guest, pytest.mark.time_limit(120)]
RESTARTING = "penstock-mount@mnt-penstock-datasets"

# The guest has the host's units, which are slow to load, and needs few of them.
BARE_SYSTEM = f"""
    mkdir -p /run/units/sysinit.target.wants /run/units/multi-user.target.wants /run/generators
    cd /lib/systemd/system
    cp -P penstock* autofs.service modprobe@.service systemd-journald.s* systemd-journald-dev* \
        basic.target local-fs*.target multi-user.target remote-fs*.target network*.target \
        sysinit.target dbus.s* /run/units
    cp ../system-generators/systemd-fstab-generator /run/generators
    cd /run/units
    ln -s multi-user.target default.target
    ln -s ../remote-fs.target multi-user.target.wants
    ln -s ../systemd-journald.service ../systemd-journald-dev-log.socket ../dbus.socket \
        sysinit.target.wants
    mount --bind /run/units /lib/systemd/system
    mount --bind /run/generators /lib/systemd/system-generators
    mount -t tmpfs tmpfs /etc/systemd/system
    printf '[Journal]\\nReadKMsg=no\\n' >/etc/systemd/journald.conf
    umount /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    modprobe autofs4
    # A host that is a container may have told packages to leave services alone.
    rm -f /usr/sbin/policy-rc.d
    echo {ADDRESS} storage1 >>/etc/hosts
    echo storage1:/datasets /mnt/boot penstock _netdev,nofail >/etc/fstab
    echo storage1:/datasets /mnt/lazy penstock _netdev,x-systemd.automount >>/etc/fstab
    export container=test
"""
# With a database of its own, since the host's is slow to read here.
INSTALL = ("mkdir -p /run/dpkg; dpkg --admindir=/run/dpkg --force-depends --install "
           f"{os.environ.get('PENSTOCK_PACKAGES')}/penstock-*.deb")


@contextlib.contextmanager
def cgroup_of_its_own():
    """systemd can limit memory only where it is alone. Yields a list of who is to stay there."""
    ours = ROOT / Path("/proc/self/cgroup").read_text().strip().removeprefix("0::/")
    (ROOT / "cgroup.subtree_control").write_text("+memory")
    (ROOT / "machine").mkdir()
    (ROOT / "machine/cgroup.procs").write_text("0")
    staying = []
    yield staying
    for pid in set(map(int, (ROOT / "machine/cgroup.procs").read_text().split())) - set(staying):
        (ours / "cgroup.procs").write_text(str(pid))


@pytest.fixture(scope="module")
def machine(module_rig):
    """Boots without a server, and starts that once the mount from fstab is waiting."""
    run("sh", "-c", INSTALL)
    secret = write_pattern(Path("/srv/datasets/file"), 2 * MIB)
    os.chown(secret, 4242, 4242)
    secret.chmod(0o600)
    write_pattern(NVME[0], MIB, label="drive")
    Path("/etc/penstock/penstockd.conf").write_text(f"""
        [server]
        memory = 16M
        [export drive]
        path = {NVME[0]}
    """)
    run("penstock", "keygen", "/etc/penstock/key")
    with cgroup_of_its_own() as staying:
        machine = Sandbox(module_rig, BARE_SYSTEM, "/lib/systemd/systemd --show-status=no",
                          ["--cgroup"])
        staying.append(machine.pid)
    machine.wait_until("journalctl --unit mnt-boot.mount | grep 'waiting up to'", timeout=60)
    machine.run(shown("deployment.md", "The server"))
    return machine


@pytest.fixture(autouse=True)
def journal_on_failure(request, machine):
    failures = request.session.testsfailed
    yield
    if request.session.testsfailed > failures:
        print(machine.run("journalctl --lines=40 --output=short-monotonic"))


def show(machine, unit, name):
    return machine.run(f"systemctl show --value --property {name} {unit}")


def assert_reads(folder):
    assert_pattern(read_range(folder / "file", MIB), "file", MIB)


def test_a_mount_at_boot_waits_for_its_server_and_takes_rdma(machine):
    wait_for(lambda: (machine / "mnt/boot/file").exists(), "the mount")
    assert_reads(machine / "mnt/boot")
    assert re.search(r'"transport": *"rdma"', machine.run("penstock stats --json /mnt/boot"))


def test_the_server_reads_its_drives_without_root_and_is_confined(machine):
    process = machine / f"proc/{show(machine, 'penstockd', 'MainPID')}"
    status = dict(re.findall(r"(\w+):\s*(\S+)", (process / "status").read_text()))
    read_search, lease = 1 << 2, 1 << 28
    assert status["Uid"] != "0" and int(status["CapEff"], 16) == read_search | lease
    assert status["Seccomp"] == "2"
    assert re.search("locked memory +unlimited", (process / "limits").read_text())
    machine.run("penstock cat storage1:/drive --length 1M -o transport=rdma,depth=2 >/run/drive")
    assert_pattern((machine / "run/drive").read_bytes(), "drive", MIB)
    machine.run("systemd-analyze security --threshold=30 penstockd")


def test_a_reload_brings_a_teams_key(machine):
    (machine / "srv/team").mkdir()
    machine.run(shown("security.md", "Keys"))
    machine.wait_until("test $(penstock ls storage1:/ -o key=/etc/penstock/team.key) = team")


def test_fstab_automount_and_autofs(machine):
    machine.run(shown("deployment.md", "At boot") + shown("deployment.md", "autofs"))
    for folder in "mnt/datasets", "mnt/lazy", "penstock/storage1/datasets":
        assert machine.run(f"cmp -n 4096 /{folder}/file /srv/datasets/file && echo same") == "same"
    machine.run("systemctl stop autofs mnt-lazy.mount; umount /mnt/datasets")


def test_a_dead_mount_is_made_again_and_an_upgrade_hands_it_over(machine):
    folder = machine / "mnt/penstock/datasets"
    machine.run(shown("deployment.md", "Restarted after a crash"))
    assert_reads(folder)
    machine.run(f"systemctl kill --signal=KILL {RESTARTING}")
    wait_for(lambda: os.path.exists(folder / "file"), "the next mount")
    machine.wait_until(f"systemctl is-active {RESTARTING}")

    def serving():
        return json.loads(machine.run("penstock stats --json /mnt/penstock/datasets"))["pid"]

    client, server = serving(), show(machine, "penstockd", "MainPID")
    with open_raw(folder / "file", direct=True) as file:
        machine.run(INSTALL)
        assert_pattern(read_at(file, 4096, MIB), "file", 4096, MIB)
        assert serving() != client
        machine.run(f"kill -KILL $(ps -o ppid= {serving()})")
        machine.run("mount -o remount,depth=3 /mnt/penstock/datasets")
        assert_pattern(read_at(file, 4096), "file", 4096)
    assert show(machine, RESTARTING, "NRestarts") == "1"
    assert show(machine, "penstockd", "MainPID") not in (server, "0")
    machine.wait_until("journalctl _TRANSPORT=syslog | grep 'takes /mnt/penstock/datasets over'")
    machine.run(f"systemctl stop {RESTARTING}")
    assert not os.listdir(folder)


def test_a_mount_outlives_the_job_that_made_it_and_keeps_its_memory_limit(machine):
    machine.run("""
        mkdir /mnt/job
        systemd-run --wait --property MemoryMax=300M sh -c \
            'mount -t penstock storage1:/datasets /mnt/job -o memory=16M; true'""")
    assert_reads(machine / "mnt/job")
    assert machine.run("cat /sys/fs/cgroup/*/penstock-*.scope/memory.max") == str(300 * MIB)
    machine.run("mount -o remount /mnt/job; umount /mnt/job")


def test_the_watchdog_spares_a_live_server_and_replaces_a_hung_one(machine):
    machine.run("""
        mkdir /run/systemd/system/penstockd.service.d
        printf '[Service]\\nWatchdogSec=2\\nWatchdogSignal=KILL\\nRestartSec=0\\n' \
            >/run/systemd/system/penstockd.service.d/hasty.conf
        rm /etc/penstock/key
        systemctl daemon-reload
        systemctl restart penstockd""")
    server = show(machine, "penstockd", "MainPID")
    machine.run(f"sleep 3; kill -STOP {server}")
    machine.wait_until("systemctl show --property NRestarts penstockd | grep =1")
    machine.wait_until("penstock ls storage1:/")


def test_the_server_starts_after_rdma_hardware_that_is_slow_to_come(machine):
    """On a host, udev pulls in rdma-core's target of this name when it finds an adapter."""
    machine.run("""
        systemctl stop penstockd
        ip link add slow0 up type dummy
        ip address add 198.18.4.1/24 dev slow0
        cd /run/systemd/system
        rm -rf penstockd.service.d
        printf '[Unit]\\nRequires=adapter.service\\nAfter=adapter.service\\n' >rdma-hw.target
        printf '[Service]\\nType=oneshot\\nExecStart=sleep 4\\nExecStart=%s\\n' \
            'rdma link add slow0 type rxe netdev slow0' >adapter.service
        sed -i '/memory =/a listen = 198.18.4.1' /etc/penstock/penstockd.conf
        systemctl daemon-reload
        systemctl start --no-block rdma-hw.target
        systemctl start penstockd""")
    machine.wait_until("journalctl --unit penstockd | grep 'on 198.18.4.1:7440 (RDMA and TCP)'")
    machine.run("penstock ls 198.18.4.1:/ -o transport=rdma,depth=2")
