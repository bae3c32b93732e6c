"""How servers and mounts start and end."""

import errno
import os
import random
import signal
import socket
from pathlib import Path

import pytest

from support.checks import fails_with
from support.daemons import libc, mount_entry, unmount
from support.data import assert_pattern, open_raw, read_range, sparse_file, write_pattern
from support.machine import ADDRESS, ADDRESSES, GIB, IN_GUEST, MIB, TRANSPORT
from support.processes import run
from support.waiting import wait_for

PR_SET_CHILD_SUBREAPER = 36

ENDINGS = {
    "umount": lambda path, pid: run("umount", path),
    "fusermount3": lambda path, pid: run("fusermount3", "-u", path),
    "SIGTERM": lambda path, pid: os.kill(pid, signal.SIGTERM),
    "SIGINT": lambda path, pid: os.kill(pid, signal.SIGINT),
}


@pytest.fixture(scope="module")
def image(module_rig):
    return write_pattern(module_rig.path / "image", 2 * MIB)


@pytest.fixture(scope="module")
def zeros(module_rig):
    return sparse_file(module_rig.path / "zeros", 1024 * GIB)


@pytest.fixture(scope="module")
def server(module_rig, image, zeros):
    return module_rig.serve(image, zeros)


def start_streaming(rig, mount):
    reader = rig.spawn("dd", f"if={mount / 'zeros'}", "of=/dev/null", "bs=1M")
    wait_for(lambda: mount.counter("read_bytes") > 4 * MIB, "the stream to flow")
    return reader


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_mount_in_the_foreground_ends_cleanly(rig, server, ending):
    mount = rig.mount(server)
    assert_pattern((mount / "image").read_bytes(), "image", 2 * MIB)
    ENDINGS[ending](mount.path, mount.pid)
    mount.wait()
    assert not mount_entry(mount.path)


@pytest.mark.parametrize("ending", ["umount", "SIGTERM"])
def test_a_daemon_is_usable_when_the_command_returns_and_ends_cleanly(rig, server, ending):
    # Inherit the daemon, to learn its exit status.
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    rig.defer(libc.prctl, PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    path = rig.mount_point(rig.directory("with space"))
    # run() reads the pipes to their end, so it would notice a daemon that kept them.
    result = rig.run("penstock", "mount", *rig.client_arguments(server), path.name, cwd=rig.path)
    assert result.returncode == 0, result.stderr
    assert_pattern(read_range(path / "image", MIB), "image", MIB)

    stats = rig.stats(path)
    assert stats["transport"] == TRANSPORT
    assert os.getsid(stats["pid"]) != os.getsid(0)
    assert os.readlink(f"/proc/{stats['pid']}/cwd") == "/"
    keeper = int(Path(f"/proc/{stats['pid']}/stat").read_text().split()[3])
    assert os.getsid(keeper) != os.getsid(0) and os.readlink(f"/proc/{keeper}/cwd") == "/"
    ENDINGS[ending](path, stats["pid"])
    assert os.waitpid(keeper, 0)[1] == 0
    assert not mount_entry(path)


def test_a_mount_shows_its_source_and_safe_flags_and_is_busy_while_in_use(rig, server):
    mount = rig.mount(server)
    source, kind, options = mount_entry(mount.path)
    assert (source, kind) == (f"{ADDRESS}:/", "fuse.penstock")
    assert {"ro", "nosuid", "nodev", "allow_other", "default_permissions"} <= set(options)
    with open_raw(mount / "image") as file:
        with fails_with(errno.EBUSY):
            unmount(mount.path)
        assert_pattern(file.read(100), "image", 100)
    mount.unmount()


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_mount_that_ends_in_mid_stream_fails_its_reader_and_spares_the_server(
        rig, server, ending):
    mount = rig.mount(server)
    reader = start_streaming(rig, mount)
    getattr(mount, ending)()
    assert reader.wait() == 1
    assert_pattern(read_range(rig.mount(server) / "image", MIB), "image", MIB)


def test_the_server_ends_cleanly_in_mid_stream_and_can_restart_at_once(rig, zeros):
    mount = rig.share(zeros)
    reader = start_streaming(rig, mount)
    mount.server.stop()
    mount.server.start()
    so_far = mount.counter("read_bytes")
    wait_for(lambda: mount.counter("read_bytes") > so_far, "the stream to go on")
    assert reader.poll() is None


def test_the_default_port_is_7440(rig, image):
    address = ADDRESS if IN_GUEST else f"127.74.{random.randrange(256)}.{random.randrange(1, 255)}"
    server = rig.serve(image, address=address, port=None)
    assert os.listdir(rig.mount(server, port=None).path) == ["image"]
    socket.create_connection((address, 7440)).close()


def test_the_server_listens_where_it_is_told_and_nowhere_else(rig, server, image):
    with fails_with(errno.ECONNREFUSED):
        socket.create_connection((ADDRESSES[1], server.port))
    both = rig.serve(image, "--listen", ADDRESSES[1])
    for both.address in ADDRESSES:
        assert_pattern(read_range(rig.mount(both) / "image", MIB), "image", MIB)


@pytest.mark.guest
def test_by_default_the_server_listens_on_every_address(rig, image):
    server = rig.serve(image, address=None)
    for server.address in ADDRESSES:
        assert_pattern(read_range(rig.mount(server) / "image", MIB), "image", MIB)
    for server.address in "localhost", "::1":
        assert os.listdir(rig.mount(server, transport="tcp").path) == ["image"]


@pytest.mark.host
def test_ipv6(rig, image):
    mount = rig.mount(rig.serve(image, address="::1"))
    assert_pattern(read_range(mount / "image", MIB), "image", MIB)


@pytest.mark.host
def test_a_mount_started_without_standard_descriptors_ends_on_sigterm(rig):
    server, path = rig.serve(write_pattern(rig.path / "image", MIB)), rig.mount_point()
    source, *options = rig.client_arguments(server)
    closing = ["sh", "-c", 'exec "$@" <&- >&-', "sh"]
    assert rig.run("penstock", "mount", source, path, *options, prefix=closing).returncode == 0
    os.kill(rig.stats(path)["pid"], signal.SIGTERM)
    wait_for(lambda: not mount_entry(path), "the mount to end")
