"""The data that all contenders serve. It is random, so no two blocks are alike.

    tree/large      one large file, and the bytes of the drive
    tree/small/     files of 20 to 200 KB, about as many bytes in all
    tree/medium/    files of 1.1 to 4.5 MB, likewise
    tree/names/     many empty files, to be walked
    tree/modules/   a copy of Python's standard library

The other parts are for programs.py and accelerators.py.
"""
import contextlib
import os
import random
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from accelerators import PATTERNS
from machine import Failure, Session, run

MIB = 1 << 20
ENVIRONMENT = "."  # a part that is the whole tree: the conda environment, served where it lies
FILES_IN_FOLDER = 100
SETTLING = 2  # seconds until Penstock trusts a file's times


def write_large(path, size):
    with open(path, "wb") as file:
        for _ in range(size // MIB):
            file.write(os.urandom(MIB))


def write_files(path, sizes):
    """The names tell bare_fuse.c what is a folder, and the size of what is not."""
    for number, size in enumerate(sizes):
        folder = path / f"f{number // FILES_IN_FOLDER:04}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{size}-{number}").write_bytes(os.urandom(size))


def write_small(path, size):
    sizes = random.Random(0)
    write_files(path, (sizes.randint(20_000, 200_000) for _ in range(size // 110_000)))


def write_medium(path, size):
    sizes = random.Random(0)
    write_files(path, (sizes.randint(1_100_000, 4_500_000) for _ in range(size // 2_800_000 + 1)))


def write_names(path, size):
    write_files(path, [0] * (size // MIB * 20))


def write_modules(path, size):
    """By tar, since Python's own copy takes minutes in the guest."""
    path.mkdir()
    run("bash", "-o", "pipefail", "-c",
        'tar -cC "$0" --exclude={test,lib2to3,distutils,"config-*","*-packages"} . | tar -xC "$1"',
        Path(os.__file__).parent, path)


def write_linked(pattern, path, size):
    """Many names, which a mount caches apart, for few files."""
    path.mkdir()
    count = size // pattern.file_size + 1
    for number in range(max(count, pattern.names)):
        if number < count:
            (path / str(number)).write_bytes(os.urandom(pattern.file_size))
        else:
            os.link(path / str(number % count), path / str(number))


def writers(python):
    def by_library(name, scale=lambda size: size, python=python):
        return lambda path, size: run(python, Path(__file__).with_name("formats.py"), name, path,
                                      scale(size))

    return {
        "large": write_large, "small": write_small, "medium": write_medium, "names": write_names,
        "modules": write_modules, "lmdb": by_library("lmdb"),
        "huge-lmdb": by_library("lmdb", lambda size: 1024 * MIB + 4 * size),
        "weights": by_library("weights"), "tables": by_library("tables"),
        "sqlite": by_library("sqlite", lambda size: size // 8, sys.executable),
        **{name: partial(write_linked, pattern) for name, pattern in PATTERNS.items()},
    }


class Data:
    """Makes the parts that the folder lacks. Parts made for another size are thrown away."""

    def __init__(self, folder, size, parts, python):
        self.size = size
        self.tree = folder / str(size) / "tree"
        self.drive = self.tree / "large"
        unfinished = self.tree.with_name("partial")
        for stale in {*folder.iterdir(), unfinished} - {self.tree.parent}:
            shutil.rmtree(stale, ignore_errors=True)
        self.tree.mkdir(parents=True, exist_ok=True)

        missing = [part for part in parts if not (self.tree / part).exists()]
        for part in missing:
            unfinished.mkdir(exist_ok=True)
            writers(python)[part](unfinished / part, size)
            (unfinished / part).rename(self.tree / part)
        if missing:
            run("sync", "--file-system", self.tree)
            time.sleep(SETTLING)


@contextlib.contextmanager
def in_folder(parent, size, parts, python, keep):
    if keep:
        folder = parent / "penstock-bench-data"
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid != os.geteuid():
            raise Failure(f"{folder} belongs to another user: remove it")
        yield Data(folder, size, parts, python)
    else:
        with tempfile.TemporaryDirectory(prefix="penstock-bench-", dir=parent) as folder:
            yield Data(Path(folder), size, parts, python)


@contextlib.contextmanager
def on_guest_drives(scratch, size, parts, python):
    """The tree on ext4 on one of the guest's drives, and the large file's bytes raw on another."""
    drives = os.environ["PENSTOCK_NVME"].split()
    raw, formatted = drives[0], drives[7]
    with Session(scratch) as session:
        run("mkfs.ext4", "-q", "-m0", "-O", "^has_journal", "-E", "lazy_itable_init=1", formatted)
        session.mount("-o", "noinit_itable", formatted)
        data = Data(session.mountpoint, size, parts | {"large"}, python)
        run("dd", f"if={data.drive}", f"of={raw}", "bs=1M", "oflag=direct")
        data.drive = Path(raw)
        yield data
