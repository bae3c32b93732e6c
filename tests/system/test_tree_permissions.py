"""An open is judged by the server's present permissions, of the file and of each directory that
it walks, however long the kernel may trust what it holds."""

import contextlib
import errno
import fcntl
import itertools
import multiprocessing
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.checks import fails_with
from support.data import let_age
from support.machine import scaled
from support.processes import run
from support.sources import CONTAINED, GROUP, MEMBER, OWNER, USERS, as_user, empty_file_system
from support.syscalls import bind, opened, read_to_end, read_whole
from support.waiting import wait_for

PUBLIC, SECRET = b"public", b"a secret, and longer"
# How many cases to make at a time, so that they settle in one wait.
STOCK = {"tmpfs": scaled(330, 280), "ext4": 16, "xfs": 10, "btrfs": 10, "overlay": 10}


class Case:
    """`folder` holds `file`, `below/file` and a `link` to a file outside. MEMBER may use them
    all, through the group."""

    def __init__(self, root):
        self.root, self.folder, self.file = root, root / "folder", root / "folder/file"
        (self.folder / "below").mkdir(parents=True)
        for path in self.file, self.folder / "below/file", root / "outside":
            path.write_bytes(PUBLIC)
        (self.folder / "link").symlink_to("../outside")
        for path in self.folder, self.file:
            os.chown(path, OWNER, GROUP)
            path.chmod(0o750)

    def add_program(self):
        program = shutil.copy(shutil.which("true"), self.folder / "true")
        os.chown(program, OWNER, GROUP)
        program.chmod(0o750)
        return program


class Site:
    """A server with cases that have settled, and its mounts."""

    def __init__(self, rig):
        self.roots = {kind: empty_file_system(rig, kind) for kind in STOCK}
        self._numbers = itertools.count()
        self._stock = {kind: self._make(kind, count) for kind, count in STOCK.items()}
        self.server = rig.serve(*[f"{kind}={root}" for kind, root in self.roots.items()])
        self.mounts = {contained: rig.mount(self.server, attr_timeout=600, contained=contained)
                       for contained in (False, True)}

    def _make(self, kind, count):
        return [Case(self.roots[kind] / str(next(self._numbers))) for _ in range(count)]

    def case(self, contained=False, aged=True, kind="tmpfs"):
        """An unused case. Its `remote` is its folder on the mount."""
        if aged:
            self._stock[kind] = self._stock[kind] or self._make(kind, STOCK[kind])
            case = self._stock[kind].pop()
            let_age(case.file)
        else:
            [case] = self._make(kind, 1)
        case.export = f"/{kind}/{case.root.name}/folder"
        case.remote = self.mounts[contained] / case.export[1:]
        return case


@pytest.fixture(scope="module")
def site(module_rig):
    return Site(module_rig)


# Ways to shut MEMBER out.

def by_mode(path):
    path.chmod(0o700)


def by_owner(path):
    os.chown(path, OWNER, GROUP + 100)


def by_acl(path):
    """The mode stays as it was."""
    run("setfacl", "-m", f"user:{MEMBER}:-", path)


# Ways to name what is on the mount. With `bound` and `reopened`, the kernel looks nothing up.

def path(rig, remote):
    return remote


def path_while_open(rig, remote):
    reopened(rig, remote)
    return remote


def bound(rig, remote):
    return bind(rig, remote)


def reopened(rig, remote):
    descriptor = os.open(remote, os.O_RDONLY)
    rig.defer(os.close, descriptor)
    return Path(f"/proc/self/fd/{descriptor}")


def in_bound_directory(rig, remote):
    return bind(rig, remote.parent) / remote.name


def each(name, *functions):
    return pytest.mark.parametrize(name, functions, ids=lambda function: function.__name__)


def outcome(user, attempt):
    with as_user(user):
        try:
            return attempt()
        except OSError as error:
            return errno.errorcode[error.errno]


def assert_only_the_owner_gets(expected, attempt, first=MEMBER):
    """Whoever comes first meets what the kernel held from before."""
    users = [first, OWNER + MEMBER - first, first]
    assert [outcome(user, attempt) for user in users] == [
        expected if user == OWNER else "EACCES" for user in users]


def leave(file):
    pass


def append(file):
    with open(file, "ab") as stream:
        stream.write(SECRET)


def rewrite(file):
    with open(file, "r+b") as stream:
        stream.write(SECRET[:len(PUBLIC)])


