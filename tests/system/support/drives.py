"""Eight block devices with known contents: the guest's NVMe drives, or else loop devices."""

import os
from dataclasses import dataclass
from pathlib import Path

from .data import sparse_file, write_pattern
from .machine import GIB, MIB, NVME, scaled


@dataclass
class Drive:
    path: Path
    size: int
    block_size: int

    @property
    def name(self):
        """The name of its export, and the label of its pattern."""
        return self.path.name

    @property
    def extents(self):
        """The (length, offset) ranges that hold the pattern: start, end, and around 4 GiB."""
        extents = [(scaled(8, 3) * MIB, 0), (MIB, self.size - MIB)]
        if self.size >= 4 * GIB + MIB:
            extents.append((2 * MIB, 4 * GIB - MIB))
        return extents


def fill(path):
    device = Path("/sys/class/block") / path.resolve().name
    drive = Drive(path, int((device / "size").read_text()) * 512,
                  int((device / "queue/logical_block_size").read_text()))
    for length, offset in drive.extents:
        write_pattern(path, length, offset)
    with open(path, "rb") as file:
        os.fsync(file.fileno())
    return drive


def eight_drives(rig):
    sizes = [16 * MIB + 512, 16 * MIB + 4096] * 3 + [16 * MIB, 5 * GIB]
    paths = NVME or [rig.loop(sparse_file(rig.unique_path("image"), size), (512, 4096)[index % 2])
                     for index, size in enumerate(sizes)]
    return [fill(Path(path)) for path in paths]


def bytes_read(path):
    """What the kernel has read so far from the drive under this file."""
    device = os.stat(path).st_dev
    figures = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text()
    return int(figures.split()[2]) * 512
