"""Draws batches of random slices from a file of 16-bit tokens, mapping it anew for each batch.

Usage: numpy_memmap.py FILE
Prints a digest, which is the same on the server's disk and on a mount.
"""

import hashlib
import sys

import numpy
from numpy.typing import NDArray

BATCHES, BATCH_SIZE, CONTEXT = 20, 16, 1024


def draw_batch(path: str, generator: numpy.random.Generator) -> NDArray[numpy.uint16]:
    tokens = numpy.memmap(path, dtype=numpy.uint16, mode="r")
    starts = generator.integers(len(tokens) - CONTEXT, size=BATCH_SIZE)
    return numpy.stack([tokens[start:start + CONTEXT] for start in starts])


def main(path: str) -> None:
    generator = numpy.random.default_rng(0)
    digest = hashlib.sha256()
    for _ in range(BATCHES):
        digest.update(draw_batch(path, generator).tobytes())
    print(f"{BATCHES * BATCH_SIZE} slices, {digest.hexdigest()}")


if __name__ == "__main__":
    main(sys.argv[1])
