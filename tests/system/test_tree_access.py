"""Nothing outside an export is served, and no local user gets more than the server grants."""

import errno
import os
import stat

import pytest

from support.checks import assert_refused, fails_with
from support.data import assert_pattern, open_raw, write_pattern
from support.machine import scaled
from support.processes import run
from support.sources import GROUP, MEMBER, NAMED, OWNER, STRANGER, USERS, readers_of
from support.trees import add_special_files

GONE = errno.ENOENT, errno.ESTALE, errno.ENOTDIR, errno.ELOOP


@pytest.fixture(scope="module")
def outside(module_rig):
    return write_pattern(module_rig.path / "outside/secret", 100).parent


@pytest.fixture(scope="module")
def tree(module_rig, outside):
    tree = write_pattern(module_rig.path / "tree/folder/public", 100).parents[1]
    (tree / "up").symlink_to("../outside")
    (tree / "absolute").symlink_to(outside)
    return tree


@pytest.fixture(scope="module")
def mount(module_rig, tree):
    # Names that the kernel trusts for long send the server paths that have since changed.
    return module_rig.share(tree, f"drive={tree / 'folder/public'}", attr_timeout=600)


@pytest.mark.parametrize("path", ["/tree/../outside", "/tree/folder/../../outside", "/../outside",
                                  "/tree/up", "/tree/up/.", "/tree/absolute"])
def test_a_source_cannot_lead_out_of_the_export(rig, mount, path):
    result = rig.try_mount(*rig.client_arguments(mount.server, path))
    assert_refused(result, result.returncode or 1)


def test_symlinks_are_handed_over_and_not_followed(mount, outside):
    assert os.readlink(mount / "tree/up") == "../outside"
    assert os.readlink(mount / "tree/absolute") == str(outside)
    with fails_with(errno.ENOENT):
        (mount / "tree/up/secret").read_bytes()


@pytest.fixture
def held(tree, mount, request):
    """A directory on the server, and the path of a descriptor for it on the mount."""
    folder = tree / request.node.name
    write_pattern(folder / "secret", 100, label="harmless")
    descriptor = os.open(mount / "tree" / folder.name, os.O_RDONLY)
    yield folder, f"/proc/self/fd/{descriptor}"
    os.close(descriptor)


def test_a_directory_replaced_by_a_symlink_is_not_followed(held, outside):
    folder, remote = held
    (folder / "secret").unlink()
    folder.rmdir()
    folder.symlink_to(outside)
    with fails_with(*GONE):
        open_raw(f"{remote}/secret")
    with fails_with(*GONE):
        # For a directory that is gone, libc gives an empty listing.
        assert not os.listdir(remote)
        os.stat(f"{remote}/secret")


def test_a_file_replaced_by_a_symlink_is_not_followed(held, outside):
    folder, remote = held
    os.stat(f"{remote}/secret")
    (folder / "secret").unlink()
    (folder / "secret").symlink_to(f"../../{outside.name}/secret")
    with fails_with(*GONE):
        open_raw(f"{remote}/secret")


def test_a_directory_moved_out_of_the_export_is_out_of_reach(held, outside):
    folder, remote = held
    assert os.listdir(remote) == ["secret"]
    moved = folder.rename(outside / "moved")
    write_pattern(moved / "later", 100)
    for name in "later", "secret":
        with fails_with(*GONE):
            open_raw(f"{remote}/{name}")


@pytest.mark.alone
def test_racing_renames_never_lead_outside(rig, held, outside):
    folder, remote = held
    spare = folder.with_name("spare")

    def swap_for_ever():
        while True:
            folder.rename(spare)
            folder.symlink_to(outside)
            folder.unlink()
            spare.rename(folder)

    swapper = rig.fork(swap_for_ever)
    successes = 0
    while successes < scaled(200, 10):
        try:
            with open_raw(f"{remote}/secret") as file:
                assert_pattern(file.read(100), "harmless", 100)
            successes += 1
        except OSError as error:
            assert error.errno in GONE
    assert swapper.wait(0) is None


