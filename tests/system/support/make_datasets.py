"""Writes a small dataset in each format of examples/loaders/, with the libraries that read it.

Usage: make_datasets.py FOLDER
"""

import sys
from pathlib import Path

import h5py
import numpy
import pyarrow.parquet
import safetensors.numpy
import webdataset
from PIL import Image


def main(root):
    generator = numpy.random.default_rng(1)

    images = [root / f"images/class-{index % 10}/{index}.jpg" for index in range(400)]
    for path in images:
        path.parent.mkdir(parents=True, exist_ok=True)
        side = generator.integers(150, 500)
        Image.fromarray(generator.integers(256, size=(side, side, 3), dtype="uint8")).save(path)

    (root / "shards").mkdir()
    with webdataset.ShardWriter(f"{root}/shards/%03d.tar", maxcount=50, verbose=0) as shards:
        for index, path in enumerate(images):
            shards.write({"__key__": path.stem, "jpg": path.read_bytes(), "cls": index % 10})

    safetensors.numpy.save_file(
        {f"layer.{index}": generator.random((512, 1000 + index), "float32") for index in range(32)},
        root / "model.safetensors")

    (root / "table").mkdir()
    for index in range(4):
        columns = {name: generator.integers(2**62, size=100000) for name in ("id", "skip", "label")}
        pyarrow.parquet.write_table(pyarrow.table(columns), root / f"table/{index}.parquet",
                                    row_group_size=20000)

    with h5py.File(root / "volumes.h5", "w") as file:
        file.create_dataset("scans", data=generator.random((500, 128, 128), "float32"),
                            chunks=(1, 128, 128))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
