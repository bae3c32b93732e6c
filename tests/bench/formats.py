"""Writes the data that programs.py reads, with the libraries that own the formats.

usage: formats.py FORMAT PATH SIZE
"""
import os
import sys

SAMPLE_SIZE = 110_000
TENSOR_SHAPE = 2048, 4096  # of 16-bit numbers
EVENT_COLUMNS = 12
DUCKDB_QUERY = ("SELECT c1 % 16 AS kind, count(*), max(c5), min(c9) FROM events "
                "GROUP BY kind ORDER BY kind")


def lmdb_key(number):
    return b"%08d" % number


def write_lmdb(path, size):
    import lmdb

    with lmdb.open(path, map_size=2 * size + (1 << 20), lock=False, sync=False) as database:
        count = size // SAMPLE_SIZE
        for first in range(0, count, 1000):
            with database.begin(write=True) as transaction:
                for number in range(first, min(first + 1000, count)):
                    transaction.put(lmdb_key(number), os.urandom(SAMPLE_SIZE))


def write_weights(path, size):
    import numpy
    from safetensors.numpy import save_file

    def tensors(count, shape):
        return {f"layer{number // 2:03}.by_{('rows', 'columns')[number % 2]}":
                numpy.frombuffer(os.urandom(2 * shape[0] * shape[1]), "float16").reshape(shape)
                for number in range(count)}

    os.mkdir(path)
    count = max(size // (2 * TENSOR_SHAPE[0] * TENSOR_SHAPE[1]), 2)
    save_file(tensors(count, TENSOR_SHAPE), f"{path}/model.safetensors")
    save_file(tensors(2, (16, 16)), f"{path}/tiny.safetensors")


def write_tables(path, size):
    """One table of columns that do not compress, as Parquet and as DuckDB's own file."""
    import duckdb

    os.mkdir(path)
    os.chdir(path)
    columns = ", ".join(f"hash(range, {number} + random()) AS c{number}"
                        for number in range(EVENT_COLUMNS))
    for name, rows in ("events", size // (8 * EVENT_COLUMNS)), ("tiny", 1000):
        with duckdb.connect(f"{name}.duckdb") as database:
            database.execute(f"CREATE TABLE main.events AS SELECT {columns} FROM range({rows})")
            database.execute(f"COPY main.events TO '{name}.parquet'")


def write_sqlite(path, size):
    import sqlite3

    with sqlite3.connect(path) as database:
        database.execute("CREATE TABLE records (id INTEGER PRIMARY KEY, value BLOB)")
        database.executemany("INSERT INTO records (value) VALUES (?)",
                             ([os.urandom(200)] for _ in range(size // 200)))


if __name__ == "__main__":
    globals()[f"write_{sys.argv[1]}"](sys.argv[2], int(sys.argv[3]))