def test_the_server_opens_no_device_or_fifo_in_a_tree(rig, tree, mount, held):
    add_special_files(tree / "special")
    with fails_with(errno.EACCES):
        open_raw(mount / "tree/special/zero")

    # The kernel takes this for a regular file, and so asks the server to open it.
    folder, remote = held
    os.stat(f"{remote}/secret")
    os.rename(tree / "special/fifo", folder / "secret")
    writer = rig.fork(os.open, folder / "secret", os.O_WRONLY)
    descriptor = os.open(f"{remote}/secret", os.O_RDONLY | os.O_NONBLOCK)
    rig.defer(os.close, descriptor)
    assert stat.S_ISFIFO(os.fstat(descriptor).st_mode)
    assert writer.wait(0.2) is None, "something opened the server's FIFO"


def owned(path, mode):
    if path.suffix == ".d":
        write_pattern(path / "inside", 100)
    else:
        write_pattern(path, 100)
    os.chown(path, OWNER, GROUP)
    path.chmod(mode)
    return path


@pytest.mark.parametrize("suffix", [".file", ".d"])
@pytest.mark.parametrize("mode, readers", [
    (0o755, set(USERS)), (0o750, {OWNER, MEMBER}), (0o700, {OWNER}),
    (0o705, {OWNER, NAMED, STRANGER}), (0o000, set())], ids=["755", "750", "700", "705", "000"])
def test_other_users_read_what_the_mode_allows(tree, mount, suffix, mode, readers):
    name = owned(tree / f"{mode:o}{suffix}", mode).name
    assert readers_of(mount / "tree" / name) == readers
    if suffix == ".d":
        assert readers_of(mount / "tree" / name / "inside") == readers


@pytest.mark.parametrize("suffix", [".file", ".d"])
@pytest.mark.parametrize("mode, entry", [
    (0o700, f"user:{NAMED}:rx"), (0o755, f"user:{NAMED}:-"), (0o750, f"user:{MEMBER}:-"),
    (0o755, f"group:{USERS[STRANGER]}:-"), (0o750, f"group:{USERS[STRANGER]}:rx"),
    (0o750, f"user:{NAMED}:rx,mask::-")],
    ids=["mask", "named", "member", "group", "admitted-group", "masked-out"])
def test_users_get_just_what_an_acl_grants(tree, mount, suffix, mode, entry):
    # One is learnt from a lookup, the other from a listing.
    folder = tree / f"{entry}{suffix}-acl"
    paths = [owned(folder / f"{name}{suffix}", mode) for name in ("looked-up", "listed")]
    run("setfacl", "-m", entry, *paths)
    for path in paths:
        assert readers_of(mount / "tree" / folder.name / path.name) == readers_of(path) >= {OWNER}
        os.listdir(mount / "tree" / folder.name)


def test_a_withdrawn_permission_counts_from_the_next_open(tree, mount):
    path = owned(tree / "withdrawn", 0o644)
    assert readers_of(mount / "tree/withdrawn") == set(USERS)
    path.chmod(0o600)
    assert readers_of(mount / "tree/withdrawn") == {OWNER}


def test_a_drive_is_for_whoever_mounted_it_unless_uid_says_otherwise(rig, mount):
    assert readers_of(mount / "drive") == set()
    assert readers_of(rig.mount(mount.server, uid=NAMED) / "drive") == {NAMED}


def test_a_server_without_privileges_serves_only_what_it_can_read(rig):
    tree = rig.directory()
    owned(tree / "private", 0o600)
    owned(tree / "private.d", 0o700)
    owned(tree / "public", 0o644)
    mount = rig.mount(rig.serve(f"tree={tree}", user=STRANGER), "/tree", key=rig.key)
    assert sorted(os.listdir(mount.path)) == ["private", "private.d", "public"]
    assert_pattern((mount / "public").read_bytes(), "public", 100)
    for attempt in (mount / "private").read_bytes, lambda: os.listdir(mount / "private.d"):
        with fails_with(errno.EACCES):
            attempt()
