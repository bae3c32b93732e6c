"""A tree on the mount gives the same answers as the tree on the server."""

import errno
import fcntl
import mmap
import os
import stat
from pathlib import Path

import pytest

from support.checks import fails_with
from support.data import assert_pattern, assert_same, open_raw, read_range, write_pattern
from support.machine import MIB
from support.processes import run
from support.trees import SIZES, add_special_files, build_sampler, describe, seek_answers, walk


@pytest.fixture(scope="module")
def source(module_rig):
    # A file system of its own, so that nothing else moves its free space.
    root = module_rig.file_system("ext4")
    build_sampler(root / "sampler")
    add_special_files(root / "special")
    os.sync()
    return root


@pytest.fixture(scope="module")
def other(module_rig):
    return write_pattern(module_rig.path / "other/file", 100).parent


@pytest.fixture(scope="module")
def mount(module_rig, source, other):
    return module_rig.share(f"data={source}", other, f"drive={other / 'file'}")


@pytest.fixture(scope="module")
def samplers(source, mount):
    return source / "sampler", mount / "data/sampler"


def test_names_attributes_links_and_bytes(samplers):
    here, there = map(describe, samplers)
    assert there == here
    assert there["third"][-2] == {"third", "links/first", "links/second"}


def test_the_root_of_an_export_has_the_attributes_of_its_directory(source, mount):
    here, there = source.stat(), (mount / "data").stat()
    assert (there.st_mode, there.st_uid, there.st_nlink, there.st_mtime_ns) == (
        here.st_mode, here.st_uid, here.st_nlink, here.st_mtime_ns)


def test_special_files_are_listed_as_what_they_are(source, mount):
    assert describe(mount / "data/special") == describe(source / "special")


def test_errors_are_those_of_the_source(samplers):
    for root in samplers:
        for name, error in [("absent", errno.ENOENT), ("dangling", errno.ENOENT),
                            ("sizes/1/below", errno.ENOTDIR), ("loop", errno.ELOOP),
                            ("sizes", errno.EISDIR), ("n" * 256, errno.ENAMETOOLONG)]:
            with fails_with(error):
                (root / name).read_bytes()


def test_files_read_the_same_directly_and_mapped(samplers, rig):
    def compare():
        for size in SIZES[1:]:
            path = samplers[1] / f"folder/{size}"
            assert_pattern(read_range(path, 3 * MIB, direct=True), path.name, size)
            for flags in mmap.MAP_SHARED, mmap.MAP_PRIVATE:
                with open_raw(path) as file:
                    assert_pattern(mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ)[:],
                                   path.name, size)

    rig.fork(compare).result()


def test_seek_data_and_seek_hole(samplers):
    for name in "sparse", "sizes/0", f"sizes/{SIZES[-1]}":
        assert seek_answers(samplers[1] / name) == seek_answers(samplers[0] / name)
    assert seek_answers(samplers[1] / "sparse")[:2] == [MIB, 0]


def test_statfs(source, mount):
    def space(path):
        answer = os.statvfs(path)
        return ([answer.f_frsize * blocks for blocks in (
            answer.f_blocks, answer.f_bfree, answer.f_bavail)],
            answer.f_files, answer.f_ffree, answer.f_namemax)

    assert space(mount / "data/sampler/sizes") == space(source)


@pytest.mark.parametrize("command", [
    ["find", ".", "-printf", r"%p %y %m %U %G %s %n %b %T@ %C@ %l\0"],
    ["du", "--all", "--null"], ["du", "--summarize", "--bytes"],
    ["ls", "-lRa", "--full-time", "--numeric-uid-gid", "names", "links", "modes", "times"],
    ["ls", "-lR"], ["tar", "--create", "--sparse", "--sort=name", "--numeric-owner", "."]],
    ids=lambda command: " ".join(command[:2]))
def test_tools_give_the_same_output(samplers, command):
    here, there = (run(*command, cwd=root, text=False) for root in samplers)
    assert_same(there, here)


def test_diff(samplers):
    assert run("diff", "--recursive", "--no-dereference", *samplers) == ""


@pytest.mark.parametrize("copy", [["cp", "-a"], ["rsync", "-aHS"]], ids=lambda words: words[0])
def test_a_copy_is_exact(samplers, rig, copy):
    run(*copy, f"{samplers[1]}/.", rig.path / "copy")
    assert run("rsync", "-aH", "--checksum", "--delete", "--dry-run", "--itemize-changes",
               f"{samplers[0]}/", rig.path / "copy") == ""
    assert (rig.path / "copy/sparse").stat().st_blocks * 512 < MIB


