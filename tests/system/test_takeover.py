"""A mount outlives its serving process and its keeper."""

import errno
import fcntl
import os
import resource
import signal
import subprocess
import sys

import pytest

from support.cgroups import Group
from support.checks import fails_with
from support.daemons import MNT_DETACH, MountProcesses, mount_entry, unmount
from support.data import assert_pattern, let_age, open_raw, read_at, read_range, write_pattern
from support.machine import KIB, MIB
from support.processes import run
from support.readers import Reader, browsing, mapping, seeking, streaming, wait_for_progress
from support.waiting import wait_for

NOBODY = 65534
NAMES = 3000
REPORT_IOCTL = 0xe000b974


@pytest.fixture(scope="module")
def tree(module_rig):
    tree = module_rig.directory("tree")
    for name in "streamed", "mapped", "file":
        write_pattern(tree / name, 4 * MIB)
    for length in range(1000, 200 * KIB, 20 * KIB):
        write_pattern(tree / "small" / str(length), length)
    return tree


@pytest.fixture(scope="module")
def server(module_rig, tree):
    return module_rig.serve(f"tree={tree}")


def start_readers(rig, folder):
    readers = [Reader(rig, kind, folder / name, pause=0.002) for kind, name in [
        (streaming, "streamed"), (seeking, "file"), (mapping, "mapped"), (browsing, "small")]]
    wait_for_progress(readers)
    return readers


def is_waiting(child):
    return "fuse_" in child.proc("stack").read_text()


@pytest.mark.over_rdma
def test_readers_outlive_either_process_in_any_order(rig, server):
    mount = rig.mount(server, "/tree", contained=False)
    readers = start_readers(rig, mount.path)
    for fault in mount.crash, mount.kill_keeper, mount.crash:
        fault()
        wait_for_progress(readers)
    for reader in readers:
        reader.finish()
    wait_for(lambda: mount.stats()["buffers_in_use"] == 0, "all buffers to come back")
    os.kill(mount.processes.keeper(), signal.SIGTERM)
    wait_for(lambda: not mount_entry(mount.path), "the mount to end")


@pytest.mark.parametrize("number", [signal.SIGABRT, signal.SIGSEGV], ids=["abort", "fault"])
@pytest.mark.unsanitized
@pytest.mark.host
def test_a_crash_is_survived_and_named(rig, server, number):
    mount = rig.mount(server, "/tree", how={"limits": {resource.RLIMIT_CORE: 0}})
    with open_raw(mount / "file", direct=True) as file:
        mount.crash(number)
        assert_pattern(read_at(file, 4 * KIB), "file", 4 * KIB)
    wait_for(lambda: signal.strsignal(number) in mount.log(), "the cause in the log")


def test_all_that_the_kernel_holds_goes_on(rig):
    tree = rig.directory("tree")
    for name in "deleted", "locked", "looped", "folder/file":
        write_pattern(tree / name, MIB)
    mount = rig.mount(rig.serve(f"tree={tree}"), "/tree", attr_timeout=0)
    bound = rig.mount_point()
    run("mount", "--bind", mount / "folder", bound)
    rig.defer(unmount, bound, MNT_DETACH)  # by force would end the mount
    loop = rig.loop(mount / "looped", 512, "--read-only")
    folder = os.open(mount / "folder", os.O_PATH)
    rig.defer(os.close, folder)
    with open_raw(mount / "deleted", direct=True) as deleted, open_raw(mount / "locked") as locked:
        fcntl.flock(locked, fcntl.LOCK_SH)
        (tree / "deleted").unlink()
        mount.crash()
        assert_pattern(read_at(deleted, 4 * KIB, 8 * KIB), "deleted", 4 * KIB, 8 * KIB)
        with open_raw(mount / "locked") as other, fails_with(errno.EAGAIN):
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    for path in bound / "file", f"/proc/self/fd/{folder}/file":
        assert_pattern(read_range(path, MIB), "file", MIB)
    assert_pattern(read_range(loop, MIB, direct=True), "looped", MIB)


