"""penstock ls shows exports and directories without a mount."""

import os

import pytest

from support.checks import assert_refused
from support.data import write_pattern
from support.machine import scaled
from support.reading import SMALL, arguments, as_nobody

pytestmark = pytest.mark.one_kernel
ODD_NAME = "two\nlines\\\x1b"
MANY = sorted(f"{number:05}".ljust(200, "x") for number in range(scaled(4000, 1000)))


@pytest.fixture(scope="module")
def server(module_rig):
    tree = write_pattern(module_rig.path / "tree/folder/file", 1234).parents[1]
    os.utime(tree / "folder/file", (0, 1_000_000_000))
    (tree / "folder/dangling").symlink_to("nowhere")
    (tree / "link").symlink_to("folder")
    (tree / ODD_NAME).touch()
    (tree / "many").mkdir()
    for name in MANY:
        os.mknod(tree / "many" / name)
    os.mkfifo(module_rig.path / "pipe")
    return module_rig.serve(*SMALL, tree, module_rig.path / "pipe",
                            write_pattern(module_rig.path / "image", 4096))


def ls(rig, server, path, *flags, how=None, **options):
    result = rig.run("penstock", "ls", *arguments(rig, server, path, **options), *flags,
                     env={"TZ": "UTC"}, **how or {})
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_the_exports_with_their_kinds_and_sizes(rig, server):
    rows = [line.split() for line in ls(rig, server, "/", "-l").splitlines()]
    assert [(row[0][0], row[-1]) for row in rows] == [("-", "image"), ("p", "pipe"), ("d", "tree")]
    assert rows[0][3] == "4096"


def test_details_through_a_symlink(rig, server):
    dangling, file = ls(rig, server, "/tree/link", "--long").splitlines()
    assert dangling.startswith("lrwxrwxrwx") and dangling.endswith(" dangling -> nowhere")
    assert file.split() == ["-rw-r--r--", "0", "0", "1234", "2001-09-09", "01:46", "file"]


@pytest.mark.host
@pytest.mark.parametrize("path", ["tree/folder/file", "tree/folder/dangling"])
def test_what_is_no_directory_is_shown_itself(rig, server, path):
    assert ls(rig, server, f"/{path}") == f"{path}\n"


@pytest.mark.host
def test_a_name_forges_no_line(rig, server):
    assert ls(rig, server, "/tree") == "folder\nlink\nmany\ntwo\\x0alines\\x5c\\x1b\n"
    assert ls(rig, server, "/tree", "-z") == f"folder\0link\0many\0{ODD_NAME}\0"


def test_a_listing_of_several_replies_with_no_privilege(rig, server):
    options, how = as_nobody(rig, server)
    assert ls(rig, server, "/tree/many", how=how, **options).split() == MANY


@pytest.mark.host
@pytest.mark.parametrize("path, complaint", [
    ("/tree/missing", "no such export or file"), ("/tree/../..", "leads out"),
    ("/tree/folder/file/below", "not a directory")])
def test_a_bad_path(rig, server, path, complaint):
    result = rig.run("penstock", "ls", *arguments(rig, server, path, transport="auto"))
    assert_refused(result, 1, complaint)
