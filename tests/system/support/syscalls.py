"""System calls that Python lacks. Their numbers from 424 on are the same on every machine."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import signal
import struct
from pathlib import Path

from .daemons import MNT_DETACH, unmount
from .waiting import wait_for

AT_FDCWD, AT_EMPTY_PATH = -100, 0x1000
CLONE_NEWUSER = 0x10000000
MADV_PAGEOUT = 21
MAX_HANDLE_SIZE = 128
OPEN_TREE, MOVE_MOUNT, PROCESS_MADVISE, MOUNT_SETATTR = 428, 429, 440, 442
OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH, MOUNT_ATTR_IDMAP = 1, 4, 0x100000
USERFAULTFD = {"x86_64": 323, "aarch64": 282}
UFFDIO_API, UFFD_API = 0xC018AA3F, 0xAA
UFFDIO_REGISTER, UFFDIO_REGISTER_MODE_MISSING = 0xC020AA00, 1

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = libc.syscall.restype = ctypes.c_long


def call(name, *arguments):
    result = getattr(libc, name)(*[ctypes.c_long(each) if isinstance(each, int) else each
                                   for each in arguments])
    if result == -1:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


@contextlib.contextmanager
def closing(descriptor):
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def opened(path, flags=0):
    """A bare descriptor. Python's own open() calls fstat, which can refresh a stale size."""
    return closing(os.open(path, os.O_RDONLY | flags))


def read_to_end(descriptor):
    return b"".join(iter(lambda: os.read(descriptor, 1 << 20), b""))


def read_whole(path):
    with opened(path) as descriptor:
        return read_to_end(descriptor)


def handle_of(path):
    handle = ctypes.create_string_buffer(struct.pack("I", MAX_HANDLE_SIZE), 8 + MAX_HANDLE_SIZE)
    call("name_to_handle_at", AT_FDCWD, os.fsencode(path), handle, ctypes.byref(ctypes.c_int()), 0)
    return handle.raw


def opened_by_handle(root, handle):
    with opened(root) as descriptor:
        return closing(call("open_by_handle_at", descriptor, handle, os.O_RDONLY))


def bind(rig, source, id_shift=None):
    """Bind-mount a file or a directory. With `id_shift`, its owners show that much higher."""
    target = rig.unique_path("bound")
    target.mkdir() if source.is_dir() else target.touch()
    with closing(call("syscall", OPEN_TREE, AT_FDCWD, os.fsencode(source),
                      OPEN_TREE_CLONE)) as tree:
        if id_shift:
            with user_namespace(rig, id_shift) as namespace:
                attributes = struct.pack("4Q", MOUNT_ATTR_IDMAP, 0, 0, namespace)
                call("syscall", MOUNT_SETATTR, tree, b"", AT_EMPTY_PATH, attributes,
                     len(attributes))
        call("syscall", MOVE_MOUNT, tree, b"", AT_FDCWD, os.fsencode(target),
             MOVE_MOUNT_F_EMPTY_PATH)
    # Forcing it, as the rig would, aborts the mount that it came from.
    rig.defer(unmount, target, MNT_DETACH)
    return target


@contextlib.contextmanager
def user_namespace(rig, id_shift):
    def inhabit():
        call("unshare", CLONE_NEWUSER)
        signal.pause()

    child, ours = rig.fork(inhabit), os.readlink("/proc/self/ns/user")
    wait_for(lambda: os.readlink(child.proc("ns/user")) != ours, "a user namespace")
    for name in "uid_map", "gid_map":
        child.proc(name).write_text(f"0 {id_shift} 65536")
    with opened(child.proc("ns/user")) as namespace:
        child.kill()
        yield namespace


class Mapping:
    """A shared mapping that, unlike Python's, keeps no descriptor."""

    def __init__(self, path, size, writable=False):
        protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        with opened(path, os.O_RDWR if writable else 0) as descriptor:
            self.address = call("mmap", 0, size, protection, mmap.MAP_SHARED, descriptor, 0)
        self.size = size

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        if self.address:
            call("munmap", self.address, self.size)
        self.address = None

    def read(self, length, offset=0):
        """The kernel does the copying, so that what would be SIGBUS is EFAULT or a short result."""
        with closing(os.memfd_create("copy")) as copy:
            os.pwrite(copy, (ctypes.c_char * length).from_address(self.address + offset), 0)
            return os.pread(copy, length, 0)

    def write(self, data):
        ctypes.memmove(self.address, data, len(data))


def evict(path):
    """Drop the cached pages of one file, but for those that are mapped."""
    with opened(path) as descriptor:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def page_out(pid):
    """Drop the pages of its program that a process has mapped."""
    program = os.readlink(f"/proc/{pid}/exe")
    ranges = [[int(address, 16) for address in line.split()[0].split("-")]
              for line in Path(f"/proc/{pid}/maps").read_text().splitlines()
              if line.endswith(program)]
    assert ranges
    with closing(os.pidfd_open(pid)) as process:
        for start, end in ranges:
            call("syscall", PROCESS_MADVISE, process, struct.pack("2Q", start, end - start), 1,
                 MADV_PAGEOUT, 0)


def trap_missing_pages(mapping):
    """Whatever touches a hole of this mapping of shared memory waits until the returned
    descriptor is closed, and makes that readable."""
    trap = call("syscall", USERFAULTFD[os.uname().machine], os.O_NONBLOCK)
    fcntl.ioctl(trap, UFFDIO_API, bytearray(struct.pack("3Q", UFFD_API, 0, 0)))
    fcntl.ioctl(trap, UFFDIO_REGISTER, bytearray(
        struct.pack("4Q", mapping.address, mapping.size, UFFDIO_REGISTER_MODE_MISSING, 0)))
    return trap
