"""Reads a folder of images, one subfolder for each class, through a PyTorch DataLoader.

Usage: image_folder.py FOLDER
Prints a digest of each epoch, which is the same on the server's disk and on a mount.
"""

import hashlib
import sys

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms


def main(folder: str) -> None:
    torch.manual_seed(0)
    prepare = transforms.Compose([transforms.CenterCrop(64), transforms.PILToTensor()])
    images = datasets.ImageFolder(folder, prepare)
    loader = DataLoader(images, batch_size=32, shuffle=True, num_workers=4)
    for epoch in range(2):
        digest = hashlib.sha256()
        for pixels, labels in loader:
            digest.update(pixels.numpy().tobytes() + labels.numpy().tobytes())
        print(f"epoch {epoch}: {len(images)} images, {digest.hexdigest()}")


if __name__ == "__main__":
    main(sys.argv[1])
