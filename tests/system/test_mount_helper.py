"""mount.penstock, waiting for a server, and mounting again after a crash. The install stage has the
same through mount(8), fstab, autofs and systemd.
"""

import errno
import os
import select
import subprocess

import pytest

from support.checks import assert_refused, fails_with
from support.daemons import free_port, mount_entry, unmount
from support.data import assert_pattern, write_pattern
from support.machine import PATIENCE
from support.processes import run
from support.waiting import wait_for

NOBODY = 65534


@pytest.fixture(scope="module")
def image(module_rig):
    return write_pattern(module_rig.path / "image", 4096)


@pytest.fixture(scope="module")
def server(module_rig, image):
    return module_rig.serve(image)


def start_waiting(rig, server):
    helper = rig.adopt(rig.popen("mount.penstock", *rig.client_arguments(server),
                                 path := rig.mount_point(), stderr=subprocess.PIPE, text=True))
    assert "waiting up to 80 s" in helper.stderr.readline()
    return helper, path


def test_the_helper_waits_for_a_server_that_is_not_up_yet(rig, image):
    server = rig.serve(image)
    with server.dead():
        helper, path = start_waiting(rig, server)
    assert helper.wait(PATIENCE) == 0
    assert_pattern((path / "image").read_bytes(), "image", 4096)
    unmount(path)


@pytest.mark.host
def test_nothing_goes_on_waiting_when_the_helper_is_killed(rig, image):
    server = rig.serve(image)
    server.stop()
    helper, _ = start_waiting(rig, server)
    helper.kill()
    assert select.select([helper.stderr], [], [], PATIENCE)[0] and not helper.stderr.read()


@pytest.mark.host
def test_the_helper_has_the_exit_codes_of_mount(rig, server):
    path = rig.mount_point()

    def helper(*flags, **options):
        return rig.run("mount.penstock", *rig.client_arguments(server, **options), path, *flags)

    assert_refused(helper(colour="red"), 1, "colour")
    assert_refused(helper("-x"), 1, "usage")
    assert_refused(helper(key=rig.new_key()), 32, "key")
    assert_refused(helper(path="/absent"), 32, "absent")
    assert_refused(helper(port=free_port(), wait=0), 32, "connect")
    assert helper(port=free_port(), wait=0.2).returncode == 32
    assert helper("-f").returncode == 0 and not mount_entry(path)
    assert helper("-snv", "-o", "rw,noexec,_netdev,x-systemd.automount").returncode == 0
    assert {"ro", "noexec"} <= set(mount_entry(path)[2])
    assert_refused(helper(), 32, "already mounted")
    unmount(path)


@pytest.mark.parametrize("user", [pytest.param(0, marks=pytest.mark.host),
                                  pytest.param(NOBODY, marks=pytest.mark.guest)])
def test_a_crashed_clients_mount_point_can_be_mounted_again(rig, server, user):
    how = {"user": user} if user else {}
    options = {"key": rig.new_key(user, server.key), "immutable": True}
    mount = rig.mount(server, how=how, **options)
    mount.kill()

    def again(**changes):
        return rig.run("penstock", "mount", *rig.client_arguments(server, **options, **changes),
                       f"{mount.path}/", **how)

    assert again(port=free_port()).returncode == 1
    assert mount_entry(mount.path), "a failed attempt must not leave an empty folder"
    assert again().returncode == 0
    assert rig.stats(mount.path, **how)
    unmount(mount.path)
    assert not mount_entry(mount.path)


@pytest.mark.host
def test_a_container_that_binds_the_parent_reads_again_after_a_restart(rig, server):
    parent, inside = rig.file_system("tmpfs"), rig.directory()
    run("mount", "--make-shared", parent)
    (parent / "data").mkdir()
    mount = rig.mount(server, at=parent / "data")
    container = rig.spawn("unshare", "--mount", "--propagation=slave", "sh", "-c",
                          f"mount --rbind {parent} {inside} && exec sleep infinity")
    seen = f"/proc/{container.pid}/root{inside}/data"
    wait_for(lambda: os.path.exists(f"{seen}/image"), "the container")
    mount.kill()
    with fails_with(errno.ENOTCONN):
        open(f"{seen}/image")
    mount.launch(lambda: "dead client" in mount.log() and os.path.exists(f"{seen}/image"))
    with open(f"{seen}/image", "rb") as file:
        assert_pattern(file.read(), "image", 4096)
