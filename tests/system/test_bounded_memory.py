"""What a mount holds for names, listings and descriptors stays within what its cgroup leaves."""

import collections
import contextlib
import errno
import itertools
import os
import subprocess
import time

import pytest
import seccomp

from support import namespaces
from support.cgroups import MemoryCgroup
from support.daemons import MNT_DETACH
from support.data import assert_pattern, open_raw, read_at, write_pattern
from support.machine import GIB, KIB, MIB
from support.processes import run
from support.trees import fill_folder
from support.waiting import wait_for

LEAST_FOR_NODES, LEAST_FOR_LISTINGS = MIB, 2 * MIB


class Pretence:
    """A cgroup that only the mount believes in, so that little has to be filled."""

    def __init__(self, rig, room):
        self.folder = rig.directory("cgroup")
        (self.folder / "memory.max").write_text(f"{GIB}\n")
        self.leave(room)

    def leave(self, room):
        (self.folder / "next").write_text(f"{GIB - room}\n")
        (self.folder / "next").rename(self.folder / "memory.current")

    def show(self, rig):
        namespaces.mount(self.folder, "/sys/fs/cgroup", namespaces.MS_BIND)
        rig.defer(namespaces.call, "umount2", b"/sys/fs/cgroup", MNT_DETACH)
        return self


def fill_with_long_names(folder, count, make=os.mknod):
    folder.mkdir(parents=True)
    names = [f"{index:0250}" for index in range(count)]
    for name in names:
        make(f"{folder}/{name}")
    return names


def repeat(rig, folder, times):
    """Show a folder named 0 under further numbers too, which a mount cannot tell from copies."""
    for index in range(1, times):
        copy = folder.with_name(str(index))
        copy.mkdir()
        namespaces.mount(folder, copy, namespaces.MS_BIND)
        rig.defer(namespaces.call, "umount2", bytes(copy), MNT_DETACH)


def make_more_than_the_least(rig, folder, make=os.mknod):
    fill_with_long_names(folder / "0", 200, make)
    repeat(rig, folder / "0", 14)
    return 200 * 14


def stat_each(folder):
    return len(run("find", folder, "-mindepth", "1",
                   "-name", "????*", "-prune", "-links", "+0", "-printf", "."))


def forbid_remounting():
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    rules.add_rule(seccomp.ERRNO(errno.EPERM), "fspick")
    rules.load()


def wait_until_within(mount, limit):
    def is_within():
        stats = mount.stats()
        return stats["inode_memory"] <= stats["inode_memory_limit"] <= limit

    wait_for(is_within, "names to be forgotten")


# Before Linux 6.18 the two take different ways, and only root's gets at directories.
@pytest.mark.sees_callers
@pytest.mark.parametrize("how, make", [({}, os.mkdir), ({"prepare": forbid_remounting}, os.mknod)],
                         ids=["root", "unprivileged"])