def test_git_status(other, mount):
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost", "--no-optional-locks"]
    repository = other / "repository"
    for name in "kept", "changed", "deleted", "folder/kept":
        write_pattern(repository / name, 100)
    (repository / "link").symlink_to("kept")
    for words in ["init", "--template="], ["add", "."], ["commit", "--message=All"]:
        run(*git, *words, cwd=repository)
    write_pattern(repository / "changed", 100, label="otherwise")
    (repository / "deleted").rename(repository / "untracked")
    assert run(*git, "status", "--porcelain", cwd=mount / "other/repository").splitlines() == [
        " M changed", " D deleted", "?? untracked"]


def test_a_path_longer_than_path_max(rig, other, mount):
    def descend(root, create):
        folder = os.open(root, os.O_RDONLY)
        for level in range(40):
            name = f"{level:03}" * 80
            if create:
                os.mkdir(name, dir_fd=folder)
            parent, folder = folder, os.open(name, os.O_RDONLY, dir_fd=folder)
            os.close(parent)
        rig.defer(os.close, folder)
        return Path(f"/proc/self/fd/{folder}")

    write_pattern(descend(other, True) / "leaf", 2 * MIB)
    there = descend(mount / "other", False)
    assert os.listdir(there) == ["leaf"]
    assert_pattern((there / "leaf").read_bytes(), "leaf", 2 * MIB)


def test_inode_numbers_are_unique_and_outlast_a_restart_and_a_remount(rig):
    # Two new file systems number their inodes alike.
    roots = [rig.file_system("ext4") for _ in range(2)]
    for root in roots:
        write_pattern(root / "folder/file", 10)
    assert (roots[0] / "folder/file").stat().st_ino == (roots[1] / "folder/file").stat().st_ino

    def numbers(mount):
        return {".": mount.path.stat().st_ino,
                **{name: status.st_ino for name, status in walk(mount.path)}}

    mount = rig.share(*roots, write_pattern(rig.path / "drive", 10))
    first = numbers(mount)
    assert len(set(first.values())) == len(first) == 10
    mount.server.stop()
    mount.server.start()
    assert numbers(rig.mount(mount.server)) == first


@pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf], ids=["flock", "fcntl"])
def test_locks_work_among_local_readers(samplers, rig, lock):
    path = samplers[1] / "sizes/4096"

    def take(mode):
        with open_raw(path) as file:
            lock(file, mode | fcntl.LOCK_NB)

    def is_locked():
        with open_raw(path) as file:
            if lock is fcntl.lockf:
                # A read-only descriptor cannot take a write lock, but can ask about one.
                wish = fcntl.F_WRLCK.to_bytes(2, "little") + bytes(30)
                return fcntl.fcntl(file, fcntl.F_GETLK, wish)[0] != fcntl.F_UNLCK
            try:
                lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            return False

    with open_raw(path) as holder:
        lock(holder, fcntl.LOCK_SH)
        children = [rig.fork(take, fcntl.LOCK_SH), rig.fork(is_locked)]
        assert [child.result() for child in children] == [None, True]
    for child in children:  # each has inherited the holder
        child.wait()
    assert not rig.fork(is_locked).result()


@pytest.mark.parametrize("path", ["/data/sampler/links", "//data/sampler/links/"])
def test_mounting_part_of_a_tree(rig, mount, samplers, path):
    part = rig.mount(mount.server, path)
    assert describe(part.path) == describe(samplers[0] / "links")
    assert part.path.stat().st_mtime_ns == (samplers[0] / "links").stat().st_mtime_ns


def test_uid_gid_and_mode_replace_the_servers(rig, mount):
    shown = rig.mount(mount.server, uid=4242, gid=4343, mode="0440")
    for name in "drive", "data/sampler/modes/0", "data/sampler/modes/4755":
        status = (shown / name).stat()
        assert (status.st_uid, status.st_gid, status.st_mode) == (4242, 4343, stat.S_IFREG | 0o440)
    status = (shown / "data/sampler/modes").stat()
    assert (status.st_uid, status.st_gid, status.st_mode) == (4242, 4343, stat.S_IFDIR | 0o550)
