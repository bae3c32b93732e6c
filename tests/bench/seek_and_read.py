"""A load that has to be Python: 4 KiB reads at random places through open()'s own buffer, whose
size the file system chooses. Takes and prints what load.c does."""
import argparse
import os
import random
import sys
import time

BLOCK = 4096

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=1)
parser.add_argument("--original")
parser.add_argument("path")
arguments = parser.parse_args()

original = os.open(arguments.original, os.O_RDONLY) if arguments.original else None
with open(arguments.path, "rb") as file:
    offsets = list(range(0, file.seek(0, os.SEEK_END), BLOCK))
    random.shuffle(offsets)
    reads = 0
    start = time.monotonic()
    while offsets and time.monotonic() - start < arguments.seconds:
        offset = file.seek(offsets.pop())
        block = file.read(BLOCK)
        if original is not None and block != os.pread(original, BLOCK, offset):
            sys.exit(f"{arguments.path}: wrong bytes at {offset}")
        reads += 1
    print(reads * BLOCK, reads, time.monotonic() - start)
