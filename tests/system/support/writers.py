"""Writers that stop halfway, for as long as a test needs."""

import concurrent.futures
import ctypes
import multiprocessing
import os
import select

from .machine import PATIENCE
from .syscalls import Mapping, closing, opened, trap_missing_pages


def write_haltingly(path, data, offset, pause):
    """One write(), which stalls on a hole in its source until pause() returns."""
    with closing(os.memfd_create("source")) as memory, opened(path, os.O_WRONLY) as file:
        os.ftruncate(memory, len(data))
        os.pwrite(memory, data[:len(data) // 2], 0)
        source = Mapping(f"/proc/self/fd/{memory}", len(data), writable=True)
        buffer = (ctypes.c_char * len(data)).from_address(source.address)
        with concurrent.futures.ThreadPoolExecutor() as threads:
            with closing(trap_missing_pages(source)) as trap:
                written = threads.submit(os.pwrite, file, buffer, offset)
                assert select.select([trap], [], [], PATIENCE)[0]
                pause()
                os.pwrite(memory, data, 0)
            assert written.result() == len(data)


class Writer:
    """A process that runs write(*arguments, pause), and has come as far as its pause()."""

    def __init__(self, rig, write, *arguments):
        paused, self._resumed = multiprocessing.Semaphore(0), multiprocessing.Semaphore(0)

        def pause():
            paused.release()
            self._resumed.acquire()

        self._child = rig.fork(write, *arguments, pause)
        assert paused.acquire(timeout=PATIENCE), self._child.result(0)

    def finish(self):
        self._resumed.release()
        self._child.result()
