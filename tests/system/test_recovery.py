"""A mount outlives its server's death and the loss of the network, and says what happened."""

import contextlib
import errno
import fcntl
import os
import re

import pytest

from support.checks import fails_with
from support.data import assert_pattern, open_raw, read_at, read_range, write_pattern
from support.machine import KIB, MIB, TRANSPORT, scaled
from support.network import Network
from support.processes import run
from support.readers import Reader, mapping, seeking, streaming, wait_for_progress
from support.waiting import wait_for

LOOP_CHANGE_FD = 0x4C06
SIZE = 8 * MIB
PAUSE = scaled(0.01, 0.1)
SMALL = {"depth": 8, "threads": 2}


@pytest.fixture(scope="module")
def network(module_rig):
    return Network(module_rig)


@pytest.fixture(scope="module")
def image(module_rig):
    return write_pattern(module_rig.path / "image", SIZE)


@pytest.fixture
def server(rig, network, image):
    return network.serve(image, "--memory", "16M", rig=rig)


def events(daemon):
    """The lines of its log, less those of a start."""
    return [line for line in daemon.log().splitlines() if "listening on" not in line]


def wait_for_event(daemon, text):
    wait_for(lambda: text in daemon.log(), f"'{text}' in the log")


@pytest.mark.parametrize("outage, cause", [
    ("dead", "closed the connection|reset by peer|Broken pipe"),
    pytest.param("frozen", "stopped answering", marks=pytest.mark.one_kernel),
    ("cut", "stopped answering")])
def test_an_outage_is_noticed_busy_or_idle_logged_once_and_outlived(
        rig, network, server, outage, cause):
    busy, idle, leaving = [network.mount(server, transport=TRANSPORT, **SMALL) for _ in range(3)]
    readers = [Reader(rig, kind, busy / "image", PAUSE) for kind in (streaming, seeking, mapping)]
    wait_for_progress(readers)

    with open_raw(idle / "image", direct=True) as kept:
        with getattr(network.cables[0] if outage == "cut" else server, outage)():
            for mount in busy, idle:
                wait_for_event(mount, "lost")
                assert mount.stats()["transport"] == "none"
            leaving.unmount()
            if outage == "cut":
                wait_for(lambda: len(events(server)) >= 4, "the server to drop its clients")
                assert all("dropped" in line for line in events(server))
        wait_for_progress(readers)
        assert_pattern(read_at(kept, 4096, MIB), "image", 4096, MIB)

    for mount in busy, idle:
        lost, back = events(mount)
        assert re.search(f"{server.address}: lost the {TRANSPORT.upper()} .*({cause})", lost)
        assert back.endswith(f"reconnected over {TRANSPORT.upper()}")
        assert (mount.counter("reconnects"), mount.counter("errors")) == (1, 0)


def test_after_timeout_requests_fail_and_their_descriptors_work_again_later(rig, network, server):
    mount = network.mount(server, transport=TRANSPORT, timeout=scaled(0.3, 1.5), **SMALL)
    with open_raw(mount / "image", direct=True) as file:
        with network.cables[0].cut():
            for offset in 0, MIB:
                with fails_with(errno.EIO):
                    read_at(file, 4096, offset)

        def heals():
            with contextlib.suppress(OSError):
                return read_at(file, 64 * KIB, 2 * MIB)

        assert_pattern(wait_for(heals, "the mount to heal"), "image", 64 * KIB, 2 * MIB)
    assert mount.log().count("timeout=") == 1
    wait_for(lambda: mount.stats()["buffers_in_use"] == 0, "the buffers of the failed reads")


