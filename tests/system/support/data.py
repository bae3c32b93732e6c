"""Test data in which every 512-byte sector of every file is different, and ways to read it.

The bytes are a function of a label and an offset, so any range can be checked without a copy
of the file. A file's label is its name unless the test says otherwise.
"""

import array
import fcntl
import hashlib
import mmap
import os
import random
import time
from pathlib import Path

import pytest

from .machine import MIB

SECTOR = 512
# A prime number of sectors, so that the filler lines up with no buffer size.
FILLER = random.Random(0).randbytes(127 * SECTOR)


def pattern(label, length, offset=0):
    """The bytes at [offset, offset + length) of the data called `label`."""
    first, skip = divmod(offset, SECTOR)
    sectors = -(-(skip + length) // SECTOR)
    origin = int.from_bytes(hashlib.sha1(os.fsencode(label)).digest()[:7], "little") + first
    turn = origin * SECTOR % len(FILLER)
    data = bytearray(FILLER[turn:] + FILLER[:turn]) * (sectors * SECTOR // len(FILLER) + 1)
    stamps = memoryview(data)[:sectors * SECTOR].cast("Q")
    stamps[::SECTOR // 8] = array.array("Q", range(origin, origin + sectors))
    return bytes(memoryview(data)[skip:skip + length])


def write_pattern(path, length, offset=0, label=None):
    """Put the pattern into a range of a file or device, creating a file if there is none."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
        file.seek(offset)
        for done in range(0, length, 8 * MIB):
            file.write(pattern(label or path.name, min(8 * MIB, length - done), offset + done))
    return path


def sparse_file(path, size):
    with open(path, "wb") as file:
        file.truncate(size)
    return path


def assert_same(actual, expected, what="the data"):
    """Like assert ==, but names the first wrong byte where pytest would print megabytes."""
    __tracebackhide__ = True
    if actual == expected:
        return
    common = min(len(actual), len(expected))
    start = next((at for at in range(0, common, SECTOR)
                  if actual[at:at + SECTOR] != expected[at:at + SECTOR]), common)
    at = start + len(os.path.commonprefix([bytes(actual[start:start + SECTOR]),
                                           bytes(expected[start:start + SECTOR])]))
    pytest.fail(f"{what}: got {len(actual)} bytes, expected {len(expected)}; at byte {at} got "
                f"{actual[at:at + 16].hex()!r}, expected {expected[at:at + 16].hex()!r}")


def assert_pattern(actual, label, length, offset=0):
    __tracebackhide__ = True
    assert_same(actual, pattern(label, length, offset), f"{label} from offset {offset}")


def open_raw(path, direct=False):
    """Open without Python's buffering, so that each read is one system call."""
    return open(os.open(path, os.O_RDONLY | (os.O_DIRECT if direct else 0)), "rb", buffering=0)


def read_at(file, length, offset=0):
    """One pread into a page-aligned buffer, as O_DIRECT wants."""
    with mmap.mmap(-1, length, mmap.MAP_PRIVATE) as buffer:
        return buffer[:os.preadv(file.fileno(), [buffer], offset)]


def read_range(path, length, offset=0, direct=False):
    with open_raw(path, direct) as file:
        return read_at(file, length, offset)


def read_and_pin(rig, path):
    """Read a file, and keep the kernel from evicting its pages while the rig lives. Pipes hold
    them, so the file is closed, and the mount can still have them dropped."""
    with open(path, "rb") as file:
        data = file.read()
        for offset in range(0, len(data), MIB):
            length = min(MIB, len(data) - offset)
            pipe, inlet = os.pipe()
            rig.defer(os.close, pipe)
            with open(inlet, "wb"):
                fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, length)
                assert os.sendfile(inlet, file.fileno(), offset, length) == length
    return data


def let_age(path):
    """Wait until `path` is old enough, two seconds, for a mount to trust its version."""
    time.sleep(max(0, os.lstat(path).st_ctime + 2.1 - time.time()))
