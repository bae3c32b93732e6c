"""What the tests of trees share: kinds of file system, users, and the outcomes of a stale read."""

import contextlib
import errno
import os

from .processes import acting_as, run

OWNER, MEMBER, NAMED, STRANGER = 4001, 4002, 4003, 4004
GROUP = 5000
USERS = {OWNER: 5001, MEMBER: GROUP, NAMED: 5003, STRANGER: 5004}
CONTAINED = {"argnames": "contained", "argvalues": [False, True], "ids": ["beside", "contained"]}


def as_user(user):
    return acting_as(user, USERS[user])


def overlay(rig, lower, path=None):
    layers = rig.file_system("tmpfs")
    for name in "upper", "work":
        (layers / name).mkdir()
    return rig.file_system("overlay", path, f"lowerdir={lower},upperdir={layers}/upper,"
                                            f"workdir={layers}/work")


def empty_file_system(rig, kind):
    root = overlay(rig, rig.directory()) if kind == "overlay" else rig.file_system(kind)
    root.chmod(0o755)
    return root


def readers_of(path):
    """The users who can open a file, or list a directory whose name ends in .d."""
    def can_read(user):
        with as_user(user):
            try:
                os.listdir(path) if path.suffix == ".d" else os.close(os.open(path, os.O_RDONLY))
            except PermissionError:
                return False
        return True

    return set(filter(can_read, USERS))


def forget(mount):
    """Have the kernel drop the inodes of this mount alone: a remount shrinks its name cache."""
    run("mount", "--internal-only", "-o", "remount,ro", mount.path)


@contextlib.contextmanager
def unless_stale():
    """The body may end in ESTALE, and in no other error."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise
