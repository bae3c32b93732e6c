"""Readers that wait for a dead or frozen server can be killed, and handle signals unharmed."""

import contextlib
import ctypes
import mmap
import os
import signal
import threading
import time

import pytest

from support.aio import reading_asynchronously
from support.daemons import libc
from support.data import open_raw, pattern, write_pattern
from support.machine import MIB, PATIENCE, scaled
from support.waiting import wait_for

SIZE = 4 * MIB
LENGTH, OFFSET = 8192, 3 * MIB

outages = pytest.mark.parametrize("outage", ["dead", "frozen"])


def pause():
    """Let the test take the server away."""
    signal.raise_signal(signal.SIGSTOP)


# These call libc themselves, because Python would hide an EINTR by trying again.

def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def reading(path, direct=False):
    buffer = mmap.mmap(-1, LENGTH, mmap.MAP_PRIVATE)
    with open_raw(path, direct) as file:
        pause()
        checked(libc.pread(file.fileno(), ctypes.byref(ctypes.c_char.from_buffer(buffer)),
                           ctypes.c_size_t(LENGTH), ctypes.c_long(OFFSET)))
    return buffer[:] == pattern(path.name, LENGTH, OFFSET)


def reading_direct(path):
    return reading(path, direct=True)


def faulting(path):
    with open_raw(path) as file:
        mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    pause()
    return mapping[OFFSET:OFFSET + LENGTH] == pattern(path.name, LENGTH, OFFSET)


def opening(path):
    path.stat()
    pause()
    return os.read(checked(libc.open(bytes(path), os.O_RDONLY)), 99) == pattern(path.name, 99)


def looking_up(path):
    pause()
    return checked(libc.access(bytes(path), os.F_OK)) == 0


def listing(path):
    pause()
    return path.name in os.listdir(path.parent)


WAYS = [reading, reading_direct, faulting, opening, looking_up, listing]


@pytest.fixture(scope="module")
def exports(module_rig):
    """Each way of waiting has a drive and a file of its own, so that none waits on another."""
    return [export for way in WAYS for export in (
        write_pattern(module_rig.path / way.__name__, SIZE),
        write_pattern(module_rig.path / f"tree-{way.__name__}" / "file", SIZE).parent)]


def paused_readers(rig, mount):
    def handling_signals(way, path):
        signal.signal(signal.SIGUSR1, lambda *_: None)
        return way(path)

    cases = [(way, f"tree-{way.__name__}/file") for way in WAYS]
    cases += [(way, way.__name__) for way in (reading, reading_direct, faulting, opening)]
    readers = {name: rig.fork(handling_signals, way, mount / name) for way, name in cases}
    wait_for(lambda: all(reader.is_stopped() for reader in readers.values()), "readers to pause")
    return readers


def resume_until_blocked(readers):
    for reader in readers.values():
        reader.signal(signal.SIGCONT)
    for name, reader in readers.items():
        wait_for(lambda: reader.state() in "SD", f"{name} to wait for the server")
    # Until the mount has taken a request from the kernel, the kernel itself lets its reader die.
    time.sleep(scaled(0.1, 0.5))


@outages
@pytest.mark.sees_callers
def test_waiting_readers_can_be_killed_and_the_mount_unmounted(rig, exports, outage):
    mount = rig.share(*exports)
    readers = paused_readers(rig, mount)
    with getattr(mount.server, outage)():
        resume_until_blocked(readers)
        for index, reader in enumerate(readers.values()):
            reader.signal((signal.SIGKILL, signal.SIGTERM)[(index + (outage == "dead")) % 2])
        deadline = time.monotonic() + PATIENCE
        endings = {name: reader.wait(max(0, deadline - time.monotonic()))
                   for name, reader in readers.items()}
        assert set(endings.values()) == {-signal.SIGKILL, -signal.SIGTERM}, endings
        mount.unmount()


@outages
@pytest.mark.sees_callers
def test_a_handled_signal_fails_no_request(rig, exports, outage):
    mount = rig.share(*exports)
    readers = paused_readers(rig, mount)
    with getattr(mount.server, outage)():
        resume_until_blocked(readers)
        for reader in readers.values():
            reader.signal(signal.SIGUSR1)
        # Long enough for the mount to look at its interrupted requests.
        time.sleep(1.2)
    assert {name: reader.result() for name, reader in readers.items()} == dict.fromkeys(
        readers, True)


def test_sigterm_ends_a_mount_whose_readers_wait(rig, exports):
    mount = rig.share(*exports)
    readers = paused_readers(rig, mount)
    with mount.server.frozen():
        resume_until_blocked(readers)
        mount.stop()
        assert [name for name, reader in readers.items() if reader.wait() is None] == []


@pytest.mark.sees_callers
@pytest.mark.parametrize("killed", [True, False], ids=["killed", "spared"])
def test_asynchronous_reads_of_an_ended_thread_last_as_long_as_its_process(rig, exports, killed):
    def read(path):
        with open_raw(path, direct=True) as file, contextlib.ExitStack() as waiting:
            def submit():
                results.append(waiting.enter_context(
                    reading_asynchronously(file.fileno(), LENGTH, [OFFSET])))
                time.sleep(scaled(0.8, 2))  # for the watchdog to see this thread

            pause()
            results, thread = [], threading.Thread(target=submit)
            thread.start()
            wait_for(lambda: not os.path.exists(f"/proc/self/task/{thread.native_id}"), "its end")
            pause()
        return results[0][:] == pattern(path.name, LENGTH, OFFSET)

    mount = rig.share(*exports)
    reader = rig.fork(read, mount / "reading")
    wait_for(reader.is_stopped, "the open")
    with mount.server.frozen():
        reader.signal(signal.SIGCONT)
        wait_for(lambda: mount.counter("fuse_reads") and reader.is_stopped(), "the thread's end")
        reader.signal(signal.SIGKILL if killed else signal.SIGCONT)
        assert reader.wait(PATIENCE if killed else 0.6) == (-signal.SIGKILL if killed else None)
    assert killed or reader.result()
