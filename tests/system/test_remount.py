"""penstock remount hands a mount to the program that runs it."""

import os
import signal
import struct
from pathlib import Path

import pytest

from support.cgroups import Group, MemoryCgroup
from support.checks import assert_refused
from support.daemons import free_port
from support.data import assert_pattern, open_raw, read_at, write_pattern
from support.machine import KIB, MIB, PATIENCE
from support.processes import run
from support.readers import Reader, mapping, seeking, streaming, wait_for_progress
from support.waiting import wait_for

NOBODY = 65534


@pytest.fixture(scope="module")
def tree(module_rig):
    return write_pattern(module_rig.path / "tree/file", 4 * MIB).parent


@pytest.fixture(scope="module")
def server(module_rig, tree):
    return module_rig.serve(tree)


def assert_reads(mount):
    with open_raw(mount / "tree/file", direct=True) as file:
        assert_pattern(read_at(file, 4 * KIB), "file", 4 * KIB)


@pytest.mark.over_rdma
def test_both_processes_become_the_new_program_while_readers_go_on(rig, server):
    mount = rig.mount(server)
    readers = [Reader(rig, kind, mount / "tree/file", pause=0.002)
               for kind in (streaming, seeking, mapping)]
    wait_for_progress(readers)
    new = rig.unique_path("penstock")
    run("cp", rig.programs / "penstock", new)
    result = rig.run(new, "remount", mount.path, "-o", "threads=3,depth=5")
    assert (result.returncode, result.stderr) == (0, "")
    wait_for_progress(readers)
    assert mount.is_running() and mount.processes.keeper() == mount.process.pid
    assert {os.readlink(f"/proc/{pid}/exe") for pid in (mount.process.pid, mount.pid)} == {str(new)}
    mount.crash()
    wait_for_progress(readers)
    assert [mount.stats()[name] for name in ("threads", "depth")] == [3, 5]


@pytest.mark.host
def test_options_replace_those_of_their_name_and_leave_the_others(rig, tree):
    server = rig.serve(tree, "--listen", "127.0.0.2", "--listen", "127.0.0.3")
    mount = rig.mount(server, depth=7, rail="127.0.0.2")
    key = rig.new_key(like=rig.key).rename(rig.path / "odd, key\\")
    result = rig.run("penstock", "remount", mount.path, "-o", "rail=127.0.0.3,key=odd\\, key\\\\",
                     cwd=key.parent)
    assert result.returncode == 0, result.stderr
    mount.remount(threads=1)
    stats = mount.stats()
    assert (stats["depth"], stats["threads"], len(stats["rails"])) == (7, 1, 2)
    assert "127.0.0.3" in str(stats["rails"])


@pytest.mark.host
def test_the_old_process_serves_on_if_the_new_one_cannot(rig, server):
    mount = rig.mount(server)
    old = mount.pid
    for options, reason in [({"key": rig.new_key()}, "refused our key"),
                            ({"key": "/absent"}, "absent"),
                            ({"port": free_port()}, "cannot connect"),
                            ({"immutable": True}, "immutable cannot change"),
                            ({"uid": 5}, "uid cannot change")]:
        assert_refused(mount.try_remount(**options), 1, "cannot remount", reason)
        assert_reads(mount)
    assert mount.pid == old
    mount.crash()
    assert_reads(mount)


@pytest.mark.host
def test_options_with_which_no_process_can_start_do_not_stay(rig, server):
    mount = rig.mount(server, how={"prepare": Group(rig, "pids", {"max": 32}).enter})
    mount.may_die = True
    assert_refused(mount.try_remount(threads=32), 1, "cannot start a worker")
    assert_reads(mount)
    assert mount.stats()["threads"] == 2


@pytest.mark.host
@pytest.mark.unsanitized
def test_buffers_that_do_not_fit_twice_get_nobody_killed(rig, server):
    mount = rig.mount(server, how={"prepare": MemoryCgroup(rig, 64 * MIB).enter}, memory="36M")
    assert_refused(mount.try_remount(), 1, "MiB left", "smaller memory=")
    mount.remount(memory="4M")
    assert_reads(mount)


@pytest.mark.host
def test_remounts_take_turns_and_one_that_was_given_up_is_dropped(rig, server):
    mount = rig.mount(server, contained=False, depth=7)
    rig.defer(mount.process.send_signal, signal.SIGCONT)
    mount.process.send_signal(signal.SIGSTOP)
    callers = []
    for option in "depth=5", "threads=3", "timeout=99":
        callers.append(rig.adopt(rig.popen("penstock", "remount", mount.path, "-o", option)))
        wait_for(lambda: "poll" in Path(f"/proc/{callers[-1].pid}/stack").read_text(), "its turn")
    callers[0].kill()
    callers[0].wait()
    mount.process.send_signal(signal.SIGCONT)
    assert [caller.wait(PATIENCE) for caller in callers[1:]] == [0, 0]
    assert [mount.stats()[name] for name in ("threads", "depth")] == [3, 7]


@pytest.mark.host
def test_tables_of_another_format_are_left_alone(rig, server):
    mount = rig.mount(server)
    estate = next(link for link in mount.proc("fd").iterdir() if "estate" in os.readlink(link))
    with open(estate, "r+b", buffering=0) as file:
        file.write(struct.pack("I", 99))
    assert_refused(mount.try_remount(), 1, "format 99", "mount it again")
    assert_reads(mount)


@pytest.mark.over_rdma
@pytest.mark.one_kernel
def test_it_works_while_the_server_is_frozen(rig, tree):
    server = rig.serve(tree)
    mount = rig.mount(server)
    reader, old = Reader(rig, seeking, mount / "tree/file", pause=0.002), mount.pid
    wait_for_progress([reader])
    with server.frozen():
        mount.remount(depth=3)
        assert mount.pid != old
    wait_for_progress([reader])
    assert mount.stats()["depth"] == 3


@pytest.mark.host
@pytest.mark.parametrize("served", ["old", "new"])
def test_a_key_that_no_server_has_tried_does_not_replace_the_old_one(rig, tree, served):
    server = rig.serve(tree)
    mount, key = rig.mount(server, timeout=int(PATIENCE)), rig.new_key()
    with server.dead():
        mount.remount(key=key)
        if served == "new":
            server.key.write_text(key.read_text())
    assert_reads(mount)


@pytest.mark.host
def test_only_a_live_mount_of_ones_own_can_be_remounted(rig, server):
    mount = rig.mount(server, contained=False)
    assert_refused(rig.run("penstock", "remount", mount.path, user=NOBODY), 1, "only root")
    assert_refused(rig.run("penstock", "remount", rig.path), 1, "not a Penstock mount")
    assert_refused(rig.run("penstock", "remount", rig.path / "absent"), 1, "No such file")
    mount.kill()
    assert_refused(mount.try_remount(), 1, "no keeper", "0.1.0")


@pytest.mark.host
def test_the_helper_takes_what_mount_passes(rig, server):
    mount = rig.mount(server)
    old = mount.pid
    result = rig.run("mount.penstock", "127.0.0.1:/", mount.path, "-o", "ro,nosuid,nodev,relatime,"
                     "remount,user_id=0,group_id=0,default_permissions,allow_other,depth=9")
    assert result.returncode == 0, result.stderr
    wait_for(lambda: mount.pid != old, "the new process")
    assert mount.stats()["depth"] == 9
    mount.crash()
    assert_reads(mount)
