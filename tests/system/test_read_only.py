"""Every change gives EROFS, on drives and in trees, and the server holds nothing writable."""

import errno
import os

import pytest

from support.checks import fails_with
from support.data import assert_pattern, write_pattern
from support.processes import run

CHANGES = {
    "open for writing": lambda file, new: os.open(file, os.O_WRONLY),
    "open for both": lambda file, new: os.open(file, os.O_RDWR),
    "open and cut": lambda file, new: os.open(file, os.O_RDONLY | os.O_TRUNC),
    "truncate": lambda file, new: os.truncate(file, 0),
    "chmod": lambda file, new: os.chmod(file, 0o777),
    "chown": lambda file, new: os.chown(file, 1, 1),
    "utime": lambda file, new: os.utime(file),
    "setxattr": lambda file, new: os.setxattr(file, "user.note", b"x"),
    "removexattr": lambda file, new: os.removexattr(file, "user.note"),
    "unlink": lambda file, new: os.unlink(file),
    "rename": os.rename,
    "link": os.link,
    "symlink": os.symlink,
    "create": lambda file, new: os.open(new, os.O_CREAT | os.O_RDONLY),
    "tmpfile": lambda file, new: os.open(new.parent, os.O_TMPFILE | os.O_WRONLY),
    "mkdir": lambda file, new: os.mkdir(new),
    "mkfifo": lambda file, new: os.mkfifo(new),
    "rmdir": lambda file, new: os.rmdir(file.parent / "tree"),
}


@pytest.fixture(scope="module")
def mount(module_rig):
    tree = write_pattern(module_rig.path / "tree/file", 5000).parent
    (tree / "tree").mkdir()
    return module_rig.share(tree, write_pattern(module_rig.path / "file", 5000))


@pytest.mark.parametrize("name", ["file", "tree/file"], ids=["drive", "tree"])
def test_every_change_gives_erofs(mount, name):
    file = mount / name
    for what, change in CHANGES.items():
        print(what)
        with fails_with(errno.EROFS):
            change(file, file.with_name("new"))
    assert not os.access(file, os.W_OK)
    assert os.statvfs(file).f_flag & os.ST_RDONLY
    assert_pattern(file.read_bytes(), "file", 5000)


def test_the_server_needs_no_write_access(rig):
    # Root may write to anything but a read-only file system or device.
    disk = rig.file_system("ext4")
    image = write_pattern(disk / "tree/file", 8192)
    run("mount", "-o", "remount,ro", disk)
    mount = rig.share(image, image.parent, f"device={rig.loop(image, 512, '-r')}")
    for name in "file", "tree/file", "device":
        assert_pattern((mount / name).read_bytes(), "file", 8192)