@pytest.mark.one_kernel
def test_a_full_link_is_not_taken_for_a_dead_server(rig, network, server):
    """For three seconds, pings queue behind data. Over TCP not even one reply is complete."""
    size = scaled(1, 4) * MIB
    mount = network.mount(server, transport=TRANSPORT, threads=1, readahead=0)
    with network.cables[0].slowed(size // 3, queue=2 * size):
        assert_pattern(read_range(mount / "image", size, direct=True), "image", size)
    assert events(mount) == events(server) == []


def test_after_a_restart_descriptors_read_what_they_opened_or_are_stale(rig):
    def contents(name, label=None):
        return write_pattern(rig.directory() / name, MIB, label=label)

    tree = rig.directory()
    for name in "same-file", "other-file", "gone-file":
        write_pattern(tree / name, MIB)
    same, other = contents("same-image"), contents("other-image")
    links = {name: rig.path / name for name in ("same-drive", "other-drive", "moved-drive")}
    backing = {name: contents(name) for name in links}
    for name, link in links.items():
        link.symlink_to(rig.loop(backing[name], 512, "--read-only"))
    mount = rig.share(f"tree={tree}", same, other, *links.values())

    with contextlib.ExitStack() as stack:
        names = [*links, same.name, other.name, *(f"tree/{name}" for name in os.listdir(tree))]
        files = {name: stack.enter_context(open_raw(mount / name, direct=True)) for name in names}
        with mount.server.dead():
            (tree / "gone-file").unlink()
            for path in tree / "other-file", other:
                # Made afresh under the same name, it will likely get the same inode number.
                path.unlink()
                write_pattern(path, MIB, label="successor")
            # One device number gets other contents, and the same contents get another number.
            # The device is never free meanwhile, or another test could take it.
            with open_raw(links["other-drive"]) as device, open_raw(contents("successor")) as new:
                fcntl.ioctl(device, LOOP_CHANGE_FD, new.fileno())
            links["moved-drive"].unlink()
            links["moved-drive"].symlink_to(rig.loop(backing["moved-drive"]))

        for name, file in files.items():
            if "other" in name or "gone" in name:
                with fails_with(errno.ESTALE):
                    read_at(file, 4096)
            else:
                assert_pattern(read_at(file, 4096), os.path.basename(name), 4096)
        for name in "other-drive", "other-image", "tree/other-file":
            assert_pattern(read_range(mount / name, 4096), "successor", 4096)


@pytest.mark.guest
def test_nvme_drives_that_swap_names_in_a_restart_are_stale(rig, drives):
    links = [rig.path / name for name in ("first", "second", "third")]
    for link, drive in zip(links, drives):
        link.symlink_to(drive.path)
    mount = rig.share(*links)
    with open_raw(mount / "first", True) as first, open_raw(mount / "third", True) as third:
        with mount.server.dead():
            links[0].rename(rig.path / "aside")
            links[1].rename(links[0])
            (rig.path / "aside").rename(links[1])
        with fails_with(errno.ESTALE):
            read_at(first, 4096)
        assert_pattern(read_at(third, 4096), drives[2].name, 4096)
        assert_pattern(read_range(mount / "first", 4096), drives[1].name, 4096)


@pytest.mark.one_kernel
def test_a_server_that_returns_with_another_key_is_reported_once_and_waited_for(
        rig, network, image):
    server = network.serve(image, rig=rig, key=rig.new_key())
    mount = network.mount(server, transport=TRANSPORT, key=rig.new_key(like=server.key), **SMALL)
    reader = Reader(rig, seeking, mount / "image", PAUSE)
    wait_for_progress([reader])
    right = server.key.read_text()
    for key in rig.key.read_text(), right:
        with server.dead():
            server.key.write_text(key)
        wait_for_event(mount, "refused our key")
    wait_for_progress([reader])
    assert len(events(mount)) == 3


@pytest.mark.guest
@pytest.mark.one_kernel
def test_a_mount_falls_back_to_tcp_and_returns_to_rdma(rig, network, server):
    def wait_for_transport(mount, transport):
        wait_for(lambda: mount.stats()["transport"] == transport, transport)

    early = network.mount(server, **SMALL)
    readers = [Reader(rig, kind, early / "image", PAUSE) for kind in (streaming, seeking)]
    with network.cables[0].without_rdma():
        late = network.mount(server, expect="tcp", threads=1, depth=8)
        wait_for_transport(early, "tcp")
        readers.append(Reader(rig, seeking, late / "image", PAUSE))
        wait_for_progress(readers)
    for mount in early, late:
        wait_for_transport(mount, "rdma")
        assert mount.log().count("back on RDMA") == 1
    wait_for(lambda: not run("ss", "-Htn", "state", "established", f"dport = {server.port}"),
             "the TCP connections to close")
    wait_for_progress(readers)
    assert late.log().count("using TCP") == 1