def check_closing_a_file(rig, case, way, close, write, first=MEMBER):
    name = way(rig, case.remote / "file")
    assert outcome(MEMBER, lambda: read_whole(name)) == PUBLIC
    close(case.file)
    write(case.file)
    assert_only_the_owner_gets(case.file.read_bytes(), lambda: read_whole(name), first)


@pytest.mark.parametrize(**CONTAINED)
@each("close", by_mode, by_owner, by_acl)
@each("way", path, path_while_open, bound, reopened, in_bound_directory)
def test_a_file_that_was_closed(rig, site, way, close, contained):
    for write, first, aged in itertools.product([append, rewrite, leave], [MEMBER, OWNER],
                                                scaled([True, False], [True])):
        check_closing_a_file(rig, site.case(contained, aged), way, close, write, first)


def read_file(folder):
    return read_whole(folder / "file")


def read_new_file(folder):
    return read_whole(folder / "new")


def read_further_down(folder):
    return read_whole(folder / "below/file")


def follow_link(folder):
    return read_whole(folder / "link")


def list_it(folder):
    return sorted(os.listdir(folder))


def list_further_down(folder):
    return os.listdir(folder / "below")


USES = [read_file, read_new_file, read_further_down, follow_link, list_it, list_further_down]


def check_closing_a_directory(case, name, use, close, first=MEMBER):
    for earlier in read_file if use is read_new_file else use, list_it:
        assert outcome(MEMBER, lambda: earlier(name)) == earlier(case.folder)
    close(case.folder)
    if use in (read_new_file, list_it):
        (case.folder / "new").write_bytes(SECRET)
    assert_only_the_owner_gets(use(case.folder), lambda: use(name), first)


@pytest.mark.parametrize(**CONTAINED)
@each("use", *USES)
@each("way", path, bound, reopened)
def test_a_directory_that_was_closed(rig, site, way, use, contained):
    firsts = scaled([MEMBER, OWNER], [MEMBER])
    for close, first in itertools.product([by_mode, by_owner, by_acl], firsts):
        case = site.case(contained, aged=close is by_mode or use is read_file)
        # So that the link leads to the same file from within a bind mount.
        if way is bound and use is follow_link:
            shutil.copy(case.root / "outside", rig.path)
        check_closing_a_directory(case, way(rig, case.remote), use, close, first)


@pytest.mark.parametrize("first", [MEMBER, OWNER], ids=["member-first", "owner-first"])
@each("use", read_file, read_new_file, list_it)
def test_a_mounts_root_that_was_closed(rig, site, use, first):
    case = site.case()
    mount = rig.mount(site.server, case.export, attr_timeout=600)
    check_closing_a_directory(case, mount.path, use, by_mode, first)


@each("close", by_mode, by_acl)
@pytest.mark.parametrize("kind", [kind for kind in STOCK if kind != "tmpfs"])
def test_on_every_file_system(rig, site, kind, close):
    for way, contained in (bound, False), (path, True):
        check_closing_a_file(rig, site.case(contained, kind=kind), way, close, append)
    for use in read_file, read_new_file, follow_link:
        case = site.case(kind=kind)
        check_closing_a_directory(case, case.remote, use, close)


@pytest.mark.parametrize(**CONTAINED)
@pytest.mark.parametrize("closed, way", [("program", path), ("program", bound), ("folder", path)])
def test_running_a_program(rig, site, closed, way, contained):
    def start(user):
        try:
            return subprocess.call([name], user=user, group=USERS[user], extra_groups=[])
        except OSError as error:
            return errno.errorcode[error.errno]

    for users in (MEMBER, OWNER), (OWNER, MEMBER):
        case = site.case(contained)
        program = case.add_program()
        name = way(rig, case.remote / program.name)
        assert start(MEMBER) == 0
        # Reading stays allowed.
        (program if closed == "program" else case.folder).chmod(0o740)
        assert {user: start(user) for user in users} == {MEMBER: "EACCES", OWNER: 0}


@each("close", by_mode, by_owner, by_acl)
@pytest.mark.parametrize("closed", ["file", "folder"])
def test_a_permission_that_is_given_back_counts_at_once(site, closed, close):
    case = site.case()
    target = getattr(case, closed)
    close(target)
    assert outcome(MEMBER, lambda: read_file(case.remote)) == "EACCES"
    run("setfacl", "--remove-all", target)
    os.chown(target, OWNER, GROUP)
    target.chmod(0o750)
    assert outcome(MEMBER, lambda: read_file(case.remote)) == PUBLIC


