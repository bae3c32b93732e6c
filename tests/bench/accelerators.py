"""Replays how simulated accelerators read in MLPerf Storage. It is no MLPerf result.

Each accelerator is a process. Its threads read whole files, up to two batches ahead, while it
sleeps through the steps. A file leaves the page cache once it is read, as in a dataset far larger
than memory. Prints "BYTES SAMPLES SECONDS UTILISATION", without the wait for the first batch.

usage: accelerators.py PATTERN COUNT FOLDER
"""
import itertools
import os
import sys
import threading
import time
from dataclasses import dataclass

from forked import in_processes

MOST = 64
SECONDS = 2


@dataclass(frozen=True)
class Pattern:
    file_size: int
    sample_size: int
    readers: int
    batch: int  # samples
    step: float  # seconds
    utilisation: float  # that passes

    @property
    def names(self):
        """So that no two readers share one."""
        return MOST * self.readers


# An H100's, from configs/dlio/workload in mlcommons/storage.
PATTERNS = {
    "unet3d": Pattern(147_000_000, 147_000_000, 4, 7, 0.323, 0.9),
    "resnet50": Pattern(1251 * 114_660, 114_660, 8, 400, 0.224, 0.9),
    "cosmoflow": Pattern(2_830_000, 2_830_000, 4, 1, 0.0035, 0.7),
}


def accelerate(pattern, paths):
    """Returns the bytes read, the steps done, and the time that those took."""
    room = threading.Semaphore(max(2 * pattern.batch, 2 * pattern.readers))
    ready = threading.Semaphore(0)
    sizes = [0] * pattern.readers

    def read(reader):
        sample = bytearray(pattern.sample_size)
        for path in itertools.cycle(paths[reader::pattern.readers]):
            with open(path, "rb") as file:
                for _ in range(pattern.file_size // pattern.sample_size):
                    room.acquire()
                    if file.readinto(sample) != len(sample):
                        raise EOFError(path)
                    sizes[reader] += len(sample)
                    ready.release()
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def take_batch():
        for _ in range(pattern.batch):
            ready.acquire()
            room.release()

    for reader in range(pattern.readers):
        threading.Thread(target=read, args=[reader], daemon=True).start()
    take_batch()
    start, steps = time.monotonic(), 0
    while time.monotonic() - start < SECONDS:
        time.sleep(pattern.step)
        take_batch()
        steps += 1
    return sum(sizes), steps, time.monotonic() - start


def give_up(failure):
    print(repr(failure.exc_value), file=sys.stderr, flush=True)
    os._exit(1)


def main(pattern, count, folder):
    threading.excepthook = give_up
    paths = [f"{folder}/{number}" for number in range(pattern.names)]
    sizes, steps, seconds = map(sum, zip(*in_processes(
        count, lambda number: accelerate(pattern, paths[number::count]))))
    print(sizes, steps * pattern.batch, seconds / count, steps * pattern.step / seconds)


if __name__ == "__main__":
    main(PATTERNS[sys.argv[1]], int(sys.argv[2]), sys.argv[3])
