"""Readers that run in the background, check every byte, and show how far they have come.

Each kind is a generator that keeps its descriptor or mapping for life, and yields the number of
bytes that a step has checked.
"""

import mmap
import os
import random
import time

from .data import assert_pattern, open_raw, read_at, write_pattern
from .machine import KIB, MIB, PATIENCE
from .waiting import wait_for

PAGE = mmap.PAGESIZE


def check_range(file, path, length, offset):
    assert_pattern(read_at(file, length, offset), path.name, length, offset)
    return length


def streaming(path, chance, step=256 * KIB):
    """From start to end and again, with read-ahead."""
    size = path.stat().st_size
    with open_raw(path) as file:
        while True:
            for offset in range(0, size, step):
                yield check_range(file, path, min(step, size - offset), offset)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def seeking(path, chance):
    """O_DIRECT reads of any size, anywhere, so that each needs the server."""
    pages = path.stat().st_size // PAGE
    with open_raw(path, direct=True) as file:
        while True:
            count = chance.choices([1, 16, MIB // PAGE], [20, 10, 1])[0]
            yield check_range(file, path, count * PAGE, chance.randrange(pages - count) * PAGE)


def mapping(path, chance):
    with open_raw(path) as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as memory:
        memory.madvise(mmap.MADV_RANDOM)
        while True:
            offset = chance.randrange(len(memory) - PAGE)
            assert_pattern(memory[offset:offset + PAGE], path.name, PAGE, offset)
            memory.madvise(mmap.MADV_DONTNEED)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            yield PAGE


def browsing(folder, chance):
    """Lists a folder, and opens and reads its files. Each is named after its size."""
    names = sorted(os.listdir(folder))
    while True:
        assert sorted(os.listdir(folder)) == names
        for name in chance.sample(names, 4):
            assert_pattern((folder / name).read_bytes(), name, int(name))
            yield int(name)


def growing(source):
    """Appends to `source`, and reads that through an open that has no name to look up."""
    def following(path, chance):
        with open_raw(path) as held:
            while True:
                end, more = source.stat().st_size, chance.randint(1, 600)
                write_pattern(source, more, end)
                start = max(0, end - PAGE)
                with open_raw(f"/proc/self/fd/{held.fileno()}") as file:
                    yield check_range(file, path, end + more - start, start)
    return following


class Reader:
    """Runs kind(path, chance) in a child process, with `pause` seconds between its steps."""

    def __init__(self, rig, kind, path, pause=0.0, seed=0):
        self.name = f"{kind.__name__} {path.name}"
        self._shared = memoryview(mmap.mmap(-1, PAGE)).cast("Q")
        self._child = rig.fork(self._run, kind(path, random.Random(seed)), pause)
        rig.defer(self._child.check)

    steps = property(lambda self: self._shared[0])
    bytes = property(lambda self: self._shared[1])

    def _run(self, steps, pause):
        for length in steps:
            self._shared[0] += 1
            self._shared[1] += length
            if self._shared[2]:
                return
            time.sleep(pause)

    def has_made(self, steps):
        """Raises whatever has ended the reader."""
        if self._child.wait(0) is not None:
            self._child.result()
        return self.steps >= steps

    def finish(self):
        self._shared[2] = 1
        self._child.result()
        self._child.wait()


def wait_for_progress(readers, steps=2, timeout=PATIENCE):
    """Of two more steps, at least one has begun after this call."""
    for reader, goal in [(reader, reader.steps + steps) for reader in readers]:
        wait_for(lambda: reader.has_made(goal), f"the reader '{reader.name}' to go on", timeout)
