"""The kernel tries an open twice at most, and some of its callers only once. A change on the server
must cost nobody who is still allowed more than that."""

import os
import subprocess
import threading
import time
from pathlib import Path

import pytest

from support.data import assert_pattern, let_age, open_raw, write_pattern
from support.machine import scaled
from support.processes import run
from support.sources import CONTAINED
from support.syscalls import bind
from support.waiting import wait_for

SHORTENED = scaled(10, 3)
DOUBT_SECONDS = 2


@pytest.fixture(scope="module")
def tree(module_rig):
    tree = module_rig.directory()
    for contained in False, True:
        for number in range(SHORTENED):
            write_pattern(tree / f"shortened-{contained}-{number}", 50000)
    let_age(write_pattern(tree / "busy/a/b/file", 100))
    return tree


@pytest.fixture(scope="module")
def server(module_rig, tree):
    return module_rig.serve(f"tree={tree}")


@pytest.mark.parametrize(**CONTAINED)
def test_all_who_open_a_shortened_file_together_get_it_through_the_page_cache(
        rig, server, tree, contained):
    mount = rig.mount(server, "/tree", attr_timeout=600, contained=contained)

    def send(path):
        with open_raw(path) as file, open(os.memfd_create("copy"), "rb") as copy:
            while os.sendfile(copy.fileno(), file.fileno(), None, 100000):
                pass
            return os.pread(copy.fileno(), 100000, 0)

    for number in range(SHORTENED):
        name = f"shortened-{contained}-{number}"
        (mount / name).stat()
        (mount / name).read_bytes()
        os.truncate(tree / name, 10000)
        before = mount.counter("requests")
        with server.frozen():
            senders = [rig.fork(send, mount / name) for _ in range(3)]
            wait_for(lambda: mount.counter("requests") >= before + 3, "all three opens")
        for sender in senders:
            assert_pattern(sender.result(), name, 10000)


@pytest.mark.parametrize(**CONTAINED)
@pytest.mark.parametrize("change", ["g+w", "o-rx"])
def test_a_symlink_into_another_directory_after_chmod_of_both(rig, server, tree, change, contained):
    top = write_pattern(tree / f"linked-{change}-{contained}/blobs/file", 100).parents[1]
    (top / "snapshot").mkdir()
    (top / "snapshot/link").symlink_to("../blobs/file")
    link = rig.mount(server, "/tree", attr_timeout=600, contained=contained) / top.name
    link /= "snapshot/link"
    assert_pattern(link.read_bytes(), "file", 100)
    run("chmod", "-R", change, top)
    assert_pattern(link.read_bytes(), "file", 100)


def test_changes_that_deny_nobody_anything_fail_no_open(rig, server, tree):
    path = rig.mount(server, "/tree") / "busy/a/b/file"
    stop = threading.Event()

    def toggle():
        while not stop.is_set():
            for folder in "busy", "busy/a", "busy/a/b":
                (tree / folder).chmod((tree / folder).stat().st_mode ^ 0o020)

    def read():
        for _ in range(scaled(300, 20)):
            assert_pattern(path.read_bytes(), "file", 100)

    readers = [rig.fork(read) for _ in range(3)]
    toggler = threading.Thread(target=toggle)
    toggler.start()
    try:
        for reader in readers:
            reader.result()
    finally:
        stop.set()
        toggler.join()


@pytest.mark.parametrize("change, wait", [("g+w", 0), ("o-rx", DOUBT_SECONDS)])
def test_an_overlay_goes_on_listing_after_a_chmod_above_it(rig, server, tree, change, wait):
    top = write_pattern(tree / f"overlaid-{change}/lower/merged/old", 100).parents[2]
    lower = rig.mount(server, "/tree", attr_timeout=600) / top.name / "lower"
    layers = rig.file_system("tmpfs")
    write_pattern(layers / "upper/merged/new", 100)
    (layers / "work").mkdir()
    merged = rig.file_system("overlay", options=f"lowerdir={lower},upperdir={layers}/upper,"
                                                f"workdir={layers}/work") / "merged"
    run("chmod", change, top)
    (lower / "merged/old").read_bytes()
    time.sleep(wait)
    for _ in range(2):
        assert run("ls", merged).split() == ["new", "old"]


def test_the_root_lists_across_a_restart_after_a_chmod(rig):
    source = write_pattern(rig.directory() / "file", 100).parent
    server = rig.serve(f"tree={source}")
    mount = rig.mount(server, "/tree")
    source.chmod(0o775)
    (mount / "file").read_bytes()
    with server.dead():
        wait_for(lambda: mount.stats()["rails_down"], "the mount to notice")
        lister = rig.spawn("ls", mount.path, stdout=subprocess.PIPE)
        before = mount.counter("fuse_requests")
        wait_for(lambda: mount.counter("fuse_requests") > before, "a request")
    assert lister.communicate()[0] == b"file\n"


def test_a_directory_that_is_held_outlives_its_parent(rig, server, tree):
    top = write_pattern(tree / "adopted/parent/held/file", 100).parents[2]
    mount = rig.mount(server, "/tree", attr_timeout=600)
    held = os.open(mount / "adopted/parent/held", os.O_RDONLY)
    rig.defer(os.close, held)
    (top / "parent").rename(top / "former")
    (top / "parent").mkdir(0o750)
    (top / "former/held").rename(top / "parent/held")
    with open(os.open("file", os.O_RDONLY, dir_fd=held), "rb") as file:
        assert_pattern(file.read(), "file", 100)


def test_the_last_byte_of_a_file_that_grew_unopened_is_not_kept(rig, server, tree):
    mount = rig.mount(server, "/tree", attr_timeout=0)
    (tree / "flag").touch()
    bound = bind(rig, mount / "flag")
    (tree / "flag").write_bytes(b"0" * 8193)
    assert bound.stat().st_size == 8193
    with open(tree / "flag", "r+b") as file:
        file.write(b"1" * 8193)
    let_age(tree / "flag")
    assert bound.read_bytes() == b"1" * 8193


@pytest.mark.host
@pytest.mark.parametrize("name, use", [("folder/marker", Path.read_bytes), ("folder", os.listdir)])
def test_a_late_reply_from_before_an_opening_chmod_sends_nobody_back(rig, name, use):
    source = rig.directory()
    (source / "folder").mkdir()
    (source / "folder/marker").write_bytes(b"marker")
    (source / name).chmod(0o700)
    let_age(source / "folder/marker")
    proxy = rig.proxy()
    rig.serve(f"tree={source}", behind=proxy)
    mount = rig.mount(proxy, "/tree", attr_timeout=600, threads=1)
    bound = bind(rig, mount / name)

    def cost_for_a_new_process():
        with mount.counting() as growth:
            rig.fork(use, bound).result()
        return growth["requests"]

    with proxy.to_client.detaining(b"marker", lambda: rig.fork(use, bound)) as late:
        (source / name).chmod(0o755)
        use(bound)
        usual = cost_for_a_new_process()
    assert late.result() == use(source / name)
    assert cost_for_a_new_process() <= usual
