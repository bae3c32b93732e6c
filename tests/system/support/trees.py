"""A tree with one of everything, and a description of any tree that two copies must share."""

import collections
import errno
import hashlib
import os
import socket
import stat

from .data import sparse_file, write_pattern
from .machine import KIB, MIB

ODD_NAMES = [b" ", b"two words", b"line\nbreak", b"tab\t", b"-rf", b"...", b".hidden", b"%s%n",
             b"back\\slash", b"a=b,c:d", "größe-数据".encode(), b"\xff\xfe not utf-8", b"x" * 255,
             bytes(range(1, 47)) + bytes(range(48, 256)), b"CASE", b"case"]
SIZES = [0, 1, 4095, 4096, 100 * KIB, MIB, MIB + 1, 2 * MIB + 12345]


def build_sampler(root):
    for size in SIZES:
        write_pattern(root / f"sizes/{size}", size)
    for name in ODD_NAMES:
        write_pattern(root / "names" / os.fsdecode(name), 100)
    write_pattern(root / os.fsdecode(b"odd \xff\n folder") / "inside", 100)
    (root / "empty").mkdir()

    for name, target in [("relative", "sizes/1"), ("folder", "sizes"), ("dangling", "nowhere"),
                         ("absolute", "/no/such/place"), ("loop", "loop"), ("long", "y/" * 500),
                         ("odd", os.fsdecode(b"\xff\n"))]:
        (root / name).symlink_to(target)

    first = write_pattern(root / "links/first", 5000)
    os.link(first, root / "links/second")
    os.link(first, root / "third")

    sparse = sparse_file(root / "sparse", 4 * MIB)
    for offset in MIB, 3 * MIB - 64 * KIB:
        write_pattern(sparse, 64 * KIB, offset)

    for index, mode in enumerate([0o000, 0o600, 0o444, 0o755, 0o4755, 0o2750]):
        file = write_pattern(root / f"modes/{mode:o}", 10)
        os.chown(file, 1000 + index, 3_000_000_000 + index)
        file.chmod(mode)
    (root / "modes").chmod(0o1775)

    for name, time in [("exact", 1234567890_123456789), ("epoch", 0), ("late", 2**33 * 10**9 + 1),
                       ("early", -86400 * 10**9 - 1)]:
        os.utime(write_pattern(root / f"times/{name}", 10), ns=(time, time))
    return root


def add_special_files(root):
    root.mkdir()
    os.mkfifo(root / "fifo")
    os.mknod(root / "zero", stat.S_IFCHR | 0o666, os.makedev(1, 5))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(root / "socket"))
    return root


def walk(root):
    """Yield (relative path, lstat) for everything below root."""
    for folder, folders, files in os.walk(root):
        for name in folders + files:
            path = os.path.join(folder, name)
            yield os.path.relpath(path, root), os.lstat(path)


def describe(root):
    """Each entry's attributes, contents and hard links; not its access time or inode number."""
    entries, links = dict(walk(root)), collections.defaultdict(set)
    for name, status in entries.items():
        links[status.st_dev, status.st_ino].add(name)

    def contents(path, mode):
        if stat.S_ISREG(mode):
            return hashlib.sha1(path.read_bytes()).hexdigest()
        return os.readlink(path) if stat.S_ISLNK(mode) else None

    return {name: (oct(status.st_mode), status.st_uid, status.st_gid, status.st_size,
                   status.st_nlink, status.st_blocks, status.st_rdev, status.st_mtime_ns,
                   status.st_ctime_ns, links[status.st_dev, status.st_ino],
                   contents(root / name, status.st_mode))
            for name, status in entries.items()}


def seek_answers(path):
    """What SEEK_DATA and SEEK_HOLE say from offsets all over a file."""
    def seek(offset, whence):
        try:
            return os.lseek(file.fileno(), offset, whence)
        except OSError as error:
            return errno.errorcode[error.errno]

    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        return [seek(offset, whence) for offset in [*range(0, size, MIB // 2 + 1), size]
                for whence in (os.SEEK_DATA, os.SEEK_HOLE)]


def fill_folder(folder, count, size=0):
    """Make `count` files, and return their names."""
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"sample-{index:07}.jpg" for index in range(count)]
    for name in names:
        if size:
            write_pattern(folder / name, size)
        else:
            os.mknod(f"{folder}/{name}", stat.S_IFREG | 0o644)
    return names