@pytest.mark.host
def test_a_listing_goes_on_in_a_directory_that_has_changed(rig):
    tree = rig.directory("tree")
    names = {f"name-{number}" for number in range(NAMES)}
    for name in names:
        (tree / name).touch()
    mount = rig.mount(rig.serve(f"tree={tree}"), "/tree")
    with os.scandir(mount.path) as entries:
        listed = [next(entries).name for _ in range(NAMES // 3)]
        for name in listed[:100]:
            (tree / name).unlink()
        mount.crash()
        listed += [entry.name for entry in entries]
    assert sorted(listed) == sorted(names)


@pytest.mark.host
def test_a_report_that_a_crash_has_cut_off_says_so_and_starts_again(rig, server):
    def page(offset):
        buffer = bytearray(offset.to_bytes(4, sys.byteorder) + bytes(8188))
        fcntl.ioctl(directory, REPORT_IOCTL, buffer)
        return bytes(buffer[4:]).rstrip(b"\0")

    mount = rig.mount(server, "/tree")
    directory = os.open(mount.path, os.O_RDONLY)
    rig.defer(os.close, directory)
    assert page(0)[1:100] == page(1)[:99]
    mount.crash()
    with fails_with(errno.ESTALE):
        page(1)
    assert page(0)[1:100] == page(1)[:99]


def test_requests_that_wait_for_the_server_are_served_again_and_leave_nothing(rig, tree):
    server = rig.serve(f"tree={tree}")
    mount = rig.mount(server, "/tree", attr_timeout=600)
    with open_raw(mount / "file", direct=True) as file:
        os.stat(mount / "mapped")
        with server.frozen():
            waiting = [rig.fork(read_at, file, 4 * KIB), rig.fork(read_range, mount / "mapped", 9),
                       rig.fork(os.listdir, mount / "small")]
            wait_for(lambda: all(map(is_waiting, waiting[1:])), "the requests")
            mount.crash()
            mount.crash()
    assert_pattern(waiting[0].result(), "file", 4 * KIB)
    assert_pattern(waiting[1].result(), "mapped", 9)
    assert sorted(waiting[2].result()) == sorted(os.listdir(tree / "small"))
    for child in waiting:
        child.wait()
    run("mount", "--internal-only", "-o", "remount,ro", mount.path)  # drops the unused names
    wait_for(lambda: mount.stats()["inodes"] == 0, "every node to go")


@pytest.mark.host
def test_a_reader_can_still_be_killed_after_a_takeover(rig, tree):
    server = rig.serve(f"tree={tree}")
    mount = rig.mount(server, "/tree")
    with server.frozen():
        reader = rig.fork(os.stat, mount / "file")
        wait_for(lambda: is_waiting(reader), "the request")
        with mount.frozen():
            reader.signal(signal.SIGKILL)
            mount.crash()
        assert reader.wait() == -signal.SIGKILL


@pytest.mark.host
def test_a_mount_that_ends_during_a_takeover_leaves_no_process(rig, server):
    mount = rig.mount(server, "/tree", contained=False, how={"env": {"MALLOC_PERTURB_": "254"}},
                      memory="256M")
    mount.may_die, old = True, mount.pid
    mount.signal(signal.SIGKILL)
    wait_for(lambda: set(mount.processes.all()) - {old, mount.process.pid}, "a successor")
    mount.process.terminate()
    mount.wait()
    assert not mount_entry(mount.path) and not mount.processes.all()


@pytest.mark.host
def test_a_successor_needs_neither_the_key_file_nor_the_program(rig, server):
    key, programs = rig.new_key(like=server.key), rig.directory()
    run("cp", rig.programs / "penstock", programs)
    path = rig.mount_point()
    assert rig.run(programs / "penstock", "mount",
                   *rig.client_arguments(server, "/tree", key=key), path).returncode == 0
    key.unlink()
    (programs / "penstock").unlink()
    os.kill(rig.stats(path)["pid"], signal.SIGKILL)
    assert_pattern(read_range(path / "file", MIB), "file", MIB)
    unmount(path)
    wait_for(lambda: not MountProcesses(path).keeper(), "the keeper to end")


@pytest.mark.host
def test_a_change_during_the_gap_is_seen(rig):
    path = write_pattern(rig.directory("tree") / "file", MIB)
    let_age(path)
    mount = rig.mount(rig.serve(f"tree={path.parent}"), "/tree", attr_timeout=600)
    assert_pattern((mount / "file").read_bytes(), "file", MIB)
    times = path.stat()
    write_pattern(path, MIB, label="new")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    mount.crash()
    assert_pattern((mount / "file").read_bytes(), "new", MIB)


@pytest.mark.parametrize("how", [{"contained": True}, pytest.param({"user": NOBODY},
                                                                   marks=pytest.mark.guest)],
                         ids=["container", "user"])
def test_other_kinds_of_mount_go_on(rig, server, how):
    user = how.get("user", 0)
    if "contained" in how:
        rig.admit_containers()
    mount = rig.mount(server, "/tree", how=how, key=rig.new_key(user, server.key))
    for fault in mount.crash, mount.remount:
        fault()
        assert_pattern(run("cat", mount / "file", user=user, group=user, text=False), "file",
                       4 * MIB)


@pytest.mark.host
@pytest.mark.unsanitized
def test_the_keeper_gives_up_and_says_why(rig, server):
    mount = rig.mount(server, "/tree", memory="1G")
    mount.may_die = True
    resource.prlimit(mount.process.pid, resource.RLIMIT_AS, (768 * MIB, 768 * MIB))
    mount.signal(signal.SIGKILL)
    with fails_with(errno.ECONNABORTED, errno.ENOTCONN):
        os.stat(mount / "file")
    mount.wait(1)
    assert "giving up" in mount.log() and "memory" in mount.log()
    assert mount_entry(mount.path), "an error is better to see than an empty folder"


@pytest.mark.host
@pytest.mark.heavy
def test_the_keeper_gives_up_on_processes_that_fail_with_nothing_to_answer(rig, server):
    group = Group(rig, "pids", {})
    mount = rig.mount(server, "/tree", how={"prepare": group.enter}, threads=32)
    mount.may_die = True
    (group.path / "pids.max").write_text("16")
    mount.signal(signal.SIGKILL)
    mount.wait(1)
    assert "giving up" in mount.log() and "cannot start a worker" in mount.log()


@pytest.mark.host
@pytest.mark.unsanitized
def test_the_keeper_gives_up_on_processes_that_start_and_then_read_no_request(rig, server):
    mount = rig.mount(server, "/tree")
    mount.may_die = True
    tracer = rig.spawn("strace", "-f", "-p", mount.process.pid, "-o", os.devnull, "-e", "readv",
                       "-e", "inject=readv:signal=KILL", stderr=subprocess.PIPE)
    assert b"attached" in tracer.stderr.readline()
    mount.signal(signal.SIGKILL)
    with fails_with(errno.ECONNABORTED, errno.ENOTCONN):
        os.stat(mount / "file")
    mount.wait(1)
    assert "giving up" in mount.log()
