"""The data that all contenders serve. It is random, so no two blocks are alike.

    tree/large      one large file, and the bytes of the drive
    tree/small/     files of 20 to 200 KB, about as many bytes in all
    tree/medium/    files of 1.1 to 4.5 MB, likewise
    tree/names/     many empty files, to be walked
"""
import contextlib
import os
import random
import shutil
import tempfile
import time
from pathlib import Path

from machine import Failure, Session, run

MIB = 1 << 20
FILES_IN_FOLDER = 100
SETTLING = 2  # seconds until Penstock trusts a file's times


def write_large(path, size):
    with open(path, "wb") as file:
        for _ in range(size // MIB):
            file.write(os.urandom(MIB))


def write_files(path, sizes):
    for number, size in enumerate(sizes):
        folder = path / f"{number // FILES_IN_FOLDER:04}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number:07}").write_bytes(os.urandom(size))


def write_small(path, size):
    sizes = random.Random(0)
    write_files(path, (sizes.randint(20_000, 200_000) for _ in range(size // 110_000)))


def write_medium(path, size):
    sizes = random.Random(0)
    write_files(path, (sizes.randint(1_100_000, 4_500_000) for _ in range(size // 2_800_000 + 1)))


def write_names(path, size):
    write_files(path, [0] * (size // MIB * 20))


WRITERS = {"large": write_large, "small": write_small, "medium": write_medium, "names": write_names}


class Data:
    """Makes the parts that the folder lacks. Parts made for another size are thrown away."""

    def __init__(self, folder, size, parts):
        self.size = size
        self.tree = folder / str(size) / "tree"
        self.drive = self.tree / "large"
        partial = self.tree.with_name("partial")
        for stale in {*folder.iterdir(), partial} - {self.tree.parent}:
            shutil.rmtree(stale, ignore_errors=True)
        self.tree.mkdir(parents=True, exist_ok=True)

        missing = [part for part in parts if not (self.tree / part).exists()]
        for part in missing:
            partial.mkdir(exist_ok=True)
            WRITERS[part](partial / part, size)
            (partial / part).rename(self.tree / part)
        if missing:
            run("sync", "--file-system", self.tree)
            time.sleep(SETTLING)


@contextlib.contextmanager
def in_folder(parent, size, parts, keep):
    if keep:
        folder = parent / "penstock-bench-data"
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid != os.geteuid():
            raise Failure(f"{folder} belongs to another user: remove it")
        yield Data(folder, size, parts)
    else:
        with tempfile.TemporaryDirectory(prefix="penstock-bench-", dir=parent) as folder:
            yield Data(Path(folder), size, parts)


@contextlib.contextmanager
def on_guest_drives(scratch, size, parts):
    """The tree on ext4 on one of the guest's drives, and the large file's bytes raw on another."""
    drives = os.environ["PENSTOCK_NVME"].split()
    raw, formatted = drives[0], drives[7]
    with Session(scratch) as session:
        run("mkfs.ext4", "-q", "-m0", "-O", "^has_journal", "-E", "lazy_itable_init=1", formatted)
        session.mount("-o", "noinit_itable", formatted)
        data = Data(session.mountpoint, size, parts | {"large"})
        run("dd", f"if={data.drive}", f"of={raw}", "bs=1M", "oflag=direct")
        data.drive = Path(raw)
        yield data
