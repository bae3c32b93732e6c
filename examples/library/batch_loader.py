"""Draws batches of random slices from a file of 16-bit tokens, through libpenstock.

Each slice lands in its row of a numpy array with no copy, and the next batch arrives while the
caller works on this one.

Usage: batch_loader.py HOST:/PATH [OPTIONS]
Prints the same digest as ../loaders/numpy_memmap.py does on the server's disk.
"""

import contextlib
import ctypes
import hashlib
import os
import sys
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_uint64, c_void_p

import numpy
from numpy.typing import NDArray

BATCHES, BATCH_SIZE, CONTEXT = 20, 16, 1024

# struct penstock_read and struct penstock_completion, so that numpy fills a batch of them at once.
READ = numpy.dtype([("file", numpy.uintp), ("buffer", numpy.uintp), ("length", numpy.uint64),
                    ("offset", numpy.uint64), ("tag", numpy.uint64)], align=True)
COMPLETION = numpy.dtype([("tag", numpy.uint64), ("result", numpy.int64)])
Attributes = c_uint64 * 12  # struct penstock_attributes, which starts with the size

library = ctypes.CDLL("libpenstock.so.0")
library.penstock_error.restype = ctypes.c_char_p


def check(result: int) -> int:
    if result < 0:
        raise OSError(-result, os.fsdecode(library.penstock_error()))
    return result


class Loader(contextlib.ExitStack):
    """Under a DataLoader, make one in each worker: a connection does not survive fork."""

    def __init__(self, source: str, options: str = "") -> None:
        super().__init__()
        self.arrays = numpy.empty((2, BATCH_SIZE, CONTEXT), numpy.uint16)
        server, self.file, self.queue = c_void_p(), c_void_p(), c_void_p()
        attributes = Attributes()
        with contextlib.ExitStack() as undo:
            check(library.penstock_connect(os.fsencode(source), os.fsencode(options),
                                           byref(server)))
            undo.callback(library.penstock_disconnect, server)
            check(library.penstock_open(server, b"", byref(self.file), attributes))
            undo.callback(library.penstock_close, self.file)
            check(library.penstock_register(server, c_void_p(self.arrays.ctypes.data),
                                            c_size_t(self.arrays.nbytes)))
            check(library.penstock_queue_create(server, byref(self.queue)))
            undo.callback(library.penstock_queue_destroy, self.queue)
            self.push(undo.pop_all())
        self.tokens: int = attributes[0] // self.arrays.itemsize

    def request(self, batch: NDArray[numpy.uint16], generator: numpy.random.Generator) -> None:
        reads = numpy.zeros(BATCH_SIZE, READ)
        reads["file"] = self.file.value
        reads["buffer"] = batch.ctypes.data + numpy.arange(BATCH_SIZE) * batch.strides[0]
        reads["length"] = batch[0].nbytes
        starts = generator.integers(self.tokens - CONTEXT, size=BATCH_SIZE)
        reads["offset"] = starts * batch.itemsize
        check(library.penstock_submit(self.queue, c_void_p(reads.ctypes.data), BATCH_SIZE))

    def wait(self) -> None:
        completions = numpy.zeros(BATCH_SIZE, COMPLETION)
        done = 0
        while done < BATCH_SIZE:  # in short waits, between which Python sees Ctrl-C
            done += check(library.penstock_reap(
                self.queue, c_void_p(completions[done:].ctypes.data), BATCH_SIZE - done, 100))
        if check(int(completions["result"].min())) < CONTEXT * self.arrays.itemsize:
            raise EOFError("the file has shrunk")

    def batches(self, count: int,
                generator: numpy.random.Generator) -> Iterator[NDArray[numpy.uint16]]:
        """A batch is valid until the next one is asked for."""
        self.request(self.arrays[0], generator)
        for number in range(count):
            self.wait()
            if number + 1 < count:
                self.request(self.arrays[(number + 1) % 2], generator)
            yield self.arrays[number % 2]


def main(source: str, options: str = "") -> None:
    digest = hashlib.sha256()
    with Loader(source, options) as loader:
        for batch in loader.batches(BATCHES, numpy.random.default_rng(0)):
            digest.update(batch.data)
    print(f"{BATCHES * BATCH_SIZE} slices, {digest.hexdigest()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
