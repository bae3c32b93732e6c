"""While the server stays up, whatever a client has open stays readable, as on a local disk."""

import contextlib
import errno
import os
import resource
import shutil
import subprocess
import time

import pytest

from support.checks import fails_with
from support.data import assert_pattern, open_raw, read_at, read_range, write_pattern
from support.machine import KIB, MIB, PATIENCE, scaled
from support.processes import run
from support.sources import unless_stale
from support.speaker import server_stats
from support.syscalls import Mapping, evict, page_out
from support.trees import fill_folder
from support.waiting import wait_for

HOLD = scaled(2, 6)
PAGE = 4 * KIB
SIZE = 2 * MIB
CROWD = scaled(2000, 100)


def serve(rig, source, hold=HOLD, **how):
    server = rig.serve(f"tree={source}", "--hold", hold, **how)
    mount = rig.mount(server, "/tree")
    mount.server, mount.source, mount.hold = server, source, hold
    return mount


def is_held(server, path):
    for descriptor in server.proc("fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(descriptor).removesuffix(" (deleted)") == str(path):
                return True
    return False


def wait_until_let_go(mount, path):
    wait_for(lambda: not is_held(mount.server, path), f"the server to close {path.name}",
             2 * mount.hold + PATIENCE)


def outlast_idle_files(mount):
    """Wait until the server has closed a file that was in use later than all others."""
    idle = write_pattern(mount.source / "idle", SIZE)
    read_range(mount / "idle", PAGE, direct=True)
    time.sleep(mount.hold)
    wait_until_let_go(mount, idle)


# Each holder makes `source`, opens it as `remote`, and returns a check that needs the server.

def descriptor(rig, source, remote, size=SIZE, direct=False):
    write_pattern(source, size)
    file = open_raw(remote, direct)
    rig.defer(file.close)

    def check():
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert_pattern(read_at(file, size), "file", size)
        assert os.fstat(file.fileno()).st_size == size
    return check


def direct_descriptor(rig, source, remote):
    return descriptor(rig, source, remote, direct=True)


def small_file(rig, source, remote):
    """Its data comes with the open, and has been used."""
    check = descriptor(rig, source, remote, 5 * PAGE)
    check()
    return check


def second_descriptor(rig, source, remote):
    """The descriptor that first brought the file is closed."""
    write_pattern(source, SIZE)
    with open_raw(remote):
        file = open_raw(remote)
    rig.defer(file.close)
    return lambda: assert_pattern(read_at(file, SIZE), "file", SIZE)


def mapping(rig, source, remote):
    write_pattern(source, SIZE)
    memory = Mapping(remote, SIZE)
    rig.defer(memory.close)
    return lambda: assert_pattern(memory.read(SIZE), "file", SIZE)


def program(rig, source, remote):
    source.parent.mkdir(parents=True)
    shutil.copy(shutil.which("cat"), source)
    cat = rig.spawn(remote, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    cat.stdin.write(b"1")
    assert cat.stdout.read(1) == b"1"
    rig.defer(cat.stdin.close)

    def check():
        page_out(cat.pid)
        cat.stdin.write(b"2")
        assert cat.stdout.read(1) == b"2", f"it ended with {cat.wait()}"
    return check


def image(rig, source, remote):
    source.parent.mkdir(parents=True)
    contents = write_pattern(rig.directory() / "inside", SIZE).parent
    run("mkfs.ext4", "-q", "-O", "^has_journal", "-d", contents, source, "4M")
    root = rig.mount_point()
    run("mount", "-t", "ext4", "-o", "loop,ro", remote, root)
    evict(remote)
    return lambda: assert_pattern((root / "inside").read_bytes(), "inside", SIZE)


def rename(path):
    path.rename(path.with_name("renamed"))


def rename_directory(path):
    path.parent.rename(path.parent.with_name("renamed"))


def replace(path):
    write_pattern(path.with_name("new"), SIZE).rename(path)


def delete(path):
    shutil.rmtree(path.parent)


HOLDERS = [descriptor, direct_descriptor, small_file, second_descriptor, mapping, program, image]
CHANGES = [rename, rename_directory, replace, delete]
# A change comes before the mount's first renewal, or when the file has long been idle.
CASES = [(holder, change, moment) for holder in HOLDERS for change in CHANGES
         for moment in ("early", "late")
         if scaled(True, holder is mapping or (change, moment) == (replace, "early"))]


def name_of(case):
    return f"{case[0].__name__}-{case[1].__name__}-{case[2]}"


def map_files(rig, mount, folder, count):
    """Make and map that many files, and return a check of them all."""
    names, stack = fill_folder(mount.source / folder, count, 100), contextlib.ExitStack()
    rig.defer(stack.close)
    mappings = [stack.enter_context(Mapping(mount / folder / name, PAGE)) for name in names]
    for name in names:
        evict(mount / folder / name)

    def check():
        for name, memory in zip(names, mappings):
            assert_pattern(memory.read(100), name, 100)
    return check


@pytest.fixture(scope="module")
def checks(module_rig):
    """All the cases share their waits."""
    mount = serve(module_rig, module_rig.file_system("tmpfs"))
    paths, checks = {case: f"{name_of(case)}/folder/file" for case in CASES}, {}

    def change(case):
        case[1](mount.source / paths[case])
        # The mount learns that the name has gone, or is another file's.
        with contextlib.suppress(FileNotFoundError):
            open_raw(mount / paths[case]).close()

    for case, path in paths.items():
        checks[case] = case[0](module_rig, mount.source / path, mount / path)
        if case[2] == "early":
            change(case)
    checks["crowd"] = map_files(module_rig, mount, "crowd", CROWD)
    outlast_idle_files(mount)
    for case in CASES:
        if case[2] == "late":
            change(case)
    shutil.rmtree(mount.source / "crowd")
    outlast_idle_files(mount)
    return checks


@pytest.mark.time_limit(90)
@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_what_is_open_outlives_its_name_and_the_servers_idle_time(checks, case):
    checks[case]()


@pytest.mark.time_limit(90)
def test_many_open_files_outlive_their_names(checks):
    checks["crowd"]()


def test_the_server_lets_go_of_files_that_were_closed_or_whose_mount_died(rig):
    mount = serve(rig, rig.directory())
    doomed = rig.mount(mount.server, "/tree")
    paths = [write_pattern(mount.source / name, SIZE) for name in ("kept", "closed", "orphan")]
    with open_raw(mount / "kept") as kept, Mapping(doomed / "orphan", SIZE):
        with open_raw(mount / "closed"):
            # Past the first renewal.
            time.sleep(1.3)
            for path in paths:
                assert is_held(mount.server, path)
                path.unlink()
        doomed.kill()
        for path in paths[1:]:
            wait_until_let_go(mount, path)
        assert_pattern(kept.readall(), "kept", SIZE)


def test_a_restarted_server_is_made_to_hold_what_is_open(rig):
    mount = serve(rig, rig.directory())
    paths = [mount.source / name / "file" for name in ("kept", "swapped")]
    kept, swapped = [descriptor(rig, path, mount / path.parent.name / "file") for path in paths]
    with mount.server.dead():
        replace(paths[1])
    # Its descriptor shows in /proc before the server has entered it in its table.
    wait_for(lambda: server_stats(mount.server)["open_files"], "the file to be opened again")
    assert is_held(mount.server, paths[0])
    delete(paths[0])
    kept()
    with fails_with(errno.ESTALE):
        swapped()


def test_past_its_limit_the_server_says_that_it_lets_go(rig):
    limit = 128
    mount = serve(rig, rig.directory(), limits={resource.RLIMIT_NOFILE: limit})
    names = fill_folder(mount.source / "many", limit + 20, PAGE)
    with contextlib.ExitStack() as stack:
        files = {name: stack.enter_context(open_raw(mount / "many" / name, direct=True))
                 for name in names}
        wait_for(lambda: "closing some that clients have open" in mount.server.log(), "the log")
        for name, file in files.items():
            assert_pattern(read_at(file, PAGE), name, PAGE)
        # There is still room for a new client.
        assert len(os.listdir(rig.mount(mount.server, "/tree") / "many")) == len(names)

        for name in names:
            write_pattern(mount.source / "new", PAGE).rename(mount.source / "many" / name)
        for name, file in files.items():
            with unless_stale():
                assert_pattern(read_at(file, PAGE), name, PAGE)


@pytest.mark.heavy
@pytest.mark.time_limit(600)
def test_fifty_thousand_files_stay_readable(rig):
    count, enough = 50_000, 250_000
    # Only the guest's root may raise a hard limit.
    limit = scaled(resource.getrlimit(resource.RLIMIT_NOFILE)[1], enough)
    mount = serve(rig, rig.file_system("tmpfs", options="nr_inodes=0"), scaled(5, 60),
                  limits={resource.RLIMIT_NOFILE: limit})
    check = map_files(rig, mount, "many", count)
    if limit >= enough:
        (mount.source / "many").rename(mount.source / "renamed")
    outlast_idle_files(mount)
    check()