def test_names_are_forgotten_but_none_that_is_in_use(rig, how, make):
    source = rig.file_system("tmpfs")
    for name in "home/below", "covered":
        (source / name).mkdir(parents=True)
    for name in "open", "bound over", "bound elsewhere":
        (source / name).write_text(name)
    count = make_more_than_the_least(rig, source / "many", make)
    Pretence(rig, 0).show(rig)
    mount = rig.mount(rig.serve(f"tree={source}"), "/tree", how=how, attr_timeout=600)
    other = rig.directory() / "other"
    other.write_text("other")

    # Its mounts are in a namespace of its own.
    user = rig.spawn("unshare", "--mount", "sh", "-ec", """
        mount -t tmpfs tmpfs covered; echo kept > covered/file
        mount --bind "$0" "bound over"; mount --bind "bound elsewhere" "$0"
        exec 3< open; cd home/below; echo ready; read go
        readlink /proc/self/cwd /proc/self/fd/3; cat ../../covered/file "../../bound over"
        echo; grep -c deleted /proc/self/mountinfo || true""", other, cwd=mount.path,
                     stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert user.stdout.readline() == "ready\n"
    assert stat_each(mount / "many") == count
    wait_until_within(mount, LEAST_FOR_NODES)
    assert user.communicate("\n")[0].splitlines() == [
        str(mount / "home/below"), str(mount / "open"), "kept", "other",
        str(open("/proc/self/mountinfo").read().count("deleted"))]


@pytest.mark.host
def test_the_limit_follows_the_cgroup(rig):
    source = rig.file_system("tmpfs")
    count = make_more_than_the_least(rig, source / "many")
    (source / "another").touch()
    cgroup = Pretence(rig, 512 * MIB).show(rig)
    mount = rig.share(f"tree={source}", attr_timeout=600)
    assert stat_each(mount / "tree/many") == count
    assert mount.stats()["inodes"] > count
    cgroup.leave(0)
    (mount / "tree/another").stat()
    wait_until_within(mount, LEAST_FOR_NODES)


@pytest.mark.host
def test_a_successor_has_directories_forgotten_that_only_missing_names_hold(rig):
    source = rig.file_system("tmpfs") / "many"
    names = fill_with_long_names(source, 3000, os.mkdir)
    cgroup = Pretence(rig, 512 * MIB).show(rig)
    mount = rig.mount(rig.serve(f"tree={source}"), "/tree", attr_timeout=600)
    for name in os.listdir(mount.path):
        assert not os.path.exists(f"{mount.path}/{name}/missing")
    assert mount.stats()["inodes"] == len(names)
    cgroup.leave(0)
    mount.crash()
    wait_until_within(mount, LEAST_FOR_NODES)


@pytest.mark.host
def test_open_directories_lose_their_listings_and_go_on(rig):
    source = rig.file_system("tmpfs")
    folder, count = source / "many", 400
    names = fill_with_long_names(folder, count)
    doomed, staying = names[::4], set(names) - set(names[::4])
    Pretence(rig, 0).show(rig)
    mount = rig.share(f"tree={source}")
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(os.scandir(mount / "tree/many")) for _ in range(40)]
        wait_for(lambda: mount.stats()["kept_listings"] <= LEAST_FOR_LISTINGS, "a smaller limit")
        seen = {stream: collections.Counter() for stream in streams}
        for turn in range(4):
            for stream, counter in seen.items():
                counter.update(entry.name for entry in
                               itertools.islice(stream, count // 4 if turn < 3 else None))
            for name in doomed[turn::4]:
                (folder / name).rename(folder / f"new{name}")
            assert mount.stats()["kept_listings"] <= LEAST_FOR_LISTINGS
    for counter in seen.values():
        assert set(counter.values()) == {1} and staying <= set(counter)


@pytest.mark.unsanitized
@pytest.mark.host
def test_descriptors_read_on_when_their_share_is_used_up(rig):
    source = rig.directory()
    write_pattern(source / "file", 2 * MIB)
    Pretence(rig, 0).show(rig)
    mount = rig.share(f"tree={source}")

    def open_and_read(count):
        for index in range(count):
            file = stack.enter_context(open_raw(mount / "tree/file", direct=True))
            offset = index % 500 * 4 * KIB
            assert_pattern(read_at(file, 4 * KIB, offset), "file", 4 * KIB, offset)

    with contextlib.ExitStack() as stack:
        open_and_read(100)
        wait_for(lambda: mount.stats()["inode_memory_limit"] == LEAST_FOR_NODES, "a check")
        before = mount.own_memory()
        open_and_read(400)
        assert mount.own_memory() - before < 400 * 2 * KIB


@pytest.mark.heavy
@pytest.mark.host
@pytest.mark.unsanitized
@pytest.mark.time_limit(1800)
def test_ten_million_names_pass_through_a_mount_of_256_mib(rig):
    folders, files = 200, 50_000
    source = rig.file_system("tmpfs", options="nr_inodes=0")
    fill_folder(source / "0", files)
    repeat(rig, source / "0", folders)
    mount = rig.mount(rig.serve(f"tree={source}"), "/tree", memory=None, attr_timeout=600,
                      how={"prepare": MemoryCgroup(rig, 256 * MIB).enter})
    pid, began, most = mount.stats()["pid"], time.monotonic(), 0
    for index in range(folders):
        assert stat_each(mount / str(index)) == files
        most = max(most, mount.own_memory())
    print(f"{time.monotonic() - began:.0f} s, at most {most // MIB} MiB")
    assert mount.stats()["pid"] == pid and most < 224 * MIB
