"""Loads a safetensors checkpoint, which the library maps privately, from several threads.

Usage: safetensors_weights.py FILE
Prints a digest, which is the same on the server's disk and on a mount.
"""

import hashlib
import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from safetensors import safe_open


def main(path: str) -> None:
    digest = hashlib.sha256()
    with safe_open(path, framework="pt") as checkpoint, ThreadPoolExecutor(8) as threads:
        def load(name: str) -> torch.Tensor:
            # The copy is what reads the file, as a move to a GPU would.
            tensor: torch.Tensor = checkpoint.get_tensor(name).clone()
            return tensor

        names = sorted(checkpoint.keys())
        for tensor in threads.map(load, names):
            digest.update(tensor.flatten().view(torch.uint8).numpy().tobytes())
    print(f"{len(names)} tensors, {digest.hexdigest()}")


if __name__ == "__main__":
    main(sys.argv[1])
