"""Loads that are real programs or libraries. Prints "BYTES OPERATIONS SECONDS DIGEST".

Each does a fixed amount of work on PATH, and takes names from ORIGINAL, so that listing is not
timed. With --check, the digest covers all that was read. Libraries are imported where they are
used, so that the other loads run on any Python.
"""
import argparse
import importlib
import os
import random
import subprocess
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass, field
from functools import partial

from forked import in_processes
from formats import DUCKDB_QUERY, SAMPLE_SIZE, lmdb_key

PROCESSES = 4
RANK_THREADS = 8
POINT_QUERIES = 3000
STANDARD_MODULES = ("asyncio csv decimal email.mime.multipart http.server json "
                    "pydoc sqlite3 tarfile unittest.mock urllib.request xml.dom.minidom zipfile")


@dataclass
class Tally:
    bytes: int = 0
    operations: int = 0
    digest: int = 0
    start: float = field(default_factory=time.monotonic)
    end: float = 0

    def add(self, data):
        self.bytes += len(data)
        self.operations += 1
        self.digest += zlib.crc32(data) if arguments.check else 0

    def stop(self):
        self.end = time.monotonic()
        return self


def by_ranks(work):
    """The sum of what work(rank, tally) counts in each of several processes."""
    def count(rank):
        tally = Tally()
        work(rank, tally)
        return astuple(tally.stop())

    sizes, operations, digests, starts, ends = zip(*in_processes(PROCESSES, count))
    return Tally(sum(sizes), sum(operations), sum(digests), min(starts), max(ends))


def files(path):
    def work(rank, tally):
        for name in names[rank::PROCESSES]:
            with open(name, "rb") as file:
                tally.add(file.read())

    names = sorted(path + folder.removeprefix(arguments.original) + "/" + name
                   for folder, _, names in os.walk(arguments.original) for name in names)
    random.Random(0).shuffle(names)
    return by_ranks(work)


def lmdb_epoch(path):
    """As many samples as --size holds, however many there are."""
    import lmdb

    def opened(path):
        return lmdb.open(path, readonly=True, lock=False, readahead=False)

    def work(rank, tally):
        with opened(path).begin() as transaction:
            for number in numbers[rank::PROCESSES]:
                tally.add(transaction.get(lmdb_key(number)))

    with opened(arguments.original) as original:
        numbers = random.Random(0).sample(range(original.stat()["entries"]),
                                          arguments.size // SAMPLE_SIZE)
    return by_ranks(work)


def weights(path, cat_first=False):
    """As tensor parallelism loads them: each rank copies its slice of every tensor."""
    import torch
    from safetensors import safe_open

    def work(path, rank, tally):
        def load(name):
            whole = file.get_slice(name)
            rows, columns = (slice(rank * size // PROCESSES, (rank + 1) * size // PROCESSES)
                             for size in whole.get_shape())
            part = whole[rows] if name.endswith("rows") else whole[:, columns]
            return torch.empty(part.shape, dtype=part.dtype).copy_(part)

        with safe_open(path, "pt") as file, ThreadPoolExecutor(RANK_THREADS) as threads:
            for tensor in threads.map(load, file.keys()):
                tally.add(tensor.numpy().data.cast("B"))

    torch.set_num_threads(1)
    work(f"{arguments.original}/tiny.safetensors", 0, Tally())  # torch is not to come from disk
    model, start = f"{path}/model.safetensors", time.monotonic()
    if cat_first:
        with open(os.devnull, "a") as sink:
            subprocess.run(["cat", model], stdout=sink, check=True)
    cat_seconds = time.monotonic() - start
    tally = by_ranks(partial(work, model))
    tally.start -= cat_seconds
    return tally


def bytes_read():
    with open("/proc/self/io") as counts:
        return int(counts.readline().removeprefix("rchar:"))


def duckdb_query(path, attach):
    """Its bytes are those that DuckDB asked for."""
    import duckdb

    def query(name):
        with duckdb.connect() as database:
            before, tally = bytes_read(), Tally()
            database.execute(attach.format(name.replace("'", "''")))
            tally.add(repr(database.execute(DUCKDB_QUERY).fetchall()).encode())
            tally.bytes = bytes_read() - before
            return tally.stop()

    query(f"{arguments.original}/tiny")  # DuckDB is not to come from disk
    return query(f"{path}/events")


def sqlite_points(path):
    import sqlite3
    from urllib.parse import quote

    database = sqlite3.connect(f"file:{quote(path)}?mode=ro", uri=True)
    count, = database.execute("SELECT max(id) FROM records").fetchone()
    keys = random.Random(0).choices(range(1, count + 1), k=POINT_QUERIES)
    tally = Tally()
    for key in keys:
        tally.add(database.execute("SELECT value FROM records WHERE id = ?", [key]).fetchone()[0])
    return tally.stop()


def imports(path, modules):
    """Its operations are the files and folders below `path` that Python opens."""
    def count(event, details):
        if event in ("open", "os.listdir", "os.scandir") and str(details[0]).startswith(path):
            tally.add(str(details[0]).removeprefix(path).encode())

    tally = Tally()
    sys.addaudithook(count)
    for module in modules.split():
        if not importlib.import_module(module).__file__.startswith(path):
            sys.exit(f"{module} did not come from {path}")
    tally.bytes = 0
    return tally.stop()


def standard_imports(path):
    sys.path.insert(0, path)
    return imports(path, STANDARD_MODULES)


PROGRAMS = {
    "files": files,
    "lmdb": lmdb_epoch,
    "weights": weights,
    "cat-and-weights": partial(weights, cat_first=True),
    "parquet": partial(duckdb_query, attach="CREATE VIEW events AS FROM '{}.parquet'"),
    "duckdb": partial(duckdb_query, attach="ATTACH '{}.duckdb' AS file (READ_ONLY); USE file"),
    "sqlite": sqlite_points,
    "import": partial(imports, modules="transformers datasets"),
    "standard-import": standard_imports,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("program", choices=PROGRAMS)
parser.add_argument("path")
parser.add_argument("original")
parser.add_argument("--size", type=int, required=True, help="of the benchmark's data, in bytes")
parser.add_argument("--check", action="store_true")
arguments = parser.parse_args()
total = PROGRAMS[arguments.program](arguments.path)
print(total.bytes, total.operations, total.end - total.start, total.digest)