@pytest.mark.parametrize(**CONTAINED)
def test_a_closed_directory_stops_nobody_who_does_not_walk_it(rig, site, contained):
    case = site.case(contained)
    below = case.remote / "below"
    names = [bind(rig, below) / "file", bind(rig, below / "file"), reopened(rig, below) / "file",
             reopened(rig, below / "file"), "file"]

    def from_below():
        os.chdir(below)
        by_mode(case.folder)
        # Before the mount has met the change on a walk, and after.
        return [outcome(MEMBER, lambda: read_whole(name))
                for name in [*names, below / "file", *names]]

    assert rig.fork(from_below).result() == [PUBLIC] * 5 + ["EACCES"] + [PUBLIC] * 5


def test_a_descriptor_from_before_keeps_reading(site):
    case = site.case()
    with contextlib.ExitStack() as stack:
        with as_user(MEMBER):
            descriptor = stack.enter_context(opened(case.remote / "file"))
        by_mode(case.file)
        assert_only_the_owner_gets(PUBLIC, lambda: read_file(case.remote))
        assert outcome(MEMBER, lambda: read_to_end(descriptor)) == PUBLIC


def read_start(name):
    with opened(name) as descriptor:
        return os.read(descriptor, len(PUBLIC))


def keep_growing(file):
    with open(file, "ab", buffering=0) as stream:
        while True:
            stream.write(b"+")


@pytest.mark.parametrize(**CONTAINED)
@each("way", path, bound, reopened)
@pytest.mark.alone
def test_a_file_that_is_closed_while_it_keeps_growing(rig, site, way, contained):
    case = site.case(contained)
    name = way(rig, case.remote / "file")
    rig.fork(keep_growing, case.file)
    wait_for(lambda: case.file.stat().st_size > len(PUBLIC), "the file to grow")
    for first in [MEMBER, OWNER] * scaled(10, 2):
        case.file.chmod(0o750)
        assert outcome(MEMBER, lambda: read_start(name)) == PUBLIC
        by_mode(case.file)
        assert_only_the_owner_gets(PUBLIC, lambda: read_start(name), first)


@pytest.mark.parametrize(**CONTAINED)
@pytest.mark.parametrize("closed, way", [("file", path), ("file", bound), ("folder", path)])
def test_no_open_that_begins_after_a_chmod_slips_through_beside_others(
        rig, site, closed, way, contained):
    case, users = site.case(contained), [MEMBER] * 4 + [OWNER] * 2
    name = way(rig, case.remote / "file")
    # The phases are: open, closing, closed, opening. Each opener notes the last that it tried.
    phase, tried = multiprocessing.RawValue("i"), multiprocessing.RawArray("i", [-1] * len(users))
    last = 4 * scaled(15, 3)

    def keep_opening(index, user):
        wrong = []
        while (began := phase.value) < last:
            result = outcome(user, lambda: read_start(name))
            is_closed = began % 4 == 2 and phase.value == began
            allowed = ([PUBLIC] if user == OWNER else
                       ["EACCES"] if is_closed else [PUBLIC, "EACCES"])
            if result not in allowed:
                wrong.append((user, began, result))
            # The kernel can refuse by itself just after an opening, so we wait to get in.
            if began % 4 or result == PUBLIC:
                tried[index] = began
        return wrong[:3]

    openers = [rig.fork(keep_opening, *each) for each in enumerate(users)]
    while phase.value < last:
        wait_for(lambda: min(tried) == phase.value, "each opener to try")
        phase.value += 1
        getattr(case, closed).chmod(0o700 if phase.value % 4 == 1 else 0o750)
        phase.value += 1
    assert [wrong for opener in openers for wrong in opener.result()] == []


def add_link(file):
    os.link(file, file.with_name("second"))


def add_attribute(file):
    os.setxattr(file, "user.note", b"x")


def rewrite_keeping_mtime(file):
    before = file.stat()
    rewrite(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(**CONTAINED)
@each("change", add_link, add_attribute, rewrite_keeping_mtime)
def test_a_change_of_ctime_alone_drops_pages_and_keeps_locks(site, change, contained):
    case, mount = site.case(contained, kind="ext4"), site.mounts[contained]
    with opened(case.remote / "file") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        assert read_to_end(holder) == PUBLIC
        change(case.file)
        with mount.counting() as growth, opened(case.remote / "file") as rival:
            assert read_to_end(rival) == case.file.read_bytes()
            with fails_with(errno.EWOULDBLOCK):
                fcntl.flock(rival, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert growth["read_bytes"] >= len(PUBLIC)
