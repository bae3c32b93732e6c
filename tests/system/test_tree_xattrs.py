"""Extended attributes and ACLs, and what builds on them. test_tree_access.py has who gets in."""

import errno
import os
import stat
import struct
import time

import pytest

from support.checks import fails_with
from support.data import let_age, pattern, write_pattern
from support.machine import KIB, scaled
from support.processes import run
from support.sources import (CONTAINED, GROUP, MEMBER, NAMED, OWNER, STRANGER, USERS, as_user,
                             empty_file_system, readers_of)
from support.syscalls import call, opened, read_whole
from support.trees import fill_folder

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
ABSENT = errno.ENODATA, errno.EOPNOTSUPP
NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
PLAIN = scaled(50, 10)


def attributes(path):
    return {name: os.getxattr(path, name, follow_symlinks=False)
            for name in os.listxattr(path, follow_symlinks=False)}


def served(path):
    return {name: value for name, value in attributes(path).items()
            if not name.startswith("security.")}


def decorate(path):
    for name, value in {"user.name": os.fsencode(path.name), "user.empty": b"",
                        b"user.odd \xff\n": bytes(range(256)), "trusted.note": b"root's"}.items():
        os.setxattr(path, name, value)
    run("setfacl", "-m", f"user:{NAMED}:rx" + f",default:group:{GROUP}:r" * path.is_dir(), path)
    return path


@pytest.fixture(scope="module")
def tree(module_rig):
    # XFS holds the largest values and lists that Linux allows.
    tree = module_rig.file_system("xfs")
    decorate(write_pattern(tree / "folder/file", 100))
    write_pattern(tree / "folder/bare", 100)
    (tree / "folder/link").symlink_to("file")
    os.setxattr(tree / "folder/link", "trusted.note", b"the link's", follow_symlinks=False)
    for name in fill_folder(tree / "plain", PLAIN, 100):
        os.chown(tree / "plain" / name, OWNER, GROUP)
    newest = write_pattern(tree / "plain.done", 1)
    decorate(tree / "folder")
    os.setxattr(tree, "user.name", b"the export")
    let_age(newest)
    return tree


@pytest.fixture(scope="module")
def server(module_rig, tree):
    return module_rig.serve(f"tree={tree}")


@pytest.fixture(scope="module")
def mount(module_rig, server):
    return module_rig.mount(server, "/tree", attr_timeout=600, contained=False)


@pytest.mark.parametrize("listed", [False, True], ids=["looked-up", "listed"])
def test_attributes_are_as_on_the_server(rig, tree, server, listed):
    mount = rig.mount(server, "/tree", attr_timeout=600, contained=False)
    if listed:
        run("ls", "-l", mount.path, mount / "folder")
    # The bare file comes first, since one ENOSYS would end the kernel's questions.
    with fails_with(errno.ENODATA):
        os.getxattr(mount / "folder/bare", "user.name")
    for name in "folder/bare", "folder/file", "folder/link", "folder", ".":
        assert attributes(mount / name) == served(tree / name)
    with fails_with(errno.ENODATA):
        os.getxattr(mount / "folder/file", "user.missing")


def test_a_root_has_the_attributes_of_its_directory(rig, tree, server):
    assert attributes(rig.mount(server, "/tree/folder", contained=False).path) == served(
        tree / "folder")
    whole = rig.mount(server, contained=False)
    assert attributes(whole / "tree") == served(tree)
    assert attributes(whole.path) == {}


@pytest.mark.parametrize("kind", scaled(["ext4", "tmpfs", "btrfs", "overlay"], ["tmpfs"]))
def test_attributes_come_from_every_file_system(rig, kind):
    source = write_pattern(empty_file_system(rig, kind) / "file", 100)
    os.setxattr(source, "trusted.note", b"kept")
    run("setfacl", "-m", f"group:{GROUP}:r", source)
    mount = rig.share(f"tree={source.parent}", contained=False)
    assert attributes(mount / "tree/file") == served(source)


