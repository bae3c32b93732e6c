"""Idmapped mounts, which pods in user namespaces need. Where they are possible the kernel names
no user in its requests, and `penstock stats` must still keep users apart."""

import errno
import multiprocessing
import os
import re
import signal

import pytest

from support.checks import fails_with
from support.data import assert_pattern, write_pattern
from support.machine import KIB, PATIENCE
from support.processes import acting_as, confine, run
from support.sources import CONTAINED, GROUP, NAMED, OWNER, STRANGER, USERS
from support.syscalls import bind, read_whole

SHIFT = 100_000
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
needs_idmaps = pytest.mark.skipif(KERNEL < (6, 12), reason="FUSE has idmaps from Linux 6.12")


@pytest.fixture(scope="module")
def tree(module_rig):
    tree = module_rig.directory()
    for name, size in ("first", 3 * KIB), ("second", 5 * KIB), ("roots", 7 * KIB):
        write_pattern(tree / name, size)
    return tree


@pytest.fixture(scope="module")
def server(module_rig, tree):
    return module_rig.serve(f"tree={tree}")


def read_as(user, shift, path):
    with acting_as(user + shift, USERS[user] + shift):
        return read_whole(path)


@needs_idmaps
@pytest.mark.parametrize(**CONTAINED)
def test_owners_and_acls_are_shifted(rig, tree, server, contained):
    source = write_pattern(tree / f"private-{contained}", 100, label="private")
    os.chown(source, OWNER, GROUP)
    source.chmod(0o600)
    run("setfacl", "-m", f"group:{USERS[NAMED]}:r", source)
    mount = rig.mount(server, "/tree", attr_timeout=600, contained=contained)
    remote = bind(rig, mount.path, SHIFT) / source.name
    assert (remote.stat().st_uid, remote.stat().st_gid) == (OWNER + SHIFT, GROUP + SHIFT)
    for user in OWNER, NAMED:
        assert_pattern(read_as(user, SHIFT, remote), "private", 100)
        assert_pattern(read_as(user, 0, mount / source.name), "private", 100)
    for user, shift in (STRANGER, SHIFT), (OWNER, 0), (NAMED, 0):
        with fails_with(errno.EACCES):
            read_as(user, shift, remote)

    run("setfacl", "--remove-all", source)
    with fails_with(errno.EACCES):
        read_as(NAMED, SHIFT, remote)


def start_reader(rig, user, path):
    """A process of that user which has read the file, and lives on."""
    done = multiprocessing.Semaphore(0)

    def read():
        confine(user)()
        read_whole(path)
        done.release()
        signal.pause()

    reader = rig.fork(read)
    assert done.acquire(timeout=PATIENCE), reader.result(0)
    return reader


def files(stats):
    return {row["path"] for row in stats["files"]}


@pytest.mark.parametrize(**CONTAINED)
@pytest.mark.parametrize("shift", [0, pytest.param(SHIFT, marks=needs_idmaps)])
def test_stats_show_users_only_what_is_theirs_and_root_everything(rig, server, shift, contained):
    mount = rig.mount(server, "/tree", contained=contained)
    root = bind(rig, mount.path, shift)
    names = {OWNER + shift: "first", NAMED + shift: "second"}
    readers = {user: start_reader(rig, user, root / name) for user, name in names.items()}
    read_whole(root / "roots")

    everything = mount.stats()
    assert files(everything) == {"first", "second", "roots"}
    assert sum(row["bytes"] for row in everything["processes"]) == 15 * KIB
    # OWNER is the id that the first reader has before the shift.
    for user in STRANGER + shift, *([OWNER] if shift else []):
        stats = rig.stats(mount.path, user=user)
        assert (stats["files"], stats["processes"]) == ([], [])
    for user, name in names.items():
        stats = rig.stats(mount.path, user=user)
        if contained:
            assert files(stats) <= {name}
            assert {row["uid"] for row in stats["processes"]} <= {user}
        else:
            assert files(stats) == {name}
            assert [(row["pid"], row["uid"]) for row in stats["processes"]] == [
                (readers[user].pid, user)]
