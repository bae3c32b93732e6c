"""Namespaces that keep a run's mounts to itself, and that put a program in a container."""

import contextlib
import ctypes
import os

from .processes import run

CLONE_NEWNS, CLONE_NEWPID = 0x20000, 0x20000000
MS_BIND, MS_REC, MS_PRIVATE, MS_SHARED = 0x1000, 0x4000, 0x40000, 0x100000

libc = ctypes.CDLL(None, use_errno=True)


def call(name, *arguments):
    if getattr(libc, name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def mount(source, target, flags=0, kind=None):
    call("mount", os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None)


def share_mounts_below(folder):
    """Make `folder` a mount through which containers hand out what they mount."""
    mount(folder, folder, MS_BIND)
    mount("none", folder, MS_SHARED)


@contextlib.contextmanager
def next_child_in_new_pid_namespace():
    """The child is process 1 there and has no wrapper, so its id and status are its own."""
    with open("/proc/self/ns/pid", "rb") as ours:
        call("unshare", CLONE_NEWPID)
        try:
            yield
        finally:
            call("setns", ours.fileno(), CLONE_NEWPID)


def mount_own_proc():
    """For that child to call: /proc then shows its namespace alone."""
    call("unshare", CLONE_NEWNS)
    mount("none", "/proc", MS_REC | MS_PRIVATE)
    mount("proc", "/proc", kind=b"proc")


def keep_mounts_private():
    """Move to a mount namespace of our own. A namespace that a test makes holds copies of all the
    mounts that it saw, and a copy would keep another run's client from ending."""
    call("unshare", CLONE_NEWNS)
    mount("none", "/", MS_REC | MS_PRIVATE)
    run("umount", "--all", "--lazy", "--types", "fuse.penstock")