def test_large_values_and_long_lists(tree, mount):
    source = write_pattern(tree / "large", 100)
    for size in 4 * KIB, 4 * KIB + 1, 64 * KIB - 1, 64 * KIB:
        os.setxattr(source, f"user.{size}", pattern(str(size), size))
    for number in range(scaled(200, 30)):
        os.setxattr(source, f"user.{number:0250}", b"%d" % number)
    assert attributes(mount / "large") == served(source)

    remote, name = os.fsencode(mount / "large"), b"user.4096"
    assert call("getxattr", remote, name, None, 0) == 4 * KIB
    assert call("listxattr", remote, None, 0) == sum(len(name) + 1 for name in served(source))
    for attempt in ("getxattr", remote, name), ("listxattr", remote):
        with fails_with(errno.ERANGE):
            call(*attempt, bytes(4 * KIB), 4 * KIB - 1)


@pytest.mark.parametrize("name", ["file", "folder", "."])
def test_changes_show_within_attr_timeout(rig, name):
    source = write_pattern(rig.file_system("ext4") / "folder/inside", 100).parents[1]
    write_pattern(source / "file", 100)
    mount = rig.mount(rig.serve(f"tree={source}"), "/tree", attr_timeout=0.05)
    path = source / name
    for change in [lambda: None,
                   lambda: os.setxattr(path, "user.note", b"one"),
                   lambda: os.setxattr(path, "user.note", b"two"),
                   lambda: run("setfacl", "-m", f"user:{NAMED}:r", path),
                   lambda: run("setfacl", "-m", f"user:{NAMED}:-", path),
                   lambda: os.removexattr(path, "user.note"),
                   lambda: os.removexattr(path, ACCESS)]:
        change()
        time.sleep(0.07)
        assert attributes(mount / name) == served(path)


def test_an_open_file_keeps_its_attributes_when_another_takes_its_name(rig, tree, server):
    mount = rig.mount(server, "/tree", attr_timeout=0)
    for name in "held", "usurper":
        os.setxattr(write_pattern(tree / name, 100), "user.name", name.encode())
    with opened(mount / "held") as descriptor:
        (tree / "usurper").rename(tree / "held")
        assert os.getxattr(mount / "held", "user.name") == b"usurper"
        assert os.getxattr(descriptor, "user.name") == b"held"


@pytest.mark.parametrize(**CONTAINED)
def test_trusted_attributes_are_for_root(rig, server, contained):
    remote = rig.mount(server, "/tree", contained=contained) / "folder/file"
    assert os.getxattr(remote, "trusted.note") == b"root's"
    # A kernel that has ID mapping for FUSE does not tell the mount who asks.
    knows_user = not contained or os.uname().release.startswith("6.1.")
    assert ("trusted.note" in os.listxattr(remote)) == knows_user
    with as_user(STRANGER):
        names = os.listxattr(remote)
        with fails_with(errno.ENODATA):
            os.getxattr(remote, "trusted.note")
    assert "user.name" in names and "trusted.note" not in names


def test_user_attributes_are_for_those_who_may_read(tree, mount):
    source = write_pattern(tree / "private", 100)
    os.setxattr(source, "user.note", b"private")
    os.chown(source, OWNER, GROUP)
    source.chmod(0o640)
    with as_user(MEMBER):
        assert os.getxattr(mount / "private", "user.note") == b"private"
    with as_user(STRANGER), fails_with(errno.EACCES):
        os.getxattr(mount / "private", "user.note")


def test_capabilities_and_labels_are_never_served(tree, mount):
    source = write_pattern(tree / "capable", 100)
    hidden = {"security.capability": NET_RAW, "security.note": b"label"}
    for name, value in {**hidden, "user.note": b"shown"}.items():
        os.setxattr(source, name, value)
    assert os.listxattr(mount / "capable") == ["user.note"]
    for name in hidden:
        with fails_with(*ABSENT):
            os.getxattr(mount / "capable", name)


def test_a_long_acl_is_enforced_to_its_last_entry(tree, mount):
    source = write_pattern(tree / "crowded", 100)
    source.chmod(0o600)
    # The kernel's FUSE takes an ACL of up to a page.
    run("setfacl", "-m", ",".join([*(f"user:{uid}:r" for uid in range(1000, 1400)),
                                   f"group:{USERS[STRANGER]}:r"]), source)
    assert readers_of(mount / "crowded") == readers_of(source) == {STRANGER}


def test_an_acl_that_is_too_long_for_the_kernel_admits_nobody_whom_it_denies(tree, mount):
    source = write_pattern(tree / "overcrowded", 100)
    run("setfacl", "-m", ",".join([*(f"user:{uid}:r" for uid in range(1000, 1600)),
                                   f"user:{NAMED}:-"]), source)
    assert len(os.getxattr(source, ACCESS)) > 4 * KIB
    with as_user(NAMED), fails_with(errno.EACCES, errno.E2BIG):
        read_whole(mount / "overcrowded")


def test_the_mode_option_hides_acls(rig, tree, server):
    source = write_pattern(tree / "overruled", 100)
    os.setxattr(source, "user.note", b"shown")
    run("setfacl", "-m", f"user:{NAMED}:r,user:{STRANGER}:-", source)
    for mode, readers in ("644", set(USERS)), ("640", set()):
        mount = rig.mount(server, "/tree", mode=mode)
        assert readers_of(mount / "overruled") == readers
        assert {"user.note", ACCESS} & set(os.listxattr(mount / "overruled")) == {"user.note"}
        for name in ACCESS, DEFAULT:
            with fails_with(*ABSENT):
                os.getxattr(mount / "folder", name)


@pytest.mark.parametrize(**CONTAINED)
def test_an_overlay_on_the_mount_hides_what_its_layers_delete(rig, contained):
    source = rig.file_system("tmpfs")
    for name in ("base/emptied/old", "base/merged/old", "base/deleted", "top/emptied/new",
                 "top/merged/new"):
        write_pattern(source / name, 100)
    os.setxattr(source / "top/emptied", "trusted.overlay.opaque", b"y")
    os.mknod(source / "top/deleted", stat.S_IFCHR, os.makedev(0, 0))
    layers = rig.share(f"tree={source}", contained=contained) / "tree"
    merged = rig.file_system("overlay", options=f"lowerdir={layers}/top:{layers}/base")
    assert sorted(str(path.relative_to(merged)) for path in merged.rglob("*")) == [
        "emptied", "emptied/new", "merged", "merged/new", "merged/old"]
    for name in "deleted", "emptied/old":
        with fails_with(errno.ENOENT):
            read_whole(merged / name)


@pytest.mark.parametrize("user", [OWNER, STRANGER], ids=["owner", "stranger"])
def test_reading_a_file_without_attributes_costs_no_extra_round_trip(rig, server, user):
    mount = rig.mount(server, "/tree/plain", attr_timeout=600)
    paths = list(mount.path.iterdir())
    for path in paths:
        path.stat()
    with mount.counting() as growth, as_user(user):
        assert [len(read_whole(path)) for path in paths] == [100] * PLAIN
    assert growth["requests"] == PLAIN


def test_asking_files_without_attributes_for_them_costs_no_round_trip(rig, server):
    mount = rig.mount(server, "/tree/plain", attr_timeout=600)
    with mount.counting() as growth:
        assert len(run("ls", "-l", mount.path).splitlines()) == 1 + PLAIN
    assert growth["requests"] <= 4
    paths = list(mount.path.iterdir())
    with mount.counting() as growth:
        assert [os.listxattr(path) for path in paths] == [[]] * PLAIN
    assert growth["requests"] == 0
