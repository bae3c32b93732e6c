"""Why a mount needs to see its callers: what the kernel tells a file system that is in a PID
namespace of its own. If one of these fails on a new kernel, the watchdog can do better there."""

import contextlib
import ctypes
import errno
import mmap
import os
import select
import signal
import stat
import struct
from pathlib import Path

import pytest

from support.aio import reading_asynchronously
from support.checks import fails_with
from support.daemons import Daemon
from support.data import open_raw, read_at, write_pattern
from support.machine import MIB, scaled
from support.namespaces import call, libc, next_child_in_new_pid_namespace
from support.waiting import wait_for

LOOKUP, OPEN, READ, INIT, INTERRUPT = 1, 14, 15, 26, 36
ASYNC_DIO, FOPEN_DIRECT_IO, ERESTARTSYS = 1 << 15, 1, 512
HEAD = struct.Struct("<4xIQ16xI4x")  # the operation, its number, and the caller's process
PAGE = mmap.PAGESIZE


class BareFileSystem:
    """Any name in it is a file, whose reads it leaves unanswered."""

    def __init__(self, rig, open_flags):
        self.path, self.device = rig.mount_point(), os.open("/dev/fuse", os.O_RDWR)
        rig.defer(os.close, self.device)
        self.answers = {
            INIT: struct.pack("<4I48x", 7, 31, 0, ASYNC_DIO),
            LOOKUP: struct.pack("<4Q8x2Q44xI24x", 2, 0, 999, 999, 2, MIB, stat.S_IFREG | 0o444),
            OPEN: struct.pack("<QI4x", 0, open_flags)}
        with next_child_in_new_pid_namespace():
            mounter = rig.fork(call, "mount", b"bare", bytes(self.path), b"fuse", ctypes.c_ulong(0),
                               b"fd=%d,rootmode=40000,user_id=0,group_id=0" % self.device)
        mounter.result()

    def reply(self, unique, body=b"", error=0):
        os.write(self.device, struct.pack("<IiQ", 16 + len(body), -error, unique) + body)

    def next_request(self, patience=0.0):
        """The next one that it has no answer for, or None."""
        while select.select([self.device], [], [], patience)[0]:
            operation, unique, caller = HEAD.unpack_from(os.read(self.device, 2 * MIB))
            if operation not in self.answers:
                return operation, unique, caller
            self.reply(unique, self.answers[operation])
        return None

    def refuse_the_rest(self):
        while request := self.next_request():
            with contextlib.suppress(FileNotFoundError):
                self.reply(request[1], error=errno.ENOSYS)


def read_directly(path, asynchronously):
    signal.signal(signal.SIGUSR1, lambda *_: None)
    descriptor, buffer = os.open(path, os.O_DIRECT), mmap.mmap(-1, PAGE)
    with (reading_asynchronously(descriptor, PAGE, [0]) if asynchronously
          else contextlib.nullcontext()):
        if not asynchronously:
            libc.read(descriptor, ctypes.byref(ctypes.c_char.from_buffer(buffer)), PAGE)


@pytest.mark.parametrize("open_flags, asynchronously, told", [
    (0, False, []), (0, True, []), (FOPEN_DIRECT_IO, False, [INTERRUPT]),
    (FOPEN_DIRECT_IO, True, [])], ids=["read", "aio", "read-direct_io", "aio-direct_io"])
def test_the_kernel_says_the_same_of_a_killed_reader_as_of_one_that_handles_a_signal(
        rig, open_flags, asynchronously, told):
    for number in signal.SIGUSR1, signal.SIGKILL:
        system = BareFileSystem(rig, open_flags)
        reader = rig.fork(read_directly, system.path / "file", asynchronously)
        operation, unique, caller = wait_for(system.next_request, "the read")
        assert (operation, caller) == (READ, 0)
        reader.signal(number)
        heard = [wait_for(system.next_request, "the interrupt") for _ in told]
        assert [(operation, caller) for operation, _, caller in heard] == [(n, 0) for n in told]
        # Not even a kill that follows a handled signal is told.
        reader.signal(signal.SIGKILL)
        assert system.next_request(scaled(0.1, 0.5)) is None
        # Only an answer ends the reader, and none makes the kernel decide by itself.
        assert reader.wait(0) is None
        with fails_with(errno.EINVAL):
            system.reply(unique, error=ERESTARTSYS)
        system.reply(unique, error=errno.EINTR)
        wait_for(lambda: system.refuse_the_rest() or reader.wait(0) is not None, "its end")


def test_the_shipped_manifest_mounts_in_the_hosts_pid_namespace():
    manifest = Path(__file__).parents[2] / "examples/kubernetes/mount.yaml"
    assert "\n      hostPID: true\n" in manifest.read_text()


def test_a_killed_direct_reader_ends_with_the_timeout_and_the_log_says_why(rig):
    image = write_pattern(rig.path / "tree/image", MIB)
    server = rig.serve(image.parent)
    mount = rig.mount(server, contained=True, timeout=scaled(1.5, 4))

    def read():
        with open_raw(mount / "tree/image", direct=True) as file:
            signal.raise_signal(signal.SIGSTOP)
            read_at(file, PAGE, MIB // 2)

    reader = rig.fork(read)
    wait_for(reader.is_stopped, "the open")
    with server.frozen():
        reader.signal(signal.SIGCONT)
        wait_for(lambda: reader.state() == "D", "the read")
        reader.signal(signal.SIGKILL)
        assert reader.wait() == -signal.SIGKILL
    assert mount.counter("timeouts") == 1
    assert "PID namespace" in Daemon.log(mount)
