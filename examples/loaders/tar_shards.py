"""Streams tar shards with WebDataset through a PyTorch DataLoader; each worker takes whole shards.

Usage: tar_shards.py FOLDER, which holds *.tar with members KEY.jpg and KEY.cls
Prints a digest of each epoch, which is the same on the server's disk and on a mount.
"""

import hashlib
import sys
from pathlib import Path

import webdataset
from torch.utils.data import DataLoader


def main(folder: str) -> None:
    shards = sorted(str(path) for path in Path(folder).glob("*.tar"))
    samples = webdataset.WebDataset(shards, shardshuffle=False).to_tuple("jpg", "cls")
    loader = DataLoader(samples, batch_size=None, num_workers=min(4, len(shards)))
    for epoch in range(2):
        digest, count = hashlib.sha256(), 0
        for image, label in loader:
            digest.update(image + label)
            count += 1
        print(f"epoch {epoch}: {count} samples, {digest.hexdigest()}")


if __name__ == "__main__":
    main(sys.argv[1])
