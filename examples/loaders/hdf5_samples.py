"""Reads the rows of an HDF5 dataset in random order from several processes, which all lock it.

Usage: hdf5_samples.py FILE DATASET
Prints a digest, which is the same on the server's disk and on a mount.
"""

import functools
import hashlib
import random
import sys
from concurrent.futures import ProcessPoolExecutor

import h5py

WORKERS = 4


def read_rows(path: str, dataset: str, rows: list[int]) -> bytes:
    digest = hashlib.sha256()
    with h5py.File(path, "r", locking=True) as file:
        for row in rows:
            digest.update(file[dataset][row].tobytes())
    return digest.digest()


def main(path: str, dataset: str) -> None:
    with h5py.File(path, "r") as file:
        rows = list(range(len(file[dataset])))
    random.Random(0).shuffle(rows)
    with ProcessPoolExecutor(WORKERS) as workers:
        digests = workers.map(functools.partial(read_rows, path, dataset),
                              [rows[worker::WORKERS] for worker in range(WORKERS)])
        print(f"{len(rows)} rows, {hashlib.sha256(b''.join(digests)).hexdigest()}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
