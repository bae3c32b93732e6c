"""A file that is cut on the server: ESTALE for what is gone, and never zeros."""

import errno
import mmap
import os

import pytest

from support.checks import fails_with
from support.data import assert_pattern, let_age, open_raw, read_at, write_pattern
from support.machine import KIB, MIB
from support.sources import CONTAINED, unless_stale
from support.syscalls import Mapping, bind, closing, opened, read_whole

PAGE, SIZE = 4 * KIB, 3 * MIB
END = MIB + 77
ENDS = pytest.mark.parametrize("end", [END, MIB, 0], ids=["in-a-page", "at-a-page", "to-nothing"])


@pytest.fixture(scope="module")
def tree(module_rig):
    return module_rig.directory()


@pytest.fixture(scope="module")
def mounts(module_rig, tree):
    """Makes a mount for each set of options, once."""
    server, made = module_rig.serve(f"tree={tree}"), {}

    def mount(**options):
        if (key := repr(options)) not in made:
            made[key] = module_rig.mount(server, "/tree", **options)
        return made[key]
    return mount


@pytest.fixture
def source(tree, request):
    return write_pattern(tree / request.node.name, SIZE, label="file")


def open_as(kind, mounts, source, attr_timeout):
    mount = mounts(attr_timeout=attr_timeout, **({"cache": "none"} if kind == "uncached" else {}))
    return open_raw(mount / source.name, direct=kind == "direct")


@pytest.mark.parametrize("offset", [MIB, 2 * MIB], ids=["across", "beyond"])
@pytest.mark.parametrize("kind", ["cached", "direct", "uncached"])
def test_a_read_that_the_server_cuts_short_is_stale(mounts, source, kind, offset):
    with open_as(kind, mounts, source, 600) as file:
        os.truncate(source, END)
        with fails_with(errno.ESTALE):
            read_at(file, PAGE, offset)
        assert_pattern(read_at(file, MIB), "file", MIB)


def test_a_mapping_faults_where_the_file_is_gone(mounts, source):
    with Mapping(mounts(attr_timeout=600) / source.name, SIZE) as mapping:
        os.truncate(source, END)
        for offset in MIB, 2 * MIB:
            with fails_with(errno.EFAULT):
                mapping.read(PAGE, offset)
        assert_pattern(mapping.read(MIB), "file", MIB)


@ENDS
@pytest.mark.parametrize("kind", ["direct", "uncached"])
def test_without_the_page_cache_a_known_cut_is_the_end_of_the_file(mounts, source, kind, end):
    with open_as(kind, mounts, source, 0) as file:
        os.truncate(source, end)
        # The kernel shows the first reply and takes the second; O_DIRECT goes by what it took.
        assert [os.fstat(file.fileno()).st_size for _ in range(2)] == [end, end]
        assert_pattern(read_at(file, SIZE), "file", end)
        assert read_at(file, PAGE, 2 * MIB) == b""


@ENDS
@pytest.mark.parametrize("was_read", [False, True], ids=["unread", "read"])
def test_through_the_page_cache_a_known_cut_yields_right_bytes_or_is_stale(
        mounts, source, end, was_read):
    whole_pages = end - end % PAGE
    with open_as("cached", mounts, source, 0) as file:
        if was_read:
            assert_pattern(file.readall(), "file", SIZE)
        os.truncate(source, end)
        # Once it has grown back, zeros from behind the cut would be within the file.
        for size in end, end + 100, SIZE:
            write_pattern(source, size - end, end, label="file")
            assert os.fstat(file.fileno()).st_size == size
            assert_pattern(os.pread(file.fileno(), whole_pages, 0), "file", whole_pages)
            for offset in whole_pages, whole_pages + PAGE, 2 * MIB:
                with unless_stale():
                    assert_pattern(os.pread(file.fileno(), PAGE, offset), "file",
                                   min(max(size - offset, 0), PAGE), offset)


@ENDS
@pytest.mark.parametrize(**CONTAINED)
@pytest.mark.parametrize("way", ["path", "bound"])
def test_a_new_open_reads_the_shorter_file_whole(rig, mounts, source, way, contained, end):
    remote = mounts(attr_timeout=600, contained=contained) / source.name
    remote = bind(rig, remote) if way == "bound" else remote
    with opened(remote) as earlier:
        assert_pattern(os.read(earlier, 2 * MIB), "file", 2 * MIB)
        os.truncate(source, end)
        assert_pattern(read_whole(remote), "file", end)
    assert_pattern(read_whole(remote), "file", end)
    write_pattern(source, SIZE, label="again")
    assert_pattern(read_whole(remote), "again", SIZE)


def by_mapping(descriptor):
    with mmap.mmap(descriptor, 0, prot=mmap.PROT_READ) as memory, \
            closing(os.memfd_create("copy")) as copy:
        # The kernel does the copying, so that a fault is an error.
        return os.pread(copy, os.write(copy, memory), 0)


def by_sendfile(descriptor):
    with closing(os.memfd_create("copy")) as copy:
        return os.pread(copy, os.sendfile(copy, descriptor, 0, SIZE), 0)


SETTLED = [(read, way, met) for read in (by_mapping, by_sendfile) for way in ("path", "bound")
           for met in ("unnoticed", "met")]


def name_of(case):
    return f"{case[0].__name__}-{case[1]}-{case[2]}"


@pytest.fixture(scope="module")
def settled(module_rig, tree, mounts):
    """Files that were open when they were cut, a while ago."""
    names = {}
    for case in SETTLED:
        source = write_pattern(tree / name_of(case), SIZE, label="file")
        remote = mounts(attr_timeout=600) / source.name
        names[case] = bind(module_rig, remote) if case[1] == "bound" else remote
        with opened(names[case]) as descriptor:
            os.truncate(source, END)
            if case[2] == "met":
                with unless_stale():
                    assert os.pread(descriptor, PAGE, 2 * MIB) == b""
    let_age(source)
    return names


@pytest.mark.parametrize("case", SETTLED, ids=name_of)
def test_once_it_has_settled_the_shorter_file_can_be_mapped_and_sent(settled, case):
    with opened(settled[case]) as descriptor:
        assert_pattern(case[0](descriptor), "file", END)


@pytest.fixture(scope="module")
def aged(tree):
    """Files whose names the kernel will keep."""
    sources = [write_pattern(tree / f"aged{number}", SIZE, label="file") for number in range(4)]
    let_age(sources[-1])
    return sources


@pytest.mark.parametrize(**CONTAINED)
@pytest.mark.parametrize("reopened_at", [END, SIZE + 1], ids=["cut", "grown"])
def test_its_name_gives_a_whole_file_after_an_open_without_one(mounts, aged, reopened_at,
                                                               contained):
    source = aged.pop()
    remote = mounts(attr_timeout=600, contained=contained) / source.name
    remote.stat()
    with opened(remote) as earlier:
        os.truncate(source, reopened_at)
        with opened(f"/proc/self/fd/{earlier}"):
            os.truncate(source, END)
            with opened(remote) as descriptor:
                assert_pattern(by_mapping(descriptor), "file", END)
