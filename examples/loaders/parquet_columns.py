"""Reads chosen columns of a folder of Parquet files with Arrow: footers, then ranges in parallel.

Usage: parquet_columns.py FOLDER COLUMN...
Prints a digest, which is the same on the server's disk and on a mount.
"""

import hashlib
import sys

import pyarrow.dataset


def main(folder: str, columns: list[str]) -> None:
    digest, rows = hashlib.sha256(), 0
    for batch in pyarrow.dataset.dataset(folder, format="parquet").to_batches(columns=columns):
        digest.update(repr(batch.to_pydict()).encode())
        rows += batch.num_rows
    print(f"{rows} rows, {digest.hexdigest()}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
